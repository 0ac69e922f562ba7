//! `GET /v1/health`. It needs no key, so it names nothing.

use serde::Serialize;

use crate::breaker::Circuit;
use crate::clock::Now;
use crate::fleet::Link;
use crate::gateway::{Gateway, Worker};
use crate::health::{Assessment, Level, TargetHealth};

#[derive(Serialize)]
pub(crate) struct HealthReport {
    status: Level,
    circuit_state: &'static str,
    /// Since a call to any target last had output or failed, which is how old `status` may be.
    last_heard_ms_ago: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<FleetHealth>,
}

#[derive(Serialize)]
struct FleetHealth {
    state: &'static str,
    /// As last heard.
    instances: u64,
    last_sync_ms_ago: Option<u64>,
}

impl HealthReport {
    pub(crate) fn of(assessment: &Assessment, gateway: &Gateway, worker: &Worker, now: Now) -> Self {
        let fleet = gateway.config.fleet.as_ref().map(|fleet| {
            let link = Link::read(&worker.shared);
            FleetHealth {
                state: link.state(fleet, now).label(),
                instances: link.membership.instances,
                last_sync_ms_ago: link.synced_at.map(|at| now.ms.saturating_sub(at)),
            }
        });
        let circuits = assessment.targets.values().map(|target| target.circuit);
        let last_heard = assessment.targets.values().filter_map(TargetHealth::last_heard).max();
        let last_heard_ms_ago = last_heard.map(|at| now.ms.saturating_sub(at));
        Self { status: assessment.level, circuit_state: worst_circuit(circuits), last_heard_ms_ago, fleet }
    }
}

pub(crate) fn worst_circuit(circuits: impl Iterator<Item = Circuit>) -> &'static str {
    circuits.max().unwrap_or(Circuit::Closed).label()
}
