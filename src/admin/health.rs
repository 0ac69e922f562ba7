//! `GET /v1/health`. It needs no key, so it names nothing.

use serde::Serialize;

use crate::gateway::Gateway;
use crate::policy::Now;
use crate::policy::breaker::Circuit;
use crate::state::Worker;
use crate::state::fleet::{Link, LinkState};

const DOWN: &str = "down";

#[derive(Serialize)]
pub struct HealthReport {
    status: &'static str,
    pub circuit_state: &'static str,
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
    pub fn of(gateway: &Gateway, worker: &Worker, now: Now) -> Self {
        let circuits = gateway.targets.values().map(|target| target.state.breaker().circuit(now.ms));
        let worst = circuits.max().unwrap_or(Circuit::Closed);
        let mut routed = gateway.config.routes.values().flat_map(|route| &route.stops);
        let serves = routed
            .any(|stop| gateway.targets.get(&stop.target.name).is_some_and(|target| target.bar(now.ms).is_none()));
        let link = gateway.config.fleet.as_ref().map(|fleet| {
            let link = Link::read(&worker.shared);
            (link.state(fleet, now), link)
        });
        let is_cut_off = matches!(link, Some((LinkState::Disconnected, _)));
        let fleet = link.map(|(state, link)| FleetHealth {
            state: state.label(),
            instances: link.seat.instances,
            last_sync_ms_ago: link.synced_at.map(|at| now.ms.saturating_sub(at)),
        });
        let status = match (serves, worst) {
            (false, _) => DOWN,
            (true, Circuit::Closed) if !is_cut_off => "healthy",
            (true, _) => "degraded",
        };
        Self { status, circuit_state: worst.label(), fleet }
    }

    pub fn is_down(&self) -> bool {
        self.status == DOWN
    }
}
