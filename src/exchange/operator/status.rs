//! `GET /fusebox/status`: everything that the status page and `fusebox status` show, in one read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::costs::Costs;
use super::health::Health;
use super::metrics::{TargetMetrics, Totals};
use crate::config::Millis;
use crate::exchange::{Gateway, Turn};
use crate::policy::breaker::{Access, Force};
use crate::policy::incident::Incident;
use crate::policy::utc_text;
use crate::state::fleet::Link;
use crate::state::{Family, History, Moment, TargetHandle};

#[derive(Serialize)]
pub struct Status<'g> {
    time: String,
    /// Tells one process's counters from another's.
    started: Option<String>,
    version: &'static str,
    #[serde(flatten)]
    health: Health,
    #[serde(flatten)]
    totals: Totals,
    /// Why the last sync failed. It may name the server, so health leaves it out.
    fleet_error: Option<String>,
    can_force: bool,
    waiting: usize,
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
    /// What it rests for.
    resting: Option<&'static str>,
    /// Until it may be called again; absent if it may now, or is forced open.
    next_probe_ms: Option<Millis>,
    tripped_for_ms: Option<Millis>,
    in_flight: u64,
    max_concurrency: Option<u64>,
    attempts: BTreeMap<&'static str, u64>,
    failovers: BTreeMap<&'static str, u64>,
    /// Summed over its answers, so that two readings give the mean between them.
    answer_ms: u64,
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

impl<'g> Status<'g> {
    pub fn of(gateway: &'g Gateway, turn: &Turn) -> Self {
        let history = History::read(&turn.worker.shared);
        let routes = gateway.routes.iter().map(|(name, route)| RouteStatus {
            name,
            targets: route.config.stops.iter().map(|stop| stop.target.name.as_str()).collect(),
            requests: seen(&route.stats.requests),
        });
        let change = |Moment { unix_ms, target, change }| ChangeStatus {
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
            time: utc_text(turn.now.unix_ms),
            started: history.started.map(|(_, unix_ms)| utc_text(unix_ms)),
            version: env!("CARGO_PKG_VERSION"),
            health: Health::of(gateway, turn),
            totals: Totals::of(&history, turn),
            fleet_error: gateway.config.fleet.as_ref().and_then(|_| Link::read(&turn.worker.shared).error),
            can_force: gateway.config.admin_key_env.is_some(),
            waiting: turn.worker.queue.line().tickets(turn.now.ms).count(),
            targets: gateway.targets.values().map(|target| TargetStatus::of(target, turn)).collect(),
            routes: routes.collect(),
            costs: Costs::of(gateway, turn),
            incidents: turn.worker.incidents.read().open.into_iter().map(incident).collect(),
            changes: history.changes.into_iter().map(change).collect(),
        }
    }
}

impl<'g> TargetStatus<'g> {
    fn of(target: &'g TargetHandle, turn: &Turn) -> Self {
        let (config, stats, breaker, now) = (&target.config, &target.state.stats, target.state.breaker(), turn.now);
        let bar = if let Access::Barred(bar) = breaker.access(now.ms) { Some(bar) } else { None };
        Self {
            name: &config.name,
            provider: &config.provider.name,
            model: &config.model,
            metrics: TargetMetrics::of(target, turn),
            usable: bar.is_none(),
            forced: breaker.forced().map(force_label),
            resting: breaker.resting(now.ms).map(|rest| rest.reason.label()),
            next_probe_ms: bar.and_then(|bar| bar.until).map(|until| until.saturating_sub(now.ms)),
            tripped_for_ms: breaker.tripped_at().map(|at| now.ms.saturating_sub(at)),
            in_flight: target.state.in_flight(now),
            max_concurrency: target.state.cap(),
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
