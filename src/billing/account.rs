//! The rates and spend of one tenant, team or target. An estimate is taken on admission, and real usage replaces it.

use serde::{Deserialize, Serialize};

use super::budget::Spend;
use super::quote::Quote;
use super::rate::{MINUTE, RateBucket, Rates};
use super::sharing::{Elsewhere, Sharing};
use crate::clock::Now;
use crate::config::{Millis, NanoUsd, Period, Tenant};
use crate::store::{Holdings, Window, WorkerId};

pub(crate) const IDLE_AFTER: Millis = 600_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub input_tokens: u64,
    pub tokens: u64,
    /// Of its first call. Each call reserves its own money, so this only refuses what could never be paid for.
    pub quote: Quote,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    /// Those that were admitted and never made.
    pub unused_requests: u64,
    pub estimated_tokens: u64,
    pub tokens: u64,
    pub cost: NanoUsd,
}

impl Settlement {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            unused_requests: self.unused_requests.saturating_add(other.unused_requests),
            estimated_tokens: self.estimated_tokens.saturating_add(other.estimated_tokens),
            tokens: self.tokens.saturating_add(other.tokens),
            cost: self.cost.saturating_add(other.cost),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Requests { wait: Millis },
    Tokens { wait: Millis },
    Budget { wait: Millis },
}

impl Denial {
    /// The limit's name in the configuration.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Requests { .. } => "requests_per_minute",
            Self::Tokens { .. } => "tokens_per_minute",
            Self::Budget { .. } => "budget",
        }
    }
}

/// Its derived functions read and write format 1, and `account_format` adds the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Account {
    /// Whose it is, where it lies in the table of unlisted tenants.
    pub(crate) owner: String,
    requests: RateBucket,
    tokens: RateBucket,
    /// Every period is kept, so that a budget can be added or change its period without losing count.
    pub(super) day: Spend,
    #[serde(skip)]
    pub(super) week: Spend,
    pub(super) month: Spend,
    reserved: Holdings,
    /// Cost and tokens, for `alerts.spend`.
    recent: Window,
    /// The start of the period in which, and the limit at which, what was left did not cover a request.
    pub(super) fell_short: Option<(u64, NanoUsd)>,
    /// Only in a fleet.
    sharing: Option<Box<Sharing>>,
}

impl Account {
    pub(crate) fn of(owner: &str, now: Millis) -> Self {
        let unused = RateBucket { level: 0, at: now };
        Self { owner: owner.to_owned(), requests: unused, tokens: unused, ..Self::default() }
    }

    pub fn reserved(&self, now: Millis) -> NanoUsd {
        self.reserved.total(now)
    }

    /// What the whole fleet has reserved, where this worker has `held`.
    pub(crate) fn reserved_with(&self, held: (WorkerId, NanoUsd), now: Millis) -> NanoUsd {
        let elsewhere = self.sharing().map_or(0, |sharing| sharing.reserved(now));
        self.reserved_here(held, now).saturating_add(elsewhere)
    }

    /// The same for this instance alone.
    pub(super) fn reserved_here(&self, (worker, held): (WorkerId, NanoUsd), now: Millis) -> NanoUsd {
        self.reserved.of_others(worker, now).saturating_add(held)
    }

    /// Cost and tokens.
    pub(crate) fn recent_use(&self, span: Millis, now: Millis) -> (NanoUsd, u64) {
        self.recent.sums(span, now)
    }

    /// Whether forgetting it would give its owner nothing.
    pub(crate) fn is_idle(&self, tenant: &Tenant, now: Now) -> bool {
        let owes = tenant.budget.is_some_and(|budget| self.spent(budget.per, now) > 0);
        !owes && self.reserved(now.ms) == 0 && self.requests.at + IDLE_AFTER < now.ms
    }

    pub fn admit(&mut self, tenant: &Tenant, estimate: Estimate, now: Now) -> Result<(), Denial> {
        self.drain(tenant, now.ms);
        if let Some(budget) = tenant.budget {
            self.check_budget(budget, &estimate.quote, now)?;
        }
        if let Some(wait @ 1..) = tenant.requests_per_minute.map(|limit| self.requests.wait_for(1, limit)) {
            return Err(Denial::Requests { wait });
        }
        // Only the prompt must fit: most answers stay far below their limit, and the rest is given back.
        let prompt = estimate.input_tokens.max(1);
        if let Some(wait @ 1..) = tenant.tokens_per_minute.map(|limit| self.tokens.wait_for(prompt, limit)) {
            return Err(Denial::Tokens { wait: wait.min(MINUTE as Millis) });
        }
        self.requests.adjust(1, 0);
        self.tokens.adjust(estimate.tokens, 0);
        if let Some(sharing) = &mut self.sharing {
            sharing.admit(estimate.tokens);
        }
        Ok(())
    }

