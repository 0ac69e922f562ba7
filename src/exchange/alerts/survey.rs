//! What is wrong at this moment, read from the breakers and the accounts.

use std::time::Duration;

use crate::config::{Millis, Nanos, Period, SpendAlert, Tenant, WILDCARD, usd_text};
use crate::exchange::Gateway;
use crate::policy::account::Account;
use crate::policy::breaker::{Breaker, Circuit, Rest};
use crate::policy::incident::{Kind, Trouble};
use crate::policy::{Now, Reason};
use crate::state::fleet::record::COST;
use crate::state::fleet::{Book, Link};
use crate::state::{AccountState, OverallUse, UNLISTED_ACCOUNTS, Worker};

/// The table of unlisted tenants is read this many places at a time, so that no request waits behind it.
const STRIDE: u64 = 256;

#[derive(Default)]
pub struct Survey {
    next_place: u64,
    found: Vec<Trouble>,
}

impl Survey {
    /// Returns all the troubles whenever it has been all the way round.
    pub fn step(&mut self, gateway: &Gateway, worker: &Worker, now: Now) -> Option<Vec<Trouble>> {
        let (config, shared) = (&gateway.config, &worker.shared);
        let spend = config.alerts.spend;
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
        let mut found = std::mem::take(self).found;
        for (name, tenant) in &config.tenants {
            found.extend(of_tenant(name, tenant, &AccountState::read_listed(shared, name), spend, now));
        }
        if let Some(spend) = spend.filter(|_| !config.has_tenants()) {
            found.extend(high_spend(WILDCARD, "The gateway", overall_use(gateway, worker, spend.window, now), spend));
        }
        found.extend(of_breakers(gateway, now));
        found.extend(config.providers.keys().filter_map(|provider| of_provider(provider, gateway)));
        Some(found)
    }
}

fn of_breakers(gateway: &Gateway, now: Now) -> impl Iterator<Item = Trouble> {
    let open_for = gateway.config.alerts.open_for;
    let is_usable = move |name: &str| gateway.targets.get(name).is_some_and(|target| target.state.is_usable(now));
    gateway.targets.iter().filter_map(move |(name, target)| {
        let breaker = Some(target.state.breaker()).filter(|breaker| breaker.circuit(now.ms) != Circuit::Closed)?;
        let state = if breaker.forced().is_some() { "has been forced open" } else { "has not been closed" };
        let stranded = gateway.config.routes.values().filter(|route| {
            let mut names = route.stops.iter().map(|stop| &stop.target.name);
            names.clone().any(|stop| stop == name) && !names.any(|stop| stop != name && is_usable(stop))
        });
        let effect = match stranded.map(|route| route.name.as_str()).collect::<Vec<_>>().join(", ") {
            routes if routes.is_empty() => "Its routes have other usable targets.".to_owned(),
            routes => format!("These routes have no other usable target: {routes}"),
        };
        let summary = format!("The breaker of target {name} {state} for {}. {effect}", span_text(open_for));
        Some(Trouble { kind: Kind::BreakerOpen, subject: name.clone(), summary, opens_after: Some(open_for) })
    })
}

/// A key and an account are the provider's, so an answer from any of its targets shows that they are mended.
fn of_provider(provider: &str, gateway: &Gateway) -> Option<Trouble> {
    let targets = gateway.targets.values().filter(|target| target.config.provider.name == provider);
    let breakers: Vec<_> = targets.map(|target| target.state.breaker()).collect();
    let rest_of = |breaker: &Breaker| {
        breaker.unmended_rest().filter(|rest: &Rest| matches!(rest.reason, Reason::Auth | Reason::Quota))
    };
    let rest = breakers.iter().filter_map(rest_of).max_by_key(|rest| rest.until)?;
    let is_mended = breakers.iter().any(|breaker| rest_of(breaker).is_none() && breaker.gave_output_since(rest.until));
    let (kind, summary) = match rest.reason {
        Reason::Auth => (Kind::BadKey, format!("Provider {provider} refuses the gateway's key.")),
        _ => (Kind::EmptyAccount, format!("The account at provider {provider} is out of money or quota.")),
    };
    (!is_mended).then(|| Trouble { kind, subject: provider.to_owned(), summary, opens_after: Some(0) })
}

fn of_tenant(name: &str, tenant: &Tenant, account: &Account, spend: Option<SpendAlert>, now: Now) -> Vec<Trouble> {
    let who = format!("Tenant {name}");
    let recent = |spend: SpendAlert| high_spend(name, &who, account.recent_use(spend.window, now.ms), spend);
    let mut found = Vec::from_iter(spend.and_then(recent));
    if let Some(budget) = tenant.budget.filter(|budget| account.is_low(*budget, now)) {
        let period = if budget.per == Period::Day { "day" } else { "month" };
        let (spent, limit) = (usd_text(account.spent(budget.per, now)), usd_text(budget.limit));
        let trouble = |kind, what| {
            let summary = format!("{who} has {what} its budget: ${spent} of ${limit} a {period}.");
            Trouble { kind, subject: name.to_owned(), summary, opens_after: Some(0) }
        };
        found.push(trouble(Kind::BudgetLow, "reached 80% of"));
        found.extend(account.is_exhausted(budget, now).then(|| trouble(Kind::BudgetExhausted, "run out of")));
    }
    found
}

/// It opens above a threshold, and lasts until use is back to four fifths of it.
fn high_spend(subject: &str, who: &str, (cost, tokens): (Nanos, u64), alert: SpendAlert) -> Option<Trouble> {
    let is_above = |level: fn(u64) -> u64| {
        alert.cost.is_some_and(|most| cost > level(most)) || alert.tokens.is_some_and(|most| tokens > level(most))
    };
    is_above(|most| most - most / 5).then(|| Trouble {
        kind: Kind::HighSpend,
        subject: subject.to_owned(),
        summary: format!("{who} used ${} and {tokens} tokens within {}.", usd_text(cost), span_text(alert.window)),
        opens_after: is_above(|most| most).then_some(0),
    })
}

/// Without tenants there are no accounts, so the totals of the process, and of its fleet, stand in for one.
fn overall_use(gateway: &Gateway, worker: &Worker, span: Millis, now: Now) -> (Nanos, u64) {
    let shared = &worker.shared;
    let [mut here, mut elsewhere] =
        [worker.summary.cost.read(), Book::Total.elsewhere(shared)(COST)].map(|cost| (cost, 0_u64));
    for (name, target) in &gateway.targets {
        let others = Book::Model(name.clone()).elsewhere(shared);
        for (kind, count) in target.state.stats.tokens.readings() {
            (here.1, elsewhere.1) = (here.1.saturating_add(count), elsewhere.1.saturating_add(others(kind)));
        }
    }
    let is_young = Link::read(shared).since.saturating_add(span) > now.unix_ms;
    OverallUse::within(span, [here, elsewhere], is_young, shared, now)
}

fn span_text(span: Millis) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_millis(span))
}
