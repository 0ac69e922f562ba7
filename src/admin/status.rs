//! `GET /fusebox/status`: everything that the status page and `fusebox status` show, in one read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::costs::Costs;
use super::findings::Findings;
use super::health::HealthReport;
use super::incidents::IncidentReport;
use super::metrics::{RequestTotals, TargetMetrics};
use crate::billing::Denial;
use crate::breaker::{BreakerEvent, BreakerHistory, Force, LastError};
use crate::clock::{Now, utc_text};
use crate::config::{Api, Millis};
use crate::fit::lessons::Lesson;
use crate::fleet::Link;
use crate::gateway::{Gateway, Worker};
use crate::health::{ApiHealth, Assessment, Incident, Incidents, Level, TargetHealth, Timeline};
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::Reason;
use crate::routing::RequestCounts;
use crate::store::{Family, tag};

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
    changes: Vec<ChangeStatus>,
}

#[derive(Serialize)]
struct TargetStatus<'g> {
    name: &'g str,
    provider: &'g str,
    model: &'g str,
    #[serde(flatten)]
    metrics: TargetMetrics,
    health: Level,
    state: &'static str,
    last_error: Option<ErrorReport<'g>>,
    last_minute: CallCounts,
    /// Whether it would be called now, if only as a probe.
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
    /// What its models have refused and then accepted, the oldest first.
    lessons: Vec<LessonReport>,
}

#[derive(Serialize)]
struct LessonReport {
    model: String,
    api: Api,
    mend: String,
    /// `all` requests, or those `alike` the one that was refused.
    applies_to: &'static str,
    expires_in_ms: Millis,
}

#[derive(Serialize)]
struct CallCounts {
    answered: u64,
    failed: u64,
}

#[derive(Serialize)]
struct ErrorReport<'g> {
    time: String,
    reason: &'static str,
    status: Option<u16>,
    code: Option<&'g str>,
    message: Option<&'g str>,
    request_id: Option<&'g str>,
    gateway_request_id: Option<&'g str>,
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
            findings: Findings::of(assessment, is_admin),
            last_minute: apis().map(|api| api.recent).fold(RequestCounts::default(), RequestCounts::plus),
            since_start: apis().map(|api| api.total).fold(RequestCounts::default(), RequestCounts::plus),
            awaiting_output: apis().map(|api| api.waiting).sum(),
            incident_history: Timeline::read(&worker.shared)
                .entries
                .into_iter()
                .map(|it| IncidentReport::of(it, is_admin, now))
                .collect(),
            totals: RequestTotals::of(&history, worker, now),
            fleet_error: gateway.config.fleet.as_ref().and_then(|_| Link::read(&worker.shared).error),
            can_force: is_admin,
            waiting: gateway.routes.keys().map(|route| worker.queue.len_of(tag(route), now)).sum(),
            targets: assessment.targets.values().map(|target| TargetStatus::of(target, is_admin, now)).collect(),
            routes: routes.collect(),
            costs: Costs::of(gateway, worker, now),
            incidents: Incidents::read(&worker.shared).open.into_iter().map(incident).collect(),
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
            answered_by: health.answered_by.iter().copied().collect(),
            last_minute: health.recent,
            awaiting_output: health.waiting,
        }
    }
}

impl<'g> ErrorReport<'g> {
    fn of(error: &'g LastError, is_admin: bool) -> Self {
        Self {
            time: utc_text(error.unix_ms),
            reason: error.reason.label(),
            status: error.status,
            code: error.code.as_deref(),
            message: error.message.as_deref().filter(|_| is_admin),
            request_id: error.request_id.as_deref(),
            gateway_request_id: error.gateway_request_id.as_deref(),
        }
    }
}

impl<'g> TargetStatus<'g> {
    fn of(health: &'g TargetHealth, is_admin: bool, now: Now) -> Self {
        let target = health.handle;
        let breaker = &health.breaker;
        let unavailable = health.unavailable;
        let config = &target.config;
        let stats = &target.state.stats;
        let (answered, failed) = health.calls.recent(now.ms);
        let key = |(position, status): (usize, &KeyStatus)| KeyReport {
            position,
            state: status.label(),
            next_try_ms: status.cooldown.map(|(_, until)| until.saturating_sub(now.ms)),
            problem: status.problem.clone(),
        };
        let lesson = |lesson: Lesson| LessonReport {
            mend: lesson.mend.to_string(),
            applies_to: if lesson.scope.is_some() { "alike" } else { "all" },
            expires_in_ms: lesson.expires_at.saturating_sub(now.ms),
            api: lesson.api,
            model: lesson.model,
        };
        let cooldown = breaker.active_cooldown(now.ms).map(|cooldown| cooldown.reason);
        Self {
            name: &config.name,
            provider: &config.provider.name,
            model: &config.model,
            metrics: TargetMetrics::of(target, now),
            health: health.level,
            state: health.condition.label(),
            last_error: health.calls.last_error.as_ref().map(|error| ErrorReport::of(error, is_admin)),
            last_minute: CallCounts { answered, failed },
            usable: unavailable.is_none(),
            forced: breaker.forced().map(force_label),
            resting: cooldown.or(health.cooldown()).map(Reason::label),
            next_probe_ms: unavailable
                .and_then(|unavailable| unavailable.until)
                .map(|until| until.saturating_sub(now.ms)),
            tripped_for_ms: breaker.tripped_at().map(|at| now.ms.saturating_sub(at)),
            in_flight: target.state.slots.in_flight(now),
            max_concurrency: target.state.slots.cap(),
            limit_reached: health.limit.map(Denial::setting),
            keys: health.keys.iter().enumerate().map(key).collect(),
            attempts: seen(&stats.attempts),
            failovers: seen(&stats.failovers),
            answer_ms: stats.answer_ms.read(),
            lessons: target.state.lessons.read(now.ms).into_iter().map(lesson).collect(),
        }
    }
}

pub(crate) fn force_label(force: Force) -> &'static str {
    if force == Force::Open { "open" } else { "closed" }
}

fn seen(family: &Family) -> BTreeMap<&'static str, u64> {
    family.readings().filter(|(_, count)| *count > 0).collect()
}
