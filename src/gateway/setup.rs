//! Mistakes in the Envoy configuration around the filter, which show only in how Envoy behaves.

use crate::store::{Shared, Stat, StatKind};

const BODIES_KEY: &str = "fusebox/bodies_withheld";

pub(crate) const STATS_DROPPED: &str = "Envoy drops the gateway's stats, so the totals of requests and spend are unknown. \
                                 Let names that start with wasmcustom. through its stats_matcher.";
pub(crate) const BODIES_WITHHELD: &str = "Envoy does not pass request bodies to the gateway's filter. \
                                   Set allow_on_headers_stop_iteration: true in the filter's config.";

/// A stat that Envoy's `stats_matcher` rejects always reads 0.
pub(crate) fn are_stats_dropped(shared: &Shared) -> bool {
    let up = Stat::define(&shared.meter, StatKind::Gauge, "up", &[]);
    up.record(1);
    up.read() == 0
}

pub(crate) fn are_bodies_withheld(shared: &Shared) -> bool {
    shared.read(BODIES_KEY)
}

pub(crate) fn note_bodies_withheld(shared: &Shared, are_withheld: bool) {
    if are_bodies_withheld(shared) != are_withheld {
        shared.update(BODIES_KEY, |known: &mut bool| *known = are_withheld);
        if are_withheld {
            log::error!("{BODIES_WITHHELD}");
        }
    }
}
