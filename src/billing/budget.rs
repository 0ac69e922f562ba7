//! A budget: its periods, what has been spent in them, and whether that leaves room for a request.

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::account::{Account, Denial};
use super::quote::Quote;
use crate::clock::{DAY, Now};
use crate::config::{Budget, Millis, NanoUsd, Period};

/// The start and the end of the UTC day, week or month that holds an instant, in Unix milliseconds.
pub fn period_bounds(period: Period, unix_ms: u64) -> (u64, u64) {
    let midnight = unix_ms - unix_ms % DAY;
    match period {
        Period::Day => (midnight, midnight + DAY),
        Period::Week => {
            // 1970 began on a Thursday.
            let monday = midnight.saturating_sub((midnight / DAY + 3) % 7 * DAY);
            (monday, monday + 7 * DAY)
        }
        Period::Month => {
            let date = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(unix_ms as i64).unwrap_or_default());
            let first = midnight.saturating_sub((date.day() as u64 - 1) * DAY);
            (first, first + date.days_in_month() as u64 * DAY)
        }
    }
}

impl Budget {
    /// The time until it renews.
    pub(crate) fn renews_in(self, now: Now) -> Millis {
        period_bounds(self.per, now.unix_ms).1 - now.unix_ms
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spend {
    pub period_start: u64,
    pub amount: NanoUsd,
}

impl Spend {
    /// A clock that steps back over midnight must not bring a fresh budget, so only a later period resets it.
    pub(super) fn current(self, period: Period, now: Now) -> Self {
        let (period_start, _) = period_bounds(period, now.unix_ms);
        if period_start > self.period_start { Self { period_start, amount: 0 } } else { self }
    }
}

impl Account {
    pub fn spent(&self, period: Period, now: Now) -> NanoUsd {
        let Spend { period_start, amount } = self.spent_here(period, now);
        amount.saturating_add(self.sharing().map_or(0, |sharing| sharing.spent(period, period_start)))
    }

    /// Without the rest of a fleet.
    pub(super) fn spent_here(&self, period: Period, now: Now) -> Spend {
        self.last_spend(period).current(period, now)
    }

    /// In the last such period in which it had any.
    pub(super) fn last_spend(&self, period: Period) -> Spend {
        match period {
            Period::Day => self.day,
            Period::Week => self.week,
            Period::Month => self.month,
        }
    }

    pub(super) fn spend_mut(&mut self, period: Period) -> &mut Spend {
        match period {
            Period::Day => &mut self.day,
            Period::Week => &mut self.week,
            Period::Month => &mut self.month,
        }
    }

    /// For spend that was stored without its week: that is at least the spend of a day or a month that began in it.
    pub(crate) fn infer_week(&mut self) {
        let (monday, _) = period_bounds(Period::Week, self.day.period_start);
        let known = if self.month.period_start >= monday { self.month } else { self.day };
        self.restore_spend(Period::Week, (monday, known.amount));
    }

    /// Takes the spend of an earlier run, unless this account has more, or a later period's.
    pub(crate) fn restore_spend(&mut self, period: Period, (period_start, amount): (u64, NanoUsd)) {
        let spend = self.spend_mut(period);
        if (period_start, amount) > (spend.period_start, spend.amount) {
            *spend = Spend { period_start, amount };
        }
    }

    /// Whether four fifths of the budget are spent.
    pub(crate) fn is_low(&self, budget: Budget, now: Now) -> bool {
        self.spent(budget.per, now) >= budget.limit - budget.limit / 5
    }

    /// Requests are admitted by their estimate, so they are refused a little before the last cent is spent.
    pub(crate) fn is_exhausted(&self, budget: Budget, now: Now) -> bool {
        let this_budget = (period_bounds(budget.per, now.unix_ms).0, budget.limit);
        self.spent(budget.per, now) >= budget.limit || self.fell_short == Some(this_budget)
    }

    /// One outsize request against a budget that is far from spent says nothing about the budget.
    pub(crate) fn note_shortfall(&mut self, budget: Budget, now: Now) {
        if self.is_low(budget, now) {
            self.fell_short = Some((period_bounds(budget.per, now.unix_ms).0, budget.limit));
        }
    }

    /// Whether the call could be paid for, if no other held any part.
    pub(super) fn check_budget(&self, budget: Budget, quote: &Quote, now: Now) -> Result<(), Denial> {
        let unspent = budget.limit.saturating_sub(self.spent(budget.per, now));
        let fits = unspent > 0 && quote.fits(unspent, budget.limit);
        if fits { Ok(()) } else { Err(Denial::Budget { wait: budget.renews_in(now) }) }
    }
}
