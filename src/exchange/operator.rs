//! The operator endpoints.

use serde_json::json;

use super::action::{Reply, Turn};
use super::door::Head;
use super::gateway::Gateway;
use crate::policy::breaker::Circuit;

/// `None` for a path that is not one of them.
pub fn serve(gateway: &Gateway, head: &Head, turn: &mut Turn) -> Option<Reply> {
    (head.path == "/v1/health").then(|| health(gateway, head, turn))
}

fn health(gateway: &Gateway, head: &Head, turn: &Turn) -> Reply {
    let circuits = gateway.targets.values().map(|target| target.state.breaker().circuit(turn.now.ms));
    let worst = circuits.max().unwrap_or(Circuit::Closed);
    let mut routed = gateway.config.routes.values().flat_map(|route| &route.stops);
    let serves = routed
        .any(|stop| gateway.targets.get(&stop.target.name).is_some_and(|target| target.state.is_usable(turn.now)));
    let status = match (serves, worst) {
        (false, _) => "down",
        (true, Circuit::Closed) => "healthy",
        (true, _) => "degraded",
    };
    let strict = head.query.is_some_and(|query| query.split('&').any(|part| part == "strict=1"));
    let body = json!({"status": status, "circuit_state": worst.label()});
    Reply::json(if strict && !serves { 503 } else { 200 }, body.to_string().into_bytes())
}
