//! The one judgement of how the gateway is doing. Health, the status page, the command and the alerts all report it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::route::RouteHealth;
use super::target::TargetHealth;
use crate::breaker::Breaker;
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::fleet::{Link, LinkState};
use crate::gateway::setup;
use crate::gateway::unreadable;
use crate::gateway::{Gateway, NO_ROUTE, Worker};
use crate::provider::reason::Reason;

/// How many names one sentence lists.
pub(super) const MOST_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    Healthy,
    /// Worth showing, but as the operator has set it up.
    Notice,
    Degraded,
    Down,
}

/// Something that is wrong around the filter.
pub(crate) struct OuterFault {
    pub level: Level,
    pub subject: &'static str,
    pub text: String,
}

pub(crate) struct Assessment<'g> {
    /// Never `Notice`.
    pub level: Level,
    pub targets: BTreeMap<&'g str, TargetHealth<'g>>,
    pub routes: Vec<RouteHealth<'g>>,
    /// The requests that were refused before they had a route.
    pub unrouted: RouteHealth<'g>,
    /// The providers that refuse the gateway's one key, or whose account is empty.
    pub refusals: BTreeMap<&'g str, Reason>,
    pub faults: Vec<OuterFault>,
    /// For each target that is not healthy, its routes' positions.
    routes_of: BTreeMap<&'g str, Vec<usize>>,
}

impl<'g> Assessment<'g> {
    pub(crate) fn of(gateway: &'g Gateway, worker: &Worker, now: Now) -> Self {
        let breakers: Vec<Breaker> = gateway.targets.values().map(|target| target.state.breaker()).collect();
        let mut by_provider: BTreeMap<&str, Vec<&Breaker>> = BTreeMap::new();
        for (target, breaker) in gateway.targets.values().zip(&breakers) {
            by_provider.entry(&target.config.provider.name).or_default().push(breaker);
        }
        let refusals: BTreeMap<_, _> =
            by_provider.into_iter().filter_map(|(name, breakers)| Some((name, refusal(&breakers)?))).insert_each();
        let targets = gateway.targets.iter().zip(breakers).map(|((name, target), breaker)| {
            let refusal = refusals.get(target.config.provider.name.as_str()).copied();
            (name.as_str(), TargetHealth::of(target, breaker, refusal, now))
        });
        let targets: BTreeMap<_, _> = targets.insert_each();
        let routes: Vec<_> = gateway.routes.values().map(|route| RouteHealth::of(route, &targets, now.ms)).collect();
        let mut routes_of: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, route) in gateway.routes.values().enumerate() {
            let names = route.config.targets.iter().map(|listed| listed.target.name.as_str());
            for name in names.filter(|name| targets.get(name).is_some_and(TargetHealth::is_worth_a_finding)) {
                routes_of.entry(name).or_default().push(position);
            }
        }
        let unrouted = RouteHealth::without_targets(NO_ROUTE, &gateway.unrouted_traffic, now.ms);
        let faults = faults(gateway, worker, now);
        let parts = targets.values().map(|it| it.level).chain(routes.iter().chain([&unrouted]).map(|it| it.level));
        let worst_fault = faults.iter().map(|fault| fault.level).max();
        let level = match parts.chain(worst_fault).max() {
            _ if worst_fault == Some(Level::Down) || routes.iter().all(|it| it.level == Level::Down) => Level::Down,
            Some(Level::Degraded | Level::Down) => Level::Degraded,
            _ => Level::Healthy,
        };
        Self { level, targets, routes, unrouted, refusals, faults, routes_of }
    }

    /// Whether any target of a route would be called now. A target that is down may be, as a probe.
    pub(crate) fn takes_calls(&self) -> bool {
        let mut routed = self.routes.iter().flat_map(|route| &route.apis).flat_map(|api| &api.targets);
        routed.any(|name| self.targets.get(name).is_some_and(|target| target.unavailable.is_none()))
    }

    /// Whether every target of the provider is out for maintenance, so that its keys concern nobody now.
    pub(crate) fn is_in_maintenance(&self, provider: &str) -> bool {
        let mut own = self.targets.values().filter(|target| target.handle.config.provider.name == provider).peekable();
        own.peek().is_some() && own.all(|target| target.maintenance.is_some())
    }

    pub(crate) fn all_routes(&self) -> impl Iterator<Item = &RouteHealth<'g>> {
        self.routes.iter().chain([&self.unrouted])
    }

    /// Empty for a healthy target.
    pub(crate) fn routes_of(&self, target: &str) -> impl Iterator<Item = &RouteHealth<'g>> {
        self.routes_of.get(target).into_iter().flatten().filter_map(|position| self.routes.get(*position))
    }

    /// What a target's problem is, and where its traffic goes instead.
    pub(crate) fn describe(&self, target: &TargetHealth) -> String {
        let name = target.name();
        let mut moved = Vec::new();
        let mut stranded = Vec::new();
        for route in self.routes_of(name).filter(|_| target.is_out()) {
            for api in route.apis.iter().filter(|api| api.targets.contains(&name)) {
                let label = route.label(api);
                let answering = api.answering();
                match (answering.is_empty(), api.level == Level::Down) {
                    (_, true) => stranded.push(label),
                    (true, _) => moved.push(format!(" Route {label} can still use {}.", listed(&api.usable))),
                    (false, _) => moved.push(format!(" Route {label} is answered by {}.", listed(&answering))),
                }
            }
        }
        let more = moved.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        moved.truncate(MOST_NAMED);
        moved.extend(more.map(|more| format!(" {more} more routes have another target.")));
        if !stranded.is_empty() {
            moved.push(format!(" No other target is left for: {}.", listed(&stranded)));
        }
        format!("{}.{}", target.problem, moved.concat())
    }
}

/// A key and an account are the provider's, so an answer from any of its targets shows that they work again.
fn refusal(breakers: &[&Breaker]) -> Option<Reason> {
    let cooldown_of = |breaker: &&Breaker| breaker.last_cooldown().filter(|it| it.reason.is_of_key());
    let cooldown = breakers.iter().filter_map(cooldown_of).max_by_key(|cooldown| cooldown.until)?;
    let has_recovered = breakers.iter().any(|it| cooldown_of(it).is_none() && it.gave_output_since(cooldown.until));
    (!has_recovered).then_some(cooldown.reason)
}

fn faults(gateway: &Gateway, worker: &Worker, now: Now) -> Vec<OuterFault> {
    let mut found = Vec::new();
    if setup::are_bodies_withheld(&worker.shared) {
        found.push(OuterFault { level: Level::Down, subject: "Setup", text: setup::BODIES_WITHHELD.to_owned() });
    }
    if worker.are_stats_dropped {
        found.push(OuterFault { level: Level::Degraded, subject: "Setup", text: setup::STATS_DROPPED.to_owned() });
    }
    if unreadable::was_met_lately(&worker.shared, now) {
        let text = "A record cannot be read, so what depends on it does not work. The log names it.".to_owned();
        found.push(OuterFault { level: Level::Degraded, subject: "Stored data", text });
    }
    if let Some(fleet) = &gateway.config.fleet {
        let link = Link::read(&worker.shared);
        if link.state(fleet, now) == LinkState::Disconnected {
            let text = format!(
                "Out of reach: {}. This instance serves on its own breakers, limits and spend.",
                link.problem()
            );
            found.push(OuterFault { level: Level::Degraded, subject: "Redis", text });
        }
    }
    found
}

pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    let named = names.iter().take(MOST_NAMED).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
