//! Caps hedges at a share of a route's requests. Shares add up, so each worker keeps its own allowance.

use crate::config::{Millis, Share};

/// Hedges that can be saved up, and that a worker starts with.
const SAVED: u64 = 3 * Share::WHOLE;
/// A quiet route earns one hedge in this time, whatever its traffic.
const FLOOR_EVERY: Millis = 10_000;

#[derive(Debug)]
pub(crate) struct HedgeAllowance {
    credit: u64,
    earned_at: Millis,
}

impl HedgeAllowance {
    pub(crate) fn new(now: Millis) -> Self {
        Self { credit: SAVED, earned_at: now }
    }

    /// Requests earn when they become late or end, not when they start, or a burst would earn only `SAVED`.
    pub(crate) fn earn(&mut self, share: Share, now: Millis) {
        let floor = now.saturating_sub(self.earned_at).min(FLOOR_EVERY) * (Share::WHOLE / FLOOR_EVERY);
        self.credit = (self.credit + share.0 + floor).min(SAVED);
        self.earned_at = now;
    }

    pub(crate) fn allows_one(&self) -> bool {
        self.credit >= Share::WHOLE
    }

    pub(crate) fn spend(&mut self) {
        self.credit = self.credit.saturating_sub(Share::WHOLE);
    }
}
