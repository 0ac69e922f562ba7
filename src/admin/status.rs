//! `GET /fusebox/status`: everything that the status page and `fusebox status` show, in one read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::costs::Costs;
use super::findings::Findings;
use super::health::HealthReport;
use super::incidents::IncidentReport;
use super::metrics::RequestTotals;
use super::target_status::{TargetStatus, seen};
use crate::breaker::{BreakerEvent, BreakerHistory};
use crate::clock::{Now, utc_text};
use crate::collect::InsertEach;
use crate::config::Api;
use crate::fleet::Link;
use crate::gateway::{Gateway, Worker};
use crate::health::{ApiHealth, Assessment, Incident, Incidents, Level, all_incidents};
use crate::routing::RequestCounts;
use crate::store::tag;

#[derive(Serialize)]
pub(crate) struct StatusReport<'g> {
    time: String,
    /// Tells one process's counters from another's.
    started: Option<String>,
    version: &'static str,
    #[serde(flatten)]
    health: HealthReport,
    #[serde(flatten)]
    findings: Findings<'g>,
    #[serde(flatten)]
    totals: RequestTotals,
    /// What became of the requests in the last minute, and since the start.
    last_minute: RequestCounts,
    since_start: RequestCounts,
    /// The requests that have had no output yet. `waiting` counts those of them that are queued.
    awaiting_output: u64,
    /// Why the last sync failed. It may name the server, so health leaves it out.
    fleet_error: Option<String>,
    can_force: bool,
    waiting: u64,
    targets: Vec<TargetStatus<'g>>,
    routes: Vec<RouteStatus<'g>>,
    costs: Costs<'g>,
    /// The alerts that are firing.
    incidents: Vec<IncidentStatus>,
    /// Newest first.
    incident_history: Vec<IncidentReport>,
    /// Until it is, the incidents and the minutes lack those of earlier runs and of other gateways.
    is_history_loaded: bool,
    changes: Vec<ChangeStatus>,
}

#[derive(Serialize)]
struct RouteStatus<'g> {
    name: &'g str,
    targets: Vec<&'g str>,
    requests: BTreeMap<&'static str, u64>,
    health: Level,
    apis: Vec<ApiStatus<'g>>,
}

#[derive(Serialize)]
struct ApiStatus<'g> {
    /// `None` for a route that has had no request.
    api: Option<Api>,
    health: Level,
    /// The targets that serve the API and are not down.
    usable: &'g [&'g str],
    answered_by: BTreeMap<&'g str, u64>,
    last_minute: RequestCounts,
    awaiting_output: u64,
}

#[derive(Serialize)]
struct IncidentStatus {
    key: String,
    severity: &'static str,
    since: String,
    age_ms: u64,
    summary: String,
}

#[derive(Serialize)]
struct ChangeStatus {
    time: String,
    target: String,
    change: String,
}

impl<'g> StatusReport<'g> {
    pub(crate) fn of(assessment: &'g Assessment, gateway: &'g Gateway, worker: &Worker, now: Now) -> Self {
        // Without an admin key anyone may read the report, and a provider's words can quote another user's prompt.
        let is_admin = gateway.config.admin_key_env.is_some();
        let apis = || assessment.all_routes().flat_map(|route| &route.apis);
        let alerts = Incidents::read(&worker.shared).open;
        let history = BreakerHistory::read(&worker.shared);
        let routes = gateway.routes.values().zip(&assessment.routes).map(|(route, health)| RouteStatus {
            name: health.name,
            health: health.level,
            apis: health.apis.iter().map(ApiStatus::of).collect(),
            targets: route.config.targets.iter().map(|stop| stop.target.name.as_str()).collect(),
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
            age_ms: now.unix_ms.saturating_sub(incident.since_unix_ms),
            summary: incident.summary,
        };
        Self {
            time: utc_text(now.unix_ms),
            started: history.started.map(|(_, unix_ms)| utc_text(unix_ms)),
            version: env!("CARGO_PKG_VERSION"),
            health: HealthReport::of(assessment, gateway, worker, now),
            findings: Findings::of(assessment, &alerts, is_admin),
            last_minute: apis().map(|api| api.recent).fold(RequestCounts::default(), RequestCounts::plus),
            since_start: apis().map(|api| api.total).fold(RequestCounts::default(), RequestCounts::plus),
            awaiting_output: apis().map(|api| api.waiting).sum(),
            incident_history: all_incidents(gateway, worker, now)
                .into_iter()
                .map(|it| IncidentReport::of(it, is_admin, now))
                .collect(),
            is_history_loaded: worker.history.is_loaded(),
            totals: RequestTotals::of(&history, worker, now),
            fleet_error: gateway.config.fleet.as_ref().and_then(|_| Link::read(&worker.shared).error),
            can_force: is_admin,
            waiting: gateway.routes.keys().map(|route| worker.queue.len_of(tag(route), now)).sum(),
            targets: assessment.targets.values().map(|target| TargetStatus::of(target, is_admin, now)).collect(),
            routes: routes.collect(),
            costs: Costs::of(gateway, worker, now),
            incidents: alerts.into_iter().map(incident).collect(),
            changes: history.changes.into_iter().map(change).collect(),
        }
    }
}

impl<'g> ApiStatus<'g> {
    fn of(health: &'g ApiHealth) -> Self {
        Self {
            api: health.api,
            health: health.level,
            usable: &health.usable,
            answered_by: health.answered_by.iter().copied().insert_each(),
            last_minute: health.recent,
            awaiting_output: health.waiting,
        }
    }
}
