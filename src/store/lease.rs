//! Amounts that workers hold of something shared: probes, slots, reserved money.
//!
//! A trapped VM gives nothing back, so a holding lapses unless it is renewed. A worker always writes its whole
//! holding, never a difference, so a write that was lost is repaired by the next one.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

pub const LEASE: Millis = 10_000;
pub(crate) const RENEW_EVERY: Millis = 1_000;

/// Random, and new after each reload of a VM.
pub(crate) type WorkerId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings(Vec<Holding>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Holding {
    worker: WorkerId,
    amount: u64,
    expires: Millis,
}

impl Holdings {
    pub(crate) fn total(&self, now: Millis) -> u64 {
        self.live(now).fold(0, |sum, holding| sum.saturating_add(holding.amount))
    }

    pub(crate) fn of_others(&self, worker: WorkerId, now: Millis) -> u64 {
        let others = self.live(now).filter(|holding| holding.worker != worker);
        others.fold(0, |sum, holding| sum.saturating_add(holding.amount))
    }

    pub(crate) fn set(&mut self, worker: WorkerId, amount: u64, now: Millis) {
        self.0.retain(|holding| holding.worker != worker && holding.expires > now);
        if amount > 0 {
            self.0.push(Holding { worker, amount, expires: now + LEASE });
        }
    }

    fn live(&self, now: Millis) -> impl Iterator<Item = &Holding> {
        self.0.iter().filter(move |holding| holding.expires > now)
    }
}
