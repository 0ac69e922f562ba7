//! `GET /fusebox/status`: everything that the status page and `fusebox status` show, in one read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::costs::Costs;
use super::health::HealthReport;
use super::metrics::{RequestTotals, TargetMetrics};
use crate::config::Millis;
use crate::gateway::Gateway;
use crate::policy::account::Denial;
use crate::policy::breaker::Force;
use crate::policy::incident::Incident;
use crate::policy::queue::tag;
use crate::policy::{Now, Reason, utc_text};
use crate::state::Worker;
use crate::state::fleet::Link;
use crate::state::{BreakerEvent, Family, History, KeyStatus, TargetHandle};

#[derive(Serialize)]
pub struct StatusReport<'g> {
    time: String,
    /// Tells one process's counters from another's.
    started: Option<String>,
    version: &'static str,
    #[serde(flatten)]
    health: HealthReport,
    #[serde(flatten)]
    totals: RequestTotals,
    /// Why the last sync failed. It may name the server, so health leaves it out.
    fleet_error: Option<String>,
    can_force: bool,
    waiting: u64,
    targets: Vec<TargetStatus<'g>>,
    routes: Vec<RouteStatus<'g>>,
    costs: Costs<'g>,
    incidents: Vec<IncidentStatus>,
    changes: Vec<ChangeStatus>,
}

#[derive(Serialize)]
struct TargetStatus<'g> {
    name: &'g str,
    provider: &'g str,
    model: &'g str,
    #[serde(flatten)]
    metrics: TargetMetrics,
    usable: bool,
    forced: Option<&'static str>,
    /// The reason for its cooldown.
    resting: Option<&'static str>,
    /// Until it may be called again; absent if it may now, or is forced open.
    next_probe_ms: Option<Millis>,
    tripped_for_ms: Option<Millis>,
    in_flight: u64,
    max_concurrency: Option<u64>,
    /// The one of its own limits that keeps traffic from it.
    limit_reached: Option<&'static str>,
    /// Empty where its provider has one key in a variable, or none.
    keys: Vec<KeyReport>,
    attempts: BTreeMap<&'static str, u64>,
    failovers: BTreeMap<&'static str, u64>,
    /// Summed over its answers, so that two readings give the mean between them.
    answer_ms: u64,
}

#[derive(Serialize)]
struct KeyReport {
    position: usize,
    state: &'static str,
    next_try_ms: Option<Millis>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct RouteStatus<'g> {
    name: &'g str,
    targets: Vec<&'g str>,
    requests: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
struct IncidentStatus {
    key: String,
    severity: &'static str,
    since: String,
    summary: String,
}

#[derive(Serialize)]
struct ChangeStatus {
    time: String,
    target: String,
    change: String,
}

impl<'g> StatusReport<'g> {
    pub fn of(gateway: &'g Gateway, worker: &Worker, now: Now) -> Self {
        let history = History::read(&worker.shared);
        let routes = gateway.routes.iter().map(|(name, route)| RouteStatus {
            name,
            targets: route.config.stops.iter().map(|stop| stop.target.name.as_str()).collect(),
            requests: seen(&route.stats.requests),
        });
        let change = |BreakerEvent { unix_ms, target, change }| ChangeStatus {
            time: utc_text(unix_ms),
            target,
            change: change.describe(),
        };
        let incident = |incident: Incident| IncidentStatus {
            key: incident.key(),
            severity: incident.kind.severity(),
            since: utc_text(incident.since_unix_ms),
            summary: incident.summary,
        };
        Self {
            time: utc_text(now.unix_ms),
            started: history.started.map(|(_, unix_ms)| utc_text(unix_ms)),
            version: env!("CARGO_PKG_VERSION"),
            health: HealthReport::of(gateway, worker, now),
            totals: RequestTotals::of(&history, worker, now),
            fleet_error: gateway.config.fleet.as_ref().and_then(|_| Link::read(&worker.shared).error),
            can_force: gateway.config.admin_key_env.is_some(),
            waiting: gateway.routes.keys().map(|route| worker.queue.len_of(tag(route), now)).sum(),
            targets: gateway.targets.values().map(|target| TargetStatus::of(target, now)).collect(),
            routes: routes.collect(),
            costs: Costs::of(gateway, worker, now),
            incidents: worker.incidents.read().open.into_iter().map(incident).collect(),
            changes: history.changes.into_iter().map(change).collect(),
        }
    }
}

impl<'g> TargetStatus<'g> {
    fn of(target: &'g TargetHandle, now: Now) -> Self {
        let (config, stats, breaker) = (&target.config, &target.state.stats, target.state.breaker());
        let bar = target.bar(now.ms);
        let keys = target.keys.iter().flat_map(|ring| ring.statuses(Some(target.state.tag), now.ms));
        let key = |(position, status): (usize, KeyStatus)| KeyReport {
            position,
            state: status.label(),
            next_try_ms: status.cooldown.map(|(_, until)| until.saturating_sub(now.ms)),
            problem: status.problem,
        };
        let cooldown = breaker.active_cooldown(now.ms).map(|cooldown| cooldown.reason);
        let of_keys = || bar.filter(|bar| bar.reason == Reason::Resting).and_then(|bar| bar.cause);
        Self {
            name: &config.name,
            provider: &config.provider.name,
            model: &config.model,
            metrics: TargetMetrics::of(target, now),
            usable: bar.is_none(),
            forced: breaker.forced().map(force_label),
            resting: cooldown.or_else(of_keys).map(Reason::label),
            next_probe_ms: bar.and_then(|bar| bar.until).map(|until| until.saturating_sub(now.ms)),
            tripped_for_ms: breaker.tripped_at().map(|at| now.ms.saturating_sub(at)),
            in_flight: target.state.in_flight(now),
            max_concurrency: target.state.cap(),
            limit_reached: target.limit_reached(now).map(Denial::setting),
            keys: keys.enumerate().map(key).collect(),
            attempts: seen(&stats.attempts),
            failovers: seen(&stats.failovers),
            answer_ms: stats.answer_ms.read(),
        }
    }
}

pub fn force_label(force: Force) -> &'static str {
    if force == Force::Open { "open" } else { "closed" }
}

fn seen(family: &Family) -> BTreeMap<&'static str, u64> {
    family.readings().filter(|(_, count)| *count > 0).collect()
}
