//! What a gateway without tenants has used lately, worked out from its running totals.

use serde::{Deserialize, Serialize};

use crate::clock::Now;
use crate::config::{Millis, NanoUsd};
use crate::store::{Shared, Window};

/// Cost and tokens.
type Use = (NanoUsd, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OverallUse {
    /// When the totals were last read, and what they showed: here, and elsewhere in the fleet.
    counted: Option<(Millis, [Use; 2])>,
    recent: Window,
}

impl OverallUse {
    /// Takes in the current totals, and returns the use within `span`.
    pub(crate) fn within(
        span: Millis,
        [here, elsewhere]: [Use; 2],
        fleet_began_within_span: bool,
        shared: &Shared,
        now: Now,
    ) -> Use {
        // The first update from a fleet that is older than the window may be of any age.
        let growth =
            |total: u64, old: u64| if old > 0 || fleet_began_within_span { total.saturating_sub(old) } else { 0 };
        let sums = shared.update("fusebox/overall_use", |Self { counted, recent }: &mut Self| {
            // So may what was used before the alert was configured.
            if let Some((_, [was_here, was_elsewhere])) = counted.filter(|(at, _)| at + span > now.ms) {
                recent.add((here.0.saturating_sub(was_here.0), here.1.saturating_sub(was_here.1)), span, now.ms);
                recent.add((growth(elsewhere.0, was_elsewhere.0), growth(elsewhere.1, was_elsewhere.1)), span, now.ms);
            }
            *counted = Some((now.ms, [here, elsewhere]));
            recent.sums(span, now.ms)
        });
        sums.unwrap_or_default()
    }
}
