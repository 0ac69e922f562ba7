//! `GET /v1/metrics`, read back from the process's counters.

use std::collections::BTreeMap;

use serde::Serialize;

use super::health::worst_circuit;
use super::money::{Dollars, ratio};
use crate::breaker::{BreakerHistory, TargetHandle};
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::gateway::{Gateway, Worker};
use crate::provider::reason::Reason;

#[derive(Serialize)]
pub(crate) struct Metrics<'g> {
    #[serde(flatten)]
    totals: RequestTotals,
    total_cost_usd: Dollars,
    circuit_state: &'static str,
    by_model: BTreeMap<&'g str, TargetMetrics>,
}

/// Of clients' requests.
#[derive(Serialize)]
pub(crate) struct RequestTotals {
    uptime_seconds: u64,
    total_requests: u64,
    total_errors: u64,
    error_rate: f64,
}

/// Of calls to one target.
#[derive(Serialize)]
pub(crate) struct TargetMetrics {
    requests: u64,
    errors: u64,
    avg_latency_ms: f64,
    total_cost_usd: Option<Dollars>,
    cost_per_request_usd: Option<Dollars>,
    circuit_state: &'static str,
}

impl<'g> Metrics<'g> {
    pub(crate) fn of(gateway: &'g Gateway, worker: &Worker, now: Now) -> Self {
        let targets = gateway.targets.iter().map(|(name, target)| (name.as_str(), TargetMetrics::of(target, now)));
        Self {
            totals: RequestTotals::of(&BreakerHistory::read(&worker.shared), worker, now),
            total_cost_usd: Dollars::of(worker.summary.cost.read()),
            circuit_state: worst_circuit(gateway.targets.values().map(|target| target.circuit(now.ms))),
            by_model: targets.insert_each(),
        }
    }
}

impl RequestTotals {
    pub(crate) fn of(history: &BreakerHistory, worker: &Worker, now: Now) -> Self {
        // Errors first: a request that ends between the two reads must not push the rate past 100.
        let errors = worker.summary.errors.read();
        let requests = worker.summary.requests.read();
        Self {
            uptime_seconds: history.started.map_or(0, |(ms, _)| now.ms.saturating_sub(ms) / 1000),
            total_requests: requests,
            total_errors: errors,
            error_rate: ratio(errors as f64 * 100.0, requests),
        }
    }
}

impl TargetMetrics {
    pub(crate) fn of(target: &TargetHandle, now: Now) -> Self {
        let stats = &target.state.stats;
        let attempts: BTreeMap<_, _> = stats.attempts.readings().insert_each();
        let count = |outcome| attempts.get(outcome).copied().unwrap_or(0);
        let faults = Reason::OF_CALLS.into_iter().filter(|reason| reason.is_outage());
        let requests = attempts.values().sum();
        let cost = Some(target.state.costs.cost.read()).filter(|cost| *cost > 0 || target.config.has_prices());
        Self {
            requests,
            errors: faults.map(|reason| count(reason.label())).sum(),
            avg_latency_ms: ratio(stats.answer_ms.read() as f64, count("ok")),
            total_cost_usd: cost.map(Dollars::of),
            cost_per_request_usd: cost.map(|cost| Dollars::of(cost / requests.max(1))),
            circuit_state: target.circuit(now.ms).label(),
        }
    }
}
