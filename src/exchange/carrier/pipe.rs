//! The client's request to the pipe listener, on whose connection the exchange can then write the response at will.

use super::action::Action;
use super::contract::{CLUSTER_HEADER, EXCHANGE_HEADER, request_line};
use super::direct::SHARED_ROUTE_PREFIX;
use crate::exchange::request::ClientRequest;
use crate::syntax::message::{Outbound, pair};

const CLUSTER: &str = "fusebox_pipe";
/// The whole body. A filter cannot take a request's body away, only replace it.
pub(crate) const PIPE_REQUEST_BODY: &[u8] = b"-";

/// It takes the route that direct attempts take, so a shared listener needs no other.
pub(crate) fn open(client: &ClientRequest) -> Action {
    let mut headers = request_line("http", &client.head.authority, format!("{SHARED_ROUTE_PREFIX}{CLUSTER}/"));
    headers.extend([
        pair("x-forwarded-proto", client.head.proto.clone()),
        pair(CLUSTER_HEADER, CLUSTER),
        pair("content-length", PIPE_REQUEST_BODY.len().to_string()),
        pair(EXCHANGE_HEADER, client.id.to_string()),
    ]);
    Action::Route(Outbound { headers, body: PIPE_REQUEST_BODY.to_vec() })
}
