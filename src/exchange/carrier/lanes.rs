//! The lanes carrier: a callout opens a request on an internal listener, where the lane role turns it into the attempt.
//!
//! The role hands each piece of the reply to the exchange, so the callout's own reply stays empty.

use super::action::{Action, LaneId};
use super::contract::{Abilities, Cancel, CarrierSpec, EXCHANGE_HEADER, ProviderRequest, request_line};
use crate::exchange::request::ClientRequest;
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Outbound, pair};

const CLUSTER: &str = "fusebox_lanes";

pub(crate) const SPEC: CarrierSpec = CarrierSpec {
    abilities: Abilities {
        streams_live: true,
        cancel: Cancel::AtWill,
        survives_reset: true,
        is_client_response: false,
    },
    send,
};

fn send(lane: LaneId, request: ProviderRequest, client: &ClientRequest, actions: &mut Vec<Action>) {
    request.route(Some(lane), None, client, actions);
}

/// The callout has one byte of body, because a filter can replace a body but cannot add one. It has no timeout.
pub(crate) fn open(client: &ClientRequest, trace_context: &Headers) -> Action {
    let mut headers = request_line("http", CLUSTER.as_bytes(), "/");
    headers.push(pair(EXCHANGE_HEADER, client.id.to_string()));
    headers.extend_from_slice(trace_context);
    Action::OpenLane(Callout {
        cluster: CLUSTER.to_owned(),
        request: Outbound { headers, body: b"-".to_vec() },
        timeout: 0,
    })
}