    /// Takes `more` tokens for a further call of a request that was admitted, if the rate has room for `needed`.
    pub(crate) fn extend(&mut self, tenant: &Tenant, needed: u64, more: u64, now: Now) -> bool {
        self.drain(tenant, now.ms);
        let fits = tenant.tokens_per_minute.is_none_or(|limit| needed == 0 || self.tokens.wait_for(needed, limit) == 0);
        if fits {
            self.tokens.adjust(more, 0);
            if let Some(sharing) = &mut self.sharing {
                sharing.meter_tokens(more);
            }
        }
        fits
    }

    pub(crate) fn reserve(&mut self, worker: WorkerId, amount: NanoUsd, now: Millis) {
        self.reserved.set(worker, amount, now);
    }

    pub fn settle(&mut self, tenant: &Tenant, used: Settlement, alert_span: Option<Millis>, now: Now) {
        self.drain(tenant, now.ms);
        self.requests.adjust(0, used.unused_requests);
        self.tokens.adjust(used.tokens, used.estimated_tokens);
        if let Some(sharing) = &mut self.sharing {
            sharing.settle(used);
        }
        for period in Period::ALL {
            let spend = self.spend_mut(period);
            *spend = spend.current(period, now);
            spend.amount = spend.amount.saturating_add(used.cost);
        }
        if let Some(span) = alert_span {
            self.recent.add((used.cost, used.tokens), span, now.ms);
        }
    }

    pub fn rates(&self, tenant: &Tenant) -> Rates {
        Rates {
            requests: tenant.requests_per_minute.map(|limit| self.requests.reading(limit)),
            tokens: tenant.tokens_per_minute.map(|limit| self.tokens.reading(limit)),
        }
    }

    pub(crate) fn drain(&mut self, tenant: &Tenant, now: Millis) {
        self.requests.drain(tenant.requests_per_minute, now);
        self.tokens.drain(tenant.tokens_per_minute, now);
    }
}

/// The account's part in a fleet.
impl Account {
    pub(crate) fn sharing(&self) -> Option<&Sharing> {
        self.sharing.as_deref()
    }

    pub(crate) fn share(&mut self, now: Millis) -> &mut Sharing {
        self.sharing.get_or_insert_with(|| Box::new(Sharing { opened_at: now, ..Sharing::default() }))
    }

    /// Call it before each change in a fleet. True if the sync has to be told.
    pub(crate) fn begin_change(&mut self, now: Millis) -> bool {
        let changed_at = &mut self.share(now).changed_at;
        let is_first = changed_at.is_none();
        changed_at.get_or_insert(now);
        is_first
    }

    /// This instance's spend in the last day, week and month in which it had any, with their starts.
    pub(crate) fn own_spend(&self) -> [(Period, u64, NanoUsd); 3] {
        Period::ALL.map(|period| {
            let Spend { period_start, amount } = self.last_spend(period);
            (period, period_start, amount)
        })
    }

    /// What is used of the request and the token rate, in sixty-thousandths.
    pub(crate) fn levels(&self, tenant: &Tenant, now: Millis) -> [u64; 2] {
        let level = |mut bucket: RateBucket, limit| {
            bucket.drain(limit, now);
            u64::try_from(bucket.level).unwrap_or(u64::MAX)
        };
        [level(self.requests, tenant.requests_per_minute), level(self.tokens, tenant.tokens_per_minute)]
    }

    /// Takes the fleet's levels, and adds what was metered here beyond `reported`, which they hold already.
    pub(crate) fn follow_levels(&mut self, levels: [u64; 2], reported: [i64; 2], now: Millis) {
        let metered = self.share(now).metered;
        let unreported = metered.into_iter().zip(reported).map(|(all, reported)| all.wrapping_sub(reported));
        let buckets = [&mut self.requests, &mut self.tokens];
        for (bucket, (level, more)) in buckets.into_iter().zip(levels.into_iter().zip(unreported)) {
            let level = u128::from(level).saturating_add_signed(i128::from(more) * MINUTE as i128);
            *bucket = RateBucket { level, at: now };
        }
    }

    /// `old` is the cost and the tokens in `elsewhere` that are too old for a spend alert.
    pub(crate) fn follow_use(
        &mut self,
        elsewhere: Elsewhere,
        old: (NanoUsd, u64),
        alert_span: Option<Millis>,
        now: Now,
    ) {
        let before = &mut self.share(now.ms).elsewhere;
        let cost = elsewhere.cost.saturating_sub(before.cost.max(old.0));
        let tokens = elsewhere.tokens.saturating_sub(before.tokens.max(old.1));
        *before = elsewhere;
        if let Some(span) = alert_span.filter(|_| (cost, tokens) != (0, 0)) {
            self.recent.add((cost, tokens), span, now.ms);
        }
    }
}
