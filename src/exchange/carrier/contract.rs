//! What every carrier states about itself, and what it is given to send.

use super::action::{Action, LaneId};
use crate::api::request::Request;
use crate::config::{Millis, Provider};
use crate::exchange::request::ClientRequest;
use crate::syntax::draft::Draft;
use crate::syntax::http::Headers;
use crate::syntax::message::{Outbound, pair, replace_headers};

/// Names the Envoy cluster, for a `cluster_header` route.
pub(crate) const CLUSTER_HEADER: &str = "x-fusebox-cluster";
/// Tells a role on an internal listener whose request it has.
pub(crate) const EXCHANGE_HEADER: &str = "x-fusebox-exchange";

/// Envoy's timers count from the start of its event loop's round, so they can fire this much before the filter's.
pub(crate) const TIMER_SLACK: Millis = 50;

/// Code outside this folder asks these, and never which carrier it has.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// The reply can be read as it arrives.
    pub streams_live: bool,
    pub cancel: Cancel,
    /// A stream that is reset or cut reaches the exchange as a clean end, and the client's response lives on.
    pub survives_reset: bool,
    /// The reply arrives as the client's own response. A whole one can be released with no copy, and the edge edits a
    /// stream on its way. On other carriers the exchange writes the response.
    pub is_client_response: bool,
}

/// How an attempt can be stopped before its provider has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cancel {
    AtWill,
    /// By a timer that is set when it is sent, or by the end of the client's request.
    ByTimer,
    Never,
}

/// One attempt's request: encoded, addressed and authorized.
pub(crate) struct ProviderRequest<'p> {
    pub provider: &'p Provider,
    pub path: String,
    /// Without the pseudo-headers.
    pub headers: Headers,
    pub body: Draft,
    /// How long the attempt may go without output.
    pub timeout: Millis,
}

/// A carrier's abilities, and the function that turns its id and a request into the actions that send it.
pub(crate) struct CarrierSpec {
    pub abilities: Abilities,
    pub send: fn(u32, ProviderRequest, &ClientRequest, &mut Vec<Action>),
}

impl ProviderRequest<'_> {
    /// As the provider will see it, unless `authority` is given.
    pub(crate) fn into_outbound(self, authority: Option<&[u8]>, source: &Request) -> Outbound {
        let endpoint = &self.provider.endpoint;
        let mut headers =
            request_line(endpoint.scheme(), authority.unwrap_or(endpoint.authority.as_bytes()), self.path);
        headers.extend(self.headers);
        Outbound { headers, body: self.body.into_bytes(source.text()) }
    }

    /// Sends it to a `cluster_header` route, on a lane or as the client's own request.
    pub(crate) fn route(
        mut self,
        lane: Option<LaneId>,
        authority: Option<&[u8]>,
        client: &ClientRequest,
        actions: &mut Vec<Action>,
    ) {
        let routing = [
            pair("x-forwarded-proto", client.head.proto.clone()),
            pair(CLUSTER_HEADER, self.provider.cluster.clone()),
            pair("content-length", self.body.size().to_string()),
        ];
        let added = self.body.has_gaps().then(|| Action::AddBody(lane, std::mem::take(&mut self.body)));
        let mut request = self.into_outbound(authority, &client.body);
        request.headers.extend(routing);
        actions.push(match lane {
            Some(lane) => Action::SendOnLane(lane, request),
            None => Action::Route(request),
        });
        actions.extend(added);
    }
}

/// A callout's request without a body.
pub(crate) fn get(provider: &Provider, path: String, headers: Headers) -> Outbound {
    let mut all = request_line(provider.endpoint.scheme(), provider.endpoint.authority.as_bytes(), path);
    replace_headers(&mut all, vec![pair(":method", "GET")]);
    all.extend(headers);
    Outbound { headers: all, body: Vec::new() }
}

pub(crate) fn request_line(scheme: &str, authority: &[u8], path: impl Into<Vec<u8>>) -> Headers {
    let mut headers = Vec::with_capacity(20);
    headers.extend([
        pair(":method", "POST"),
        pair(":scheme", scheme),
        pair(":authority", authority),
        pair(":path", path),
    ]);
    headers
}
