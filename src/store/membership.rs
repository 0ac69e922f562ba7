//! This instance's place in its fleet, which decides its share of a fleet-wide cap.

use serde::{Deserialize, Serialize};

/// This instance's place among the live ones, by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub rank: u64,
    pub instances: u64,
}

impl Default for Membership {
    fn default() -> Self {
        Self { rank: 0, instances: 1 }
    }
}

impl Membership {
    /// The shares add up to the whole, except that none is less than one.
    pub(crate) fn share_of(self, whole: u64) -> u64 {
        let instances = self.instances.max(1);
        (whole / instances + u64::from(self.rank < whole % instances)).max(1)
    }
}

/// How much this instance knows of its fleet's spend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FleetView {
    /// Redis answers, or has yet to be given up on after the start.
    pub is_connected: bool,
    /// It has received every record once.
    pub knows_spend: bool,
    /// The others have had time to learn of it, and to report what they took before that.
    pub is_known: bool,
}

impl FleetView {
    pub(crate) const AT_START: Self = Self { is_connected: true, knows_spend: false, is_known: false };
}
