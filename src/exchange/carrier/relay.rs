//! The relay carrier: the client's request goes to an internal listener, and each retry by the router opens a lane there.
//!
//! It serves the Envoy configurations that have no pipe, which release 0.1 rendered.

use super::action::{Action, LaneId};
use super::contract::{Abilities, Cancel, CarrierSpec, ProviderRequest, request_line};
use crate::exchange::request::ClientRequest;
use crate::gateway::{Outbound, pair};

/// Tells a role on an internal listener whose request it has. It also selects the relay's route.
pub const EXCHANGE_HEADER: &str = "x-fusebox-exchange";
/// The mark. The outer router retries every response of the relay that lacks it.
pub const COMMITTED_HEADER: &str = "x-fusebox-committed";

/// Lanes beyond one for each attempt, since Envoy's hedge timer opens lanes whether an attempt wants one or not.
const SPARE_LANES: u64 = 12;

pub const SPEC: CarrierSpec = CarrierSpec {
    abilities: Abilities {
        streams_live: true,
        cancel: Cancel::AtWill,
        survives_reset: true,
        is_client_response: false,
        passes_edge: true,
    },
    send,
};

fn send(lane: LaneId, request: ProviderRequest, client: &ClientRequest, actions: &mut Vec<Action>) {
    request.route(Some(lane), None, client, actions);
}

/// The body stays in the exchange, where the attempt role finds it, so the router buffers one byte for its retries.
pub fn open(client: &ClientRequest, request_id: &str, attempts_left: u64) -> Action {
    let mut headers = request_line("http", &client.head.authority, "/");
    headers.extend([
        pair("x-forwarded-proto", client.head.proto.clone()),
        pair("x-request-id", request_id),
        pair("content-length", "1"),
        pair(EXCHANGE_HEADER, client.id.to_string()),
        pair("x-envoy-max-retries", (attempts_left + SPARE_LANES).to_string()),
    ]);
    if let Some(after) = client.route.config.hedge_after.filter(|_| attempts_left > 0) {
        headers.push(pair("x-envoy-hedge-on-per-try-timeout", "true"));
        headers.push(pair("x-envoy-upstream-rq-per-try-timeout-ms", after.to_string()));
    }
    Action::Route(Outbound { headers, body: b"-".to_vec() })
}
