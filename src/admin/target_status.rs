//! The status report's targets, and the models that they pass through.

use std::collections::BTreeMap;

use serde::Serialize;

use super::metrics::TargetMetrics;
use crate::billing::Denial;
use crate::breaker::{Force, LastError, Maintenance};
use crate::clock::{Now, utc_text};
use crate::collect::InsertEach;
use crate::config::{Api, Millis};
use crate::fit::lessons::Lesson;
use crate::health::{Level, TargetHealth};
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::Reason;
use crate::store::Family;

#[derive(Serialize)]
pub(super) struct TargetStatus<'g> {
    name: &'g str,
    provider: &'g str,
    model: &'g str,
    #[serde(flatten)]
    metrics: TargetMetrics,
    #[serde(flatten)]
    breaker: BreakerStatus<'g>,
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
    /// Where it passes the model through, those that have a breaker of their own. `*` stands for the rest.
    models: Vec<ModelStatus<'g>>,
}

#[derive(Serialize)]
struct ModelStatus<'g> {
    name: &'g str,
    circuit_state: &'static str,
    #[serde(flatten)]
    breaker: BreakerStatus<'g>,
}

/// What a target and a model have in common.
#[derive(Serialize)]
struct BreakerStatus<'g> {
    health: Level,
    state: &'static str,
    /// When its present problem began, where that is known.
    since: Option<String>,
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
    /// Since a call or a check last had output from it, or failed.
    last_heard_ms_ago: Option<Millis>,
    maintenance: Option<MaintenanceReport<'g>>,
}

#[derive(Serialize)]
pub(super) struct MaintenanceReport<'g> {
    reason: &'g str,
    since: String,
    until: Option<String>,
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
    pub(super) fn of(health: &'g TargetHealth, is_admin: bool, now: Now) -> Self {
        let target = &health.handle;
        let config = &target.config;
        let stats = &target.state.stats;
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
        let model = |model: &'g TargetHealth| ModelStatus {
            name: model.handle.model().unwrap_or_default(),
            circuit_state: model.circuit.label(),
            breaker: BreakerStatus::of(model, is_admin, now),
        };
        Self {
            name: &config.name,
            provider: &config.provider.name,
            model: &config.model,
            metrics: TargetMetrics::of(target, now),
            breaker: BreakerStatus::of(health, is_admin, now),
            models: health.models.iter().map(model).collect(),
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

impl<'g> BreakerStatus<'g> {
    fn of(health: &'g TargetHealth, is_admin: bool, now: Now) -> Self {
        let breaker = &health.breaker;
        let unavailable = health.unavailable;
        let (answered, failed) = health.calls.recent(now.ms);
        let cooldown = breaker.active_cooldown(now.ms).map(|cooldown| cooldown.reason);
        Self {
            health: health.level,
            state: health.condition.label(),
            since: health
                .since
                .filter(|_| health.level >= Level::Degraded)
                .map(|since| utc_text(now.unix_ms.saturating_sub(now.ms.saturating_sub(since)))),
            last_error: health.calls.last_error.as_ref().map(|error| ErrorReport::of(error, is_admin)),
            last_minute: CallCounts { answered, failed },
            usable: unavailable.is_none(),
            forced: breaker.forced().map(force_label),
            resting: cooldown.or(health.cooldown()).map(Reason::label),
            next_probe_ms: unavailable
                .and_then(|unavailable| unavailable.until)
                .map(|until| until.saturating_sub(now.ms)),
            tripped_for_ms: breaker.tripped_at().map(|at| now.ms.saturating_sub(at)),
            last_heard_ms_ago: health.last_heard().map(|at| now.ms.saturating_sub(at)),
            maintenance: health.maintenance.as_ref().map(MaintenanceReport::of),
        }
    }
}

impl<'g> MaintenanceReport<'g> {
    pub(super) fn of(maintenance: &'g Maintenance) -> Self {
        Self { reason: &maintenance.reason, since: utc_text(maintenance.since), until: maintenance.until.map(utc_text) }
    }
}

pub(super) fn force_label(force: Force) -> &'static str {
    if force == Force::Open { "open" } else { "closed" }
}

pub(super) fn seen(family: &Family) -> BTreeMap<&'static str, u64> {
    family.readings().filter(|(_, count)| *count > 0).insert_each()
}
