//! An account's part in a fleet: running totals of its own use, and the other instances' use as last heard.

use serde::{Deserialize, Serialize};

use super::{Account, Bucket, MINUTE, Settlement, Spend};
use crate::config::{Millis, Nanos, Period, Tenant};
use crate::policy::Now;

/// Other instances' reservations are believed for this long after the last news of the account.
const RESERVATIONS_BELIEVED: Millis = 300_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    /// Tells this account from an earlier one in the same place.
    pub opened_at: Millis,
    /// The first change that the sync has not taken.
    pub changed_at: Option<Millis>,
    pub cost: Nanos,
    pub tokens: u64,
    /// Requests and tokens counted against the rates. Tokens go down when an estimate was too high.
    pub metered: [i64; 2],
    pub elsewhere: Elsewhere,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Elsewhere {
    /// By period and its start. Near midnight, an instance whose clock is ahead spends in the next one.
    pub spend: Vec<(Period, u64, Nanos)>,
    pub cost: Nanos,
    pub tokens: u64,
    pub reserved: Nanos,
    pub heard_at: Millis,
}

fn signed(amount: u64) -> i64 {
    i64::try_from(amount).unwrap_or(i64::MAX)
}

impl Sharing {
    pub(super) fn admit(&mut self, estimated_tokens: u64) {
        let [requests, tokens] = self.metered;
        self.metered = [requests.wrapping_add(1), tokens.wrapping_add(signed(estimated_tokens))];
    }

    pub(super) fn settle(&mut self, used: Settlement) {
        let [_, tokens] = &mut self.metered;
        *tokens = tokens.wrapping_add(signed(used.tokens) - signed(used.estimated_tokens));
        self.cost = self.cost.saturating_add(used.cost);
        self.tokens = self.tokens.saturating_add(used.tokens);
    }

    pub(super) fn spent(&self, period: Period, start: u64) -> Nanos {
        let spend = self.elsewhere.spend.iter().find(|spend| (spend.0, spend.1) == (period, start));
        spend.map_or(0, |(.., amount)| *amount)
    }

    pub(super) fn reserved(&self, now: Millis) -> Nanos {
        if now < self.elsewhere.heard_at + RESERVATIONS_BELIEVED { self.elsewhere.reserved } else { 0 }
    }
}

impl Account {
    pub fn sharing(&self) -> Option<&Sharing> {
        self.sharing.as_deref()
    }

    pub fn share(&mut self, now: Millis) -> &mut Sharing {
        self.sharing.get_or_insert_with(|| Box::new(Sharing { opened_at: now, ..Sharing::default() }))
    }

    /// Call it before each change in a fleet. True if the sync has to be told.
    pub fn begin_change(&mut self, now: Millis) -> bool {
        let changed_at = &mut self.share(now).changed_at;
        let is_first = changed_at.is_none();
        changed_at.get_or_insert(now);
        is_first
    }

    /// This instance's spend in the last day and the last month in which it had any, with their starts.
    pub fn own_spend(&self) -> [(Period, u64, Nanos); 2] {
        let of = |period, spend: Spend| (period, spend.period_start, spend.amount);
        [of(Period::Day, self.day), of(Period::Month, self.month)]
    }

    /// What is used of the request and the token rate, in sixty-thousandths.
    pub fn levels(&self, tenant: &Tenant, now: Millis) -> [u64; 2] {
        let level = |mut bucket: Bucket, limit| {
            bucket.drain(limit, now);
            u64::try_from(bucket.level).unwrap_or(u64::MAX)
        };
        [level(self.requests, tenant.requests_per_minute), level(self.tokens, tenant.tokens_per_minute)]
    }

    /// Takes the fleet's levels, and adds what was metered here beyond `reported`, which they hold already.
    pub fn follow_levels(&mut self, levels: [u64; 2], reported: [i64; 2], now: Millis) {
        let metered = self.share(now).metered;
        let unreported = metered.into_iter().zip(reported).map(|(all, reported)| all.wrapping_sub(reported));
        let buckets = [&mut self.requests, &mut self.tokens];
        for (bucket, (level, more)) in buckets.into_iter().zip(levels.into_iter().zip(unreported)) {
            let level = u128::from(level).saturating_add_signed(i128::from(more) * MINUTE as i128);
            *bucket = Bucket { level, at: now };
        }
    }

    /// `old` is the cost and the tokens in `elsewhere` that are too old for a spend alert.
    pub fn follow_use(&mut self, elsewhere: Elsewhere, old: (Nanos, u64), alert_span: Option<Millis>, now: Now) {
        let before = &mut self.share(now.ms).elsewhere;
        let cost = elsewhere.cost.saturating_sub(before.cost.max(old.0));
        let tokens = elsewhere.tokens.saturating_sub(before.tokens.max(old.1));
        *before = elsewhere;
        if let Some(span) = alert_span.filter(|_| (cost, tokens) != (0, 0)) {
            self.recent.add((cost, tokens), span, now.ms);
        }
    }
}
