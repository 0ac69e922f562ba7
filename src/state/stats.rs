//! Envoy stats. They have no labels, so each label is packed into the name as `;key=value;` for `stats_tags` to extract.
//!
//! All are defined from the configuration, never from a request. Counters belong to the whole process and outlive a
//! VM, which also makes them the source of the operator endpoints' totals.

use std::rc::Rc;

use crate::config::{NanoUsd, Target};
use crate::policy::{Reason, cost};
use crate::wire::{Extras, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatKind {
    Counter,
    Gauge,
    Histogram,
}

pub trait Meter {
    fn define(&self, kind: StatKind, name: &str) -> u32;
    fn add(&self, id: u32, amount: i64);
    /// Sets a gauge, or adds a sample to a histogram.
    fn record(&self, id: u32, value: u64);
    fn read(&self, id: u32) -> u64;
}

pub struct Stat {
    meter: Rc<dyn Meter>,
    id: u32,
}

impl Stat {
    pub fn define(meter: &Rc<dyn Meter>, kind: StatKind, name: &str, labels: &[(&str, &str)]) -> Self {
        let labels: String = labels.iter().flat_map(|(key, value)| [";", key, "=", value, ";"]).collect();
        Self { meter: Rc::clone(meter), id: meter.define(kind, &format!("fusebox_{name}{labels}")) }
    }

    pub fn add(&self, amount: u64) {
        self.shift(i64::try_from(amount).unwrap_or(i64::MAX));
    }

    pub fn shift(&self, amount: i64) {
        if amount != 0 {
            self.meter.add(self.id, amount);
        }
    }

    pub fn record(&self, value: u64) {
        self.meter.record(self.id, value);
    }

    pub fn read(&self) -> u64 {
        self.meter.read(self.id)
    }
}

/// Counters that differ in their last label.
pub struct Family(Vec<(&'static str, Stat)>);

impl Family {
    fn define(
        meter: &Rc<dyn Meter>,
        name: &str,
        owner: (&str, &str),
        label: &str,
        values: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        let counter = |value| (value, Stat::define(meter, StatKind::Counter, name, &[owner, (label, value)]));
        Self(values.into_iter().map(counter).collect())
    }

    pub fn add(&self, value: &str, amount: u64) {
        if let Some((_, counter)) = self.0.iter().find(|(known, _)| *known == value) {
            counter.add(amount);
        }
    }

    pub fn readings(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(value, counter)| (*value, counter.read()))
    }
}

/// How a client's request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    FailedOver,
    Resumed,
    Fallback,
    Failed,
    Rejected,
    CallerError,
    Cancelled,
}

impl Outcome {
    const ALL: [Self; 8] = [
        Self::Ok,
        Self::FailedOver,
        Self::Resumed,
        Self::Fallback,
        Self::Failed,
        Self::Rejected,
        Self::CallerError,
        Self::Cancelled,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::FailedOver => "failed_over",
            Self::Resumed => "resumed",
            Self::Fallback => "fallback",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::CallerError => "caller_error",
            Self::Cancelled => "cancelled",
        }
    }
}

pub struct RouteStats {
    pub requests: Family,
    pub hedges: Stat,
}

impl RouteStats {
    pub fn define(meter: &Rc<dyn Meter>, route: &str) -> Self {
        let route = ("route", route);
        Self {
            requests: Family::define(meter, "requests_total", route, "outcome", Outcome::ALL.map(Outcome::label)),
            hedges: Stat::define(meter, StatKind::Counter, "hedges_total", &[route]),
        }
    }
}

/// Totals for the process, which still count routes and targets that a reload has removed.
pub struct SummaryStats {
    pub requests: Stat,
    /// Requests that no target answered.
    pub errors: Stat,
    pub cost: Stat,
    pub baseline_cost: Stat,
}

impl SummaryStats {
    pub fn define(meter: &Rc<dyn Meter>) -> Self {
        let field = |name| Stat::define(meter, StatKind::Counter, "summary_total", &[("field", name)]);
        Self {
            requests: field("requests"),
            errors: field("errors"),
            cost: field("cost_nanousd"),
            baseline_cost: field("baseline_nanousd"),
        }
    }
}

pub struct TargetStats {
    pub attempts: Family,
    pub failovers: Family,
    pub tokens: Family,
    pub cost: Stat,
    pub baseline_cost: Stat,
    pub usage_missing: Stat,
    pub unpriced: Stat,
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
    pub fn define(meter: &Rc<dyn Meter>, target: &str) -> Self {
        use StatKind::{Counter, Gauge, Histogram};
        let target = ("target", target);
        let stat = |kind, name| Stat::define(meter, kind, name, &[target]);
        let failures = Reason::OF_CALLS.map(Reason::label);
        let outcomes = ["ok", "cancelled"].into_iter().chain(failures);
        let reasons = failures.into_iter().chain(Reason::OF_SKIPS.map(Reason::label));
        let token_types = ["input", "cached_input", "cache_write", "output"];
        Self {
            attempts: Family::define(meter, "attempts_total", target, "outcome", outcomes),
            failovers: Family::define(meter, "failovers_total", target, "reason", reasons),
            tokens: Family::define(meter, "tokens_total", target, "type", token_types),
            cost: stat(Counter, "cost_nanousd_total"),
            baseline_cost: stat(Counter, "baseline_nanousd_total"),
            usage_missing: stat(Counter, "usage_missing_total"),
            unpriced: stat(Counter, "unpriced_total"),
            dropped_events: stat(Counter, "dropped_events_total"),
            answer_ms: stat(Counter, "answer_ms_total"),
            latency: stat(Histogram, "latency_ms"),
            first_token: stat(Histogram, "first_token_ms"),
            breaker_state: stat(Gauge, "breaker_state"),
            resting: stat(Gauge, "resting"),
            in_flight: stat(Gauge, "in_flight"),
        }
    }

    /// Counts what one call used, and returns its cost if the target has a price.
    pub(crate) fn charge(
        &self,
        summary: &SummaryStats,
        target: &Target,
        usage: &Usage,
        extras: &Extras,
    ) -> Option<NanoUsd> {
        self.tokens.add("input", usage.input);
        self.tokens.add("cached_input", usage.cached_input);
        self.tokens.add("cache_write", usage.cache_write);
        self.tokens.add("output", usage.output);
        self.usage_missing.add(usage.estimated.into());
        let paid = cost::billed(target, usage, extras);
        self.unpriced.add(paid.is_none().into());
        let paid = paid?;
        // Without a baseline nothing was saved.
        let baseline = cost::baseline(target, usage, extras).unwrap_or(paid);
        self.cost.add(paid);
        self.baseline_cost.add(baseline);
        summary.cost.add(paid);
        summary.baseline_cost.add(baseline);
        Some(paid)
    }
}

/// The gateway's own calls to one target. Their tokens and cost are in its `TargetStats` too.
pub struct CheckStats {
    pub outcomes: Family,
    pub cost: Stat,
}

impl CheckStats {
    pub fn define(meter: &Rc<dyn Meter>, target: &str) -> Self {
        let target = ("target", target);
        Self {
            outcomes: Family::define(meter, "checks_total", target, "outcome", ["ok", "failed", "rejected"]),
            cost: Stat::define(meter, StatKind::Counter, "checks_nanousd_total", &[target]),
        }
    }
}
