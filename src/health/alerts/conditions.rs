//! What is wrong at this moment, read from the gateway's health, its keys and the accounts.

use super::incident::{AlertCondition, IncidentKind};
use super::keys::of_ring;
use super::outages;
use super::overall_use::OverallUse;
use crate::billing::{Account, AccountState, COST, UNLISTED_ACCOUNTS};
use crate::clock::{Now, span_text};
use crate::config::{Millis, NanoUsd, SpendAlert, Tenant, WILDCARD, usd_text};
use crate::fleet::{CounterSet, Link};
use crate::gateway::{Gateway, Worker};
use crate::health::assessment::Assessment;
use crate::health::causes::update_timeline;

/// Accounts are read this many at a time, so that no request waits behind them.
const STRIDE: u64 = 256;

#[derive(Default)]
pub(crate) struct ConditionScan {
    next_place: u64,
    /// The first listed tenant that has yet to be read.
    next_tenant: String,
    /// Targets and routes are read all at once, so a scan first sits out the steps that they would have taken.
    steps_waited: u64,
    found: Vec<AlertCondition>,
}

impl ConditionScan {
    /// Returns all the conditions each time it has finished a scan.
    pub(crate) fn step(&mut self, gateway: &Gateway, worker: &Worker, now: Now) -> Option<Vec<AlertCondition>> {
        let config = &gateway.config;
        let shared = &worker.shared;
        let spend = config.alerts.spend;
        if self.steps_waited < (3 * gateway.targets.len() + gateway.routes.len()) as u64 / STRIDE {
            self.steps_waited += 1;
            return None;
        }
        if let Some(others) = config.tenants.get(WILDCARD).filter(|others| others.budget.is_some() || spend.is_some()) {
            let places = self.next_place..UNLISTED_ACCOUNTS.min(self.next_place + STRIDE);
            self.next_place = places.end;
            for account in AccountState::read_unlisted(shared, places) {
                // A name that has been listed since has an account of its own.
                if !config.tenants.contains_key(&account.owner) {
                    self.found.extend(of_tenant(&account.owner, others, &account, spend, now));
                }
            }
            if self.next_place < UNLISTED_ACCOUNTS {
                return None;
            }
        }
        let mut listed = config.tenants.range(self.next_tenant.clone()..);
        for (name, tenant) in
            listed.by_ref().take(STRIDE as usize).filter(|(_, it)| it.budget.is_some() || spend.is_some())
        {
            self.found.extend(of_tenant(name, tenant, &AccountState::read_listed(shared, name), spend, now));
        }
        if let Some((name, _)) = listed.next() {
            self.next_tenant.clone_from(name);
            return None;
        }
        let mut found = std::mem::take(self).found;
        if let Some(spend) = spend.filter(|_| !config.has_tenants()) {
            found.extend(high_spend(WILDCARD, "The gateway", overall_use(gateway, worker, spend.window, now), spend));
        }
        for (name, team) in config.teams.iter().filter(|(_, team)| team.budget.is_some()) {
            let account = AccountState::read_listed(shared, &team.name);
            found.extend(of_budget(&format!("team/{name}"), &format!("Team {name}"), team, &account, now));
        }
        for (name, target) in &gateway.targets {
            if let Some((limits, account)) = target.config.limits.as_ref().zip(target.account()) {
                found.extend(of_budget(&format!("target/{name}"), &format!("Target {name}"), limits, &account, now));
            }
        }
        let assessment = Assessment::of(gateway, worker, now);
        found.extend(outages::conditions(&assessment, config.alerts.open_for, now));
        update_timeline(&assessment, worker, now);
        for (name, ring) in &gateway.key_rings {
            let problems = of_ring(name, ring, config.alerts.open_for, now);
            found.extend(problems.into_iter().filter(|_| !assessment.is_in_maintenance(name)));
        }
        Some(found)
    }
}

fn of_tenant(
    name: &str,
    tenant: &Tenant,
    account: &Account,
    spend: Option<SpendAlert>,
    now: Now,
) -> Vec<AlertCondition> {
    let who = match tenant.team_name() {
        Some(team) => format!("Tenant {name} of team {team}"),
        None => format!("Tenant {name}"),
    };
    let recent = |spend: SpendAlert| high_spend(name, &who, account.recent_use(spend.window, now.ms), spend);
    spend.and_then(recent).into_iter().chain(of_budget(name, &who, tenant, account, now)).collect()
}

fn of_budget(subject: &str, who: &str, limits: &Tenant, account: &Account, now: Now) -> Vec<AlertCondition> {
    let mut found = Vec::new();
    if let Some(budget) = limits.budget.filter(|budget| account.is_low(*budget, now)) {
        let period = budget.per.label();
        let spent = usd_text(account.spent(budget.per, now));
        let limit = usd_text(budget.limit);
        let condition = |kind, what| {
            let summary = format!("{who} has {what} its budget: ${spent} of ${limit} a {period}.");
            AlertCondition { kind, subject: subject.to_owned(), summary, opens_after: Some(0) }
        };
        found.push(condition(IncidentKind::BudgetLow, "reached 80% of"));
        if account.is_exhausted(budget, now) {
            found.push(condition(IncidentKind::BudgetExhausted, "run out of"));
        }
    }
    found
}

/// It opens above a threshold, and lasts until use is back to four fifths of it.
fn high_spend(subject: &str, who: &str, (cost, tokens): (NanoUsd, u64), alert: SpendAlert) -> Option<AlertCondition> {
    let is_above = |level: fn(u64) -> u64| {
        alert.cost.is_some_and(|most| cost > level(most)) || alert.tokens.is_some_and(|most| tokens > level(most))
    };
    is_above(|most| most - most / 5).then(|| AlertCondition {
        kind: IncidentKind::HighSpend,
        subject: subject.to_owned(),
        summary: format!("{who} used ${} and {tokens} tokens within {}.", usd_text(cost), span_text(alert.window)),
        opens_after: is_above(|most| most).then_some(0),
    })
}

/// Without tenants there are no accounts, so the totals of the process, and of its fleet, stand in for one.
fn overall_use(gateway: &Gateway, worker: &Worker, span: Millis, now: Now) -> (NanoUsd, u64) {
    let shared = &worker.shared;
    let mut tokens_here = 0_u64;
    let mut tokens_elsewhere = 0_u64;
    for (name, target) in &gateway.targets {
        let others = CounterSet::Model(name.clone()).elsewhere(shared);
        for (kind, count) in target.state.costs.tokens.readings() {
            tokens_here = tokens_here.saturating_add(count);
            tokens_elsewhere = tokens_elsewhere.saturating_add(others(kind));
        }
    }
    let here = (worker.summary.cost.read(), tokens_here);
    let elsewhere = (CounterSet::Total.elsewhere(shared)(COST), tokens_elsewhere);
    let is_young = Link::read(shared).since.saturating_add(span) > now.unix_ms;
    OverallUse::within(span, [here, elsewhere], is_young, shared, now)
}
