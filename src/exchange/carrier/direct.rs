//! The direct carrier: the client's own request goes through the router to the provider. It is the cheapest.

use super::action::Action;
use super::contract::{Abilities, Cancel, CarrierSpec, ProviderRequest};
use crate::exchange::request::ClientRequest;
use crate::syntax::message::pair;

/// On a shared listener a provider's host and path travel under this prefix, so that the user's virtual host still matches.
pub(crate) const SHARED_ROUTE_PREFIX: &str = "/.fusebox/";

pub(crate) const SPEC: CarrierSpec = CarrierSpec {
    abilities: Abilities {
        streams_live: true,
        cancel: Cancel::ByTimer,
        survives_reset: false,
        is_client_response: true,
    },
    send,
};

fn send(_: u32, mut request: ProviderRequest, client: &ClientRequest, actions: &mut Vec<Action>) {
    let topology = client.gateway.topology();
    // The whole request's timer would outlive the local reply that `hold` makes, and fire during the failover.
    let timer = match client.body.is_stream() || topology.has_pipe {
        true => "x-envoy-upstream-rq-per-try-timeout-ms",
        false => "x-envoy-upstream-rq-timeout-ms",
    };
    request.headers.push(pair(timer, request.timeout.to_string()));
    if topology.shares_listener {
        request.path = format!("{SHARED_ROUTE_PREFIX}{}{}", request.provider.endpoint.authority, request.path);
        request.headers.push(pair("x-envoy-max-retries", "0"));
    }
    request.route(None, topology.shares_listener.then_some(&client.head.authority), client, actions);
}
