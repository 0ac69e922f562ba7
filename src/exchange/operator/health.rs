//! `GET /v1/health`. It needs no key, so it names nothing.

use serde::Serialize;

use crate::exchange::{Gateway, Turn};
use crate::policy::breaker::Circuit;

const DOWN: &str = "down";

#[derive(Serialize)]
pub struct Health {
    status: &'static str,
    pub circuit_state: &'static str,
}

impl Health {
    pub fn of(gateway: &Gateway, turn: &Turn) -> Self {
        let circuits = gateway.targets.values().map(|target| target.state.breaker().circuit(turn.now.ms));
        let worst = circuits.max().unwrap_or(Circuit::Closed);
        let mut routed = gateway.config.routes.values().flat_map(|route| &route.stops);
        let serves = routed
            .any(|stop| gateway.targets.get(&stop.target.name).is_some_and(|target| target.state.is_usable(turn.now)));
        let status = match (serves, worst) {
            (false, _) => DOWN,
            (true, Circuit::Closed) => "healthy",
            (true, _) => "degraded",
        };
        Self { status, circuit_state: worst.label() }
    }

    pub fn is_down(&self) -> bool {
        self.status == DOWN
    }
}
