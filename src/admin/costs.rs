//! `GET /v1/costs/summary`: what the tokens really used cost, and what they would have at the baseline prices.
//! In a fleet, each figure is this instance's count plus the others' as last heard.
//! With a state directory, it is this run's count plus the earlier runs'.

use std::collections::BTreeMap;

use serde::Serialize;

use super::money::{Dollars, ratio};
use crate::billing::{AccountState, BASELINE, COST, ESTIMATED, UNPRICED};
use crate::breaker::{BreakerHistory, TargetHandle};
use crate::clock::{Now, utc_text};
use crate::collect::InsertEach;
use crate::config::{NanoUsd, Period, Tenant, WILDCARD};
use crate::fleet::{CounterSet, Link};
use crate::gateway::{Gateway, Worker};
use crate::saved_state::Totals;

#[derive(Serialize)]
pub(crate) struct Costs<'g> {
    since: String,
    #[serde(flatten)]
    savings: Savings,
    /// False where the totals are 0 only for want of prices or of stats.
    is_known: bool,
    by_model: BTreeMap<&'g str, TargetCosts>,
    by_tenant: BTreeMap<&'g str, TenantCosts<'g>>,
    by_team: BTreeMap<&'g str, TeamCosts>,
}

/// All `None` where the cost is unknown.
#[derive(Default, Serialize)]
struct Savings {
    total_cost_usd: Option<Dollars>,
    baseline_cost_usd: Option<Dollars>,
    savings_usd: Option<Dollars>,
    savings_percent: Option<f64>,
}

#[derive(Serialize)]
struct TargetCosts {
    #[serde(flatten)]
    savings: Savings,
    tokens: BTreeMap<&'static str, u64>,
    /// Calls that are in no total, for want of a price.
    unpriced_calls: u64,
    /// Calls whose tokens the provider did not report.
    estimated_calls: u64,
}

#[derive(Serialize)]
struct TenantCosts<'g> {
    total_cost_usd: Dollars,
    budget: Option<BudgetSpend>,
    team: Option<&'g str>,
    expires: Option<String>,
}

#[derive(Serialize)]
struct TeamCosts {
    spent_this_month_usd: Dollars,
    budget: Option<BudgetSpend>,
}

#[derive(Serialize)]
struct BudgetSpend {
    usd: Dollars,
    per: &'static str,
    spent_usd: Dollars,
    /// Requests are being refused for it.
    is_exhausted: bool,
}

impl<'g> Costs<'g> {
    pub(crate) fn of(gateway: &'g Gateway, worker: &Worker, now: Now) -> Self {
        let summary = &worker.summary;
        let shared = &worker.shared;
        let started = BreakerHistory::read(shared).started.map_or(now.unix_ms, |(_, unix_ms)| unix_ms);
        let fleet_started = gateway.config.fleet.as_ref().map(|_| Link::read(shared).since).filter(|since| *since > 0);
        let earlier = Totals::earlier(shared).unwrap_or_default();
        let first_run = Some(earlier.since).filter(|since| *since > 0);
        let fleet = CounterSet::Total.elsewhere(shared);
        let others = |figure| fleet(figure).saturating_add(earlier.get(Totals::OVERALL, figure));
        let tenants = gateway.config.tenants.iter().map(|(name, tenant)| {
            let own = gateway.tenant_costs.get(name).map_or(0, |cost| cost.read());
            let own = own.saturating_add(earlier.get(&Totals::of_tenant(name), COST));
            let total_cost_usd = Dollars::of(own.saturating_add(CounterSet::of_tenant(name).elsewhere(shared)(COST)));
            let budget = BudgetSpend::of(tenant, worker, now);
            let expires = tenant.expires.map(utc_text);
            (name.as_str(), TenantCosts { total_cost_usd, budget, team: tenant.team_name(), expires })
        });
        let teams = gateway.config.teams.iter().map(|(name, team)| {
            let spent = AccountState::read_listed(shared, &team.name).spent(Period::Month, now);
            let budget = BudgetSpend::of(team, worker, now);
            (name.as_str(), TeamCosts { spent_this_month_usd: Dollars::of(spent), budget })
        });
        let by_model: BTreeMap<_, _> = gateway
            .targets
            .iter()
            .map(|(name, target)| (name.as_str(), TargetCosts::of(target, &earlier, worker)))
            .insert_each();
        let cost = summary.cost.read().saturating_add(others(COST));
        let lacks_prices = by_model.values().all(|target| target.savings.total_cost_usd.is_none())
            || by_model.values().any(|target| target.unpriced_calls > 0);
        Self {
            is_known: !worker.are_stats_dropped && (cost > 0 || !lacks_prices),
            since: utc_text(fleet_started.or(first_run).map_or(started, |since| since.min(started))),
            savings: Savings::of(cost, summary.baseline_cost.read().saturating_add(others(BASELINE))),
            by_model,
            by_tenant: tenants.insert_each(),
            by_team: teams.insert_each(),
        }
    }
}

impl Savings {
    fn of(cost: NanoUsd, baseline: NanoUsd) -> Self {
        Self {
            total_cost_usd: Some(Dollars::of(cost)),
            baseline_cost_usd: Some(Dollars::of(baseline)),
            savings_usd: Some(Dollars::difference(baseline, cost)),
            savings_percent: Some(ratio((baseline as f64 - cost as f64) * 100.0, baseline)),
        }
    }
}

impl TargetCosts {
    fn of(target: &TargetHandle, earlier: &Totals, worker: &Worker) -> Self {
        let stats = &target.state.costs;
        let others = CounterSet::Model(target.config.name.clone()).elsewhere(&worker.shared);
        let record = Totals::of_target(&target.config.name);
        let all = |name, own: u64| own.saturating_add(others(name)).saturating_add(earlier.get(&record, name));
        let cost = Some(all(COST, stats.cost.read())).filter(|cost| *cost > 0 || target.config.has_prices());
        Self {
            savings: cost.map(|cost| Savings::of(cost, all(BASELINE, stats.baseline_cost.read()))).unwrap_or_default(),
            tokens: stats.tokens.readings().map(|(kind, own)| (kind, all(kind, own))).insert_each(),
            unpriced_calls: all(UNPRICED, stats.unpriced.read()),
            estimated_calls: all(ESTIMATED, stats.usage_missing.read()),
        }
    }
}

impl BudgetSpend {
    /// Each name under `*` has a budget of its own, so `*` has no one figure.
    fn of(tenant: &Tenant, worker: &Worker, now: Now) -> Option<Self> {
        let budget = tenant.budget.filter(|_| tenant.name != WILDCARD)?;
        let account = AccountState::read_listed(&worker.shared, &tenant.name);
        Some(Self {
            usd: Dollars::of(budget.limit),
            per: budget.per.label(),
            spent_usd: Dollars::of(account.spent(budget.per, now)),
            is_exhausted: account.is_exhausted(budget, now),
        })
    }
}
