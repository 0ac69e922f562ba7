//! The stats of the calls to one target.

use std::rc::Rc;

use crate::provider::reason::Reason;
use crate::store::{Family, Meter, Stat, StatKind};

pub(crate) struct TargetStats {
    pub attempts: Family,
    pub failovers: Family,
    pub dropped_events: Stat,
    /// The sum of `latency`, which as a histogram cannot be read back.
    pub answer_ms: Stat,
    pub latency: Stat,
    pub first_token: Stat,
    pub breaker_state: Stat,
    pub resting: Stat,
    pub in_flight: Stat,
}

impl TargetStats {
    pub(crate) fn define(meter: &Rc<dyn Meter>, target: &str) -> Self {
        use crate::store::StatKind::{Counter, Gauge, Histogram};
        let target = ("target", target);
        let stat = |kind, name| Stat::define(meter, kind, name, &[target]);
        let failures = Reason::OF_CALLS.map(Reason::label);
        let outcomes = ["ok", "cancelled"].into_iter().chain(failures);
        let reasons = failures.into_iter().chain(Reason::OF_SKIPS.map(Reason::label));
        Self {
            attempts: Family::define(meter, "attempts_total", target, "outcome", outcomes),
            failovers: Family::define(meter, "failovers_total", target, "reason", reasons),
            dropped_events: stat(Counter, "dropped_events_total"),
            answer_ms: stat(Counter, "answer_ms_total"),
            latency: stat(Histogram, "latency_ms"),
            first_token: stat(Histogram, "first_token_ms"),
            breaker_state: stat(Gauge, "breaker_state"),
            resting: stat(Gauge, "resting"),
            in_flight: stat(Gauge, "in_flight"),
        }
    }
}

/// The gateway's own calls to one target. Their tokens and cost are in its `CostStats` too.
pub(crate) struct CheckStats {
    pub outcomes: Family,
    pub cost: Stat,
}

impl CheckStats {
    pub(crate) fn define(meter: &Rc<dyn Meter>, target: &str) -> Self {
        let target = ("target", target);
        Self {
            outcomes: Family::define(meter, "checks_total", target, "outcome", ["ok", "failed", "rejected"]),
            cost: Stat::define(meter, StatKind::Counter, "checks_nanousd_total", &[target]),
        }
    }
}
