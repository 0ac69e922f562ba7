//! The counters of what one target's calls used and cost.

use std::rc::Rc;

use super::cost;
use crate::config::{NanoUsd, Target};
use crate::provider::extras::Extras;
use crate::provider::usage::Usage;
use crate::store::{Family, Meter, Stat, StatKind, SummaryStats};

// The names of the figures. Redis and the state file store them.
pub const COST: &str = "cost";
pub(crate) const BASELINE: &str = "baseline";
pub(crate) const UNPRICED: &str = "unpriced_calls";
pub(crate) const ESTIMATED: &str = "estimated_calls";

pub(crate) struct CostStats {
    pub tokens: Family,
    pub cost: Stat,
    pub baseline_cost: Stat,
    pub usage_missing: Stat,
    pub unpriced: Stat,
}

impl CostStats {
    pub(crate) fn define(meter: &Rc<dyn Meter>, target: &str) -> Self {
        let target = ("target", target);
        let counter = |name| Stat::define(meter, StatKind::Counter, name, &[target]);
        let token_types = ["input", "cached_input", "cache_write", "output"];
        Self {
            tokens: Family::define(meter, "tokens_total", target, "type", token_types),
            cost: counter("cost_nanousd_total"),
            baseline_cost: counter("baseline_nanousd_total"),
            usage_missing: counter("usage_missing_total"),
            unpriced: counter("unpriced_total"),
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

    pub(crate) fn figures(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counters = [
            (COST, &self.cost),
            (BASELINE, &self.baseline_cost),
            (UNPRICED, &self.unpriced),
            (ESTIMATED, &self.usage_missing),
        ];
        counters.into_iter().map(|(name, counter)| (name, counter.read())).chain(self.tokens.readings())
    }
}

/// The figures of all targets together.
pub(crate) fn overall_figures(summary: &SummaryStats) -> [(&'static str, u64); 2] {
    [(COST, summary.cost.read()), (BASELINE, summary.baseline_cost.read())]
}
