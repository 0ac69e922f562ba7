//! The stats of the calls to one target.

use std::rc::Rc;

use super::circuit::Breaker;
use crate::config::Millis;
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
            in_flight: stat(Gauge, "in_flight"),
        }
    }
}

/// What the gauges of a scope show.
#[derive(Clone, Copy, Default)]
pub(super) struct Readings {
    pub circuit: u64,
    pub is_resting: bool,
    pub is_silent: bool,
    pub is_in_maintenance: bool,
    /// It has no gauge.
    pub is_forced: bool,
}

impl Readings {
    pub(super) fn worst(self, other: Self) -> Self {
        Self {
            circuit: self.circuit.max(other.circuit),
            is_resting: self.is_resting || other.is_resting,
            is_silent: self.is_silent || other.is_silent,
            is_in_maintenance: self.is_in_maintenance || other.is_in_maintenance,
            is_forced: self.is_forced || other.is_forced,
        }
    }
}

pub(super) struct ScopeGauges {
    breaker_state: Stat,
    resting: Stat,
    silent: Stat,
    maintenance: Stat,
}

impl ScopeGauges {
    pub(super) fn define(meter: &Rc<dyn Meter>, labels: &[(&str, &str)]) -> Self {
        let gauge = |name| Stat::define(meter, StatKind::Gauge, name, labels);
        Self {
            breaker_state: gauge("breaker_state"),
            resting: gauge("resting"),
            silent: gauge("silent"),
            maintenance: gauge("maintenance"),
        }
    }

    pub(super) fn show(&self, readings: Readings) {
        self.breaker_state.record(readings.circuit);
        self.resting.record(readings.is_resting.into());
        self.silent.record(readings.is_silent.into());
        self.maintenance.record(readings.is_in_maintenance.into());
    }

    /// Shows new trouble ahead of the next flush.
    pub(super) fn show_change(&self, breaker: &Breaker, now: Millis) {
        self.breaker_state.record(breaker.circuit(now) as u64);
        if breaker.active_cooldown(now).is_some() {
            self.resting.record(1);
        }
    }
}

/// Of one label among the models that a target passes through.
pub(super) struct ModelStats {
    pub gauges: ScopeGauges,
    pub answered: Stat,
    pub failed: Stat,
}

impl ModelStats {
    pub(super) fn define(meter: &Rc<dyn Meter>, target: &str, model: &str) -> Self {
        let calls = |outcome| {
            let labels = [("target", target), ("model", model), ("outcome", outcome)];
            Stat::define(meter, StatKind::Counter, "model_calls_total", &labels)
        };
        Self {
            gauges: ScopeGauges::define(meter, &[("target", target), ("model", model)]),
            answered: calls("ok"),
            failed: calls("failed"),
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
