//! Envoy stats. They have no labels, so each label is packed into the name as `;key=value;` for `stats_tags` to extract.
//!
//! All are defined from the configuration, never from a request. Counters belong to the whole process and outlive a
//! VM, which also makes them the source of the operator endpoints' totals.

use std::rc::Rc;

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
    pub(crate) fn define(meter: &Rc<dyn Meter>, kind: StatKind, name: &str, labels: &[(&str, &str)]) -> Self {
        let labels: String = labels.iter().flat_map(|(key, value)| [";", key, "=", value, ";"]).collect();
        Self { meter: Rc::clone(meter), id: meter.define(kind, &format!("fusebox_{name}{labels}")) }
    }

    pub fn add(&self, amount: u64) {
        self.shift(i64::try_from(amount).unwrap_or(i64::MAX));
    }

    pub(crate) fn shift(&self, amount: i64) {
        if amount != 0 {
            self.meter.add(self.id, amount);
        }
    }

    pub(crate) fn record(&self, value: u64) {
        self.meter.record(self.id, value);
    }

    pub fn read(&self) -> u64 {
        self.meter.read(self.id)
    }
}

/// Counters that differ in their last label.
pub(crate) struct Family(Vec<(&'static str, Stat)>);

impl Family {
    pub(crate) fn define(
        meter: &Rc<dyn Meter>,
        name: &str,
        owner: (&str, &str),
        label: &str,
        values: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        let counter = |value| (value, Stat::define(meter, StatKind::Counter, name, &[owner, (label, value)]));
        Self(values.into_iter().map(counter).collect())
    }

    pub(crate) fn add(&self, value: &str, amount: u64) {
        if let Some((_, counter)) = self.0.iter().find(|(known, _)| *known == value) {
            counter.add(amount);
        }
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(value, counter)| (*value, counter.read()))
    }
}

/// Totals for the process, which still count routes and targets that a reload has removed.
pub struct SummaryStats {
    pub requests: Stat,
    /// Requests that no target answered.
    pub(crate) errors: Stat,
    pub cost: Stat,
    pub(crate) baseline_cost: Stat,
}

impl SummaryStats {
    pub(crate) fn define(meter: &Rc<dyn Meter>) -> Self {
        let field = |name| Stat::define(meter, StatKind::Counter, "summary_total", &[("field", name)]);
        Self {
            requests: field("requests"),
            errors: field("errors"),
            cost: field("cost_nanousd"),
            baseline_cost: field("baseline_nanousd"),
        }
    }
}
