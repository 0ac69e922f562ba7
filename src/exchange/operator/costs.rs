//! `GET /v1/costs/summary`: what the tokens really used cost, and what they would have at the baseline prices.

use std::collections::BTreeMap;

use serde::Serialize;

use super::money::{Dollars, ratio};
use crate::config::{Nanos, Period, Tenant, WILDCARD};
use crate::exchange::{Gateway, Turn};
use crate::policy::utc_text;
use crate::state::{AccountState, History, TargetHandle};

#[derive(Serialize)]
pub struct Costs<'g> {
    since: String,
    #[serde(flatten)]
    bill: Bill,
    by_model: BTreeMap<&'g str, TargetCosts>,
    by_tenant: BTreeMap<&'g str, TenantCosts>,
}

/// All `None` where the cost is unknown.
#[derive(Default, Serialize)]
struct Bill {
    total_cost_usd: Option<Dollars>,
    baseline_cost_usd: Option<Dollars>,
    savings_usd: Option<Dollars>,
    savings_percent: Option<f64>,
}

#[derive(Serialize)]
struct TargetCosts {
    #[serde(flatten)]
    bill: Bill,
    tokens: BTreeMap<&'static str, u64>,
    /// Calls that are in no total, for want of a price.
    unpriced_calls: u64,
    /// Calls whose tokens the provider did not report.
    estimated_calls: u64,
}

#[derive(Serialize)]
struct TenantCosts {
    total_cost_usd: Dollars,
    budget: Option<BudgetUse>,
}

#[derive(Serialize)]
struct BudgetUse {
    usd: Dollars,
    per: &'static str,
    spent_usd: Dollars,
}

impl<'g> Costs<'g> {
    pub fn of(gateway: &'g Gateway, turn: &Turn) -> Self {
        let (summary, started) = (&turn.worker.summary, History::read(&turn.worker.shared).started);
        let tenants = gateway.config.tenants.iter().map(|(name, tenant)| {
            let total_cost_usd = Dollars::of(gateway.tenant_costs.get(name).map_or(0, |cost| cost.read()));
            (name.as_str(), TenantCosts { total_cost_usd, budget: BudgetUse::of(tenant, turn) })
        });
        Self {
            since: utc_text(started.map_or(turn.now.unix_ms, |(_, unix_ms)| unix_ms)),
            bill: Bill::of(summary.cost.read(), summary.baseline_cost.read()),
            by_model: gateway.targets.iter().map(|(name, target)| (name.as_str(), TargetCosts::of(target))).collect(),
            by_tenant: tenants.collect(),
        }
    }
}

impl Bill {
    fn of(cost: Nanos, baseline: Nanos) -> Self {
        Self {
            total_cost_usd: Some(Dollars::of(cost)),
            baseline_cost_usd: Some(Dollars::of(baseline)),
            savings_usd: Some(Dollars::difference(baseline, cost)),
            savings_percent: Some(ratio((baseline as f64 - cost as f64) * 100.0, baseline)),
        }
    }
}

impl TargetCosts {
    fn of(target: &TargetHandle) -> Self {
        let stats = &target.state.stats;
        let cost = Some(stats.cost.read()).filter(|cost| *cost > 0 || target.config.price.is_some());
        Self {
            bill: cost.map(|cost| Bill::of(cost, stats.baseline_cost.read())).unwrap_or_default(),
            tokens: stats.tokens.readings().collect(),
            unpriced_calls: stats.unpriced.read(),
            estimated_calls: stats.usage_missing.read(),
        }
    }
}

impl BudgetUse {
    /// Each name under `*` has a budget of its own, so `*` has no one figure.
    fn of(tenant: &Tenant, turn: &Turn) -> Option<Self> {
        let budget = tenant.budget.filter(|_| tenant.name != WILDCARD)?;
        let spent = AccountState::read_listed(&turn.worker.shared, &tenant.name).spent(budget.per, turn.now);
        let per = if budget.per == Period::Day { "day" } else { "month" };
        Some(Self { usd: Dollars::of(budget.limit), per, spent_usd: Dollars::of(spent) })
    }
}
