//! A limit on requests or tokens for each minute.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

pub(super) const MINUTE: u128 = 60_000;

/// What was used of a per-minute limit. It drains evenly, so a whole minute's worth can come as one burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RateBucket {
    /// In sixty-thousandths, so that a millisecond drains a whole number.
    pub level: u128,
    pub at: Millis,
}

impl RateBucket {
    pub(super) fn drain(&mut self, limit: Option<u64>, now: Millis) {
        let drained = limit.map_or(u128::MAX, |limit| u128::from(now.saturating_sub(self.at)) * u128::from(limit));
        *self = Self { level: self.level.saturating_sub(drained), at: self.at.max(now) };
    }

    pub(super) fn adjust(&mut self, more: u64, less: u64) {
        self.level = self.level.saturating_add(u128::from(more) * MINUTE).saturating_sub(u128::from(less) * MINUTE);
    }

    pub(super) fn wait_for(&self, amount: u64, limit: u64) -> Millis {
        let room = u128::from(limit.saturating_sub(amount)) * MINUTE;
        Millis::try_from(self.level.saturating_sub(room).div_ceil(u128::from(limit.max(1)))).unwrap_or(Millis::MAX)
    }

    pub(super) fn reading(&self, limit: u64) -> RateReading {
        let used = u64::try_from(self.level.div_ceil(MINUTE)).unwrap_or(u64::MAX);
        RateReading { limit, remaining: limit.saturating_sub(used), reset: self.wait_for(limit, limit) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateReading {
    pub(crate) limit: u64,
    pub remaining: u64,
    pub(crate) reset: Millis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rates {
    pub(crate) requests: Option<RateReading>,
    pub tokens: Option<RateReading>,
}

impl Rates {
    /// For each rate, the one that has less left.
    pub(crate) fn tighter(self, other: Self) -> Self {
        let tighter = |both: [Option<RateReading>; 2]| both.into_iter().flatten().min_by_key(|it| it.remaining);
        Self { requests: tighter([self.requests, other.requests]), tokens: tighter([self.tokens, other.tokens]) }
    }
}
