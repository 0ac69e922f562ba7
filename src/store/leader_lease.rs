//! Work that one VM does for the whole process, under a lease that passes on if that VM traps.

use serde::{Deserialize, Serialize};

use super::lease::WorkerId;
use super::shared::{Shared, StoreError};
use crate::clock::Now;
use crate::config::Millis;

const LEASE: Millis = 2_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LeaseRecord {
    holder: WorkerId,
    expires: Millis,
}

/// A holder that is kept off the CPU for a whole lease loses it without knowing, so the work must bear being repeated.
pub struct LeaderLease(pub &'static str);

impl LeaderLease {
    pub(crate) fn is_vacant(&self, shared: &Shared, now: Now) -> bool {
        shared.read::<LeaseRecord>(self.0).expires <= now.ms
    }

    pub(crate) fn is_held_here(&self, shared: &Shared, now: Now) -> bool {
        let lease: LeaseRecord = shared.read(self.0);
        lease.holder == shared.worker && lease.expires > now.ms
    }

    /// Takes the lease if it is vacant, or renews it. Call it at least once a second, also while a callout is out.
    pub fn hold(&self, shared: &Shared, now: Now) -> bool {
        let held = shared.try_update(self.0, |lease: &mut LeaseRecord| {
            let renewal_is_due = lease.holder == shared.worker && lease.expires <= now.ms + LEASE * 3 / 4;
            if renewal_is_due || lease.expires <= now.ms {
                *lease = LeaseRecord { holder: shared.worker, expires: now.ms + LEASE };
            }
            lease.holder == shared.worker
        });
        // Without a lease that can be read, every VM does the work rather than none.
        matches!(held, Ok(true) | Err(StoreError::Unreadable))
    }
}
