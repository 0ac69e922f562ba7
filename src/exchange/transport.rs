//! Picks each call's carrier and addresses its request.
//!
//! Whole replies go direct and then by callout, which is the cheapest way. Streams and hedged requests go through the
//! relay, where any attempt can stream and can be cancelled.

use super::action::{
    Action, CLUSTER_HEADER, Callout, Carrier, DROP_IN_PREFIX, EXCHANGE_HEADER, LaneId, Outbound, Turn, pair,
};
use super::settle::Setback;
use super::stream::Stream;
use super::{Call, Exchange};
use crate::config::Endpoint;
use crate::policy::Reason;
use crate::wire::{self, Headers};

#[derive(Default)]
pub(super) enum Transport {
    /// The client's request has not gone to the router yet.
    #[default]
    Unrouted,
    /// Envoy's hedge timer opens lanes whether a call wants one or not, so some wait here.
    Relay {
        spare: Vec<LaneId>,
    },
    Callouts,
}

impl Exchange {
    /// Sends a new call, or leaves it without a carrier until a lane opens.
    pub(super) fn send(&mut self, call: &mut Call, turn: &mut Turn) {
        match &mut self.transport {
            Transport::Unrouted => {
                let hedged = self.route.config.hedge_after.is_some() && self.plan.calls_left() > 0;
                if !self.gateway.is_dropped_in() && (self.request.is_stream() || hedged) {
                    self.open_relay(hedged, turn);
                } else {
                    self.send_direct(call, turn);
                }
            }
            Transport::Relay { spare } if !spare.is_empty() => {
                let lane = spare.remove(0);
                self.send_on_lane(call, lane, turn);
            }
            Transport::Relay { .. } => {}
            Transport::Callouts => self.send_callout(call, turn),
        }
    }

    pub fn lane_opened(&mut self, lane: LaneId, turn: &mut Turn) {
        let Transport::Relay { spare } = &mut self.transport else { return };
        match super::take(&mut self.calls, |call| call.carrier.is_none()) {
            Some(mut call) => {
                self.send_on_lane(&mut call, lane, turn);
                self.calls.push(call);
            }
            None => spare.push(lane),
        }
    }

    /// A reset of the provider's connection shows only as this.
    pub fn lane_closed(&mut self, lane: LaneId, turn: &mut Turn) {
        if let Transport::Relay { spare } = &mut self.transport {
            spare.retain(|other| *other != lane);
        }
        self.carrier_failed(Carrier::Lane(lane), Reason::Reset, turn);
    }

    /// The outer router gave up on the relay, so whatever is left goes by callout.
    pub(super) fn relay_failed(&mut self, turn: &mut Turn) {
        self.transport = Transport::Callouts;
        for mut call in std::mem::take(&mut self.calls) {
            if call.carrier.is_some() {
                self.fail(call, Setback::of(Reason::Reset), turn);
            } else {
                self.send_callout(&mut call, turn);
                self.calls.push(call);
            }
        }
    }

    /// The body stays here: the attempt role takes it from this exchange, so the router buffers one byte for its retries.
    fn open_relay(&mut self, hedged: bool, turn: &mut Turn) {
        const SPARE_LANES: u64 = 12;
        self.transport = Transport::Relay { spare: Vec::new() };
        let mut headers = request_line("http", self.client.authority.clone(), "/");
        headers.extend([
            pair("x-forwarded-proto", self.client.proto.clone()),
            pair("x-request-id", self.receipt.request_id.clone()),
            pair("content-length", "1"),
            pair(EXCHANGE_HEADER, self.id().to_string()),
            pair("x-envoy-max-retries", (self.plan.calls_left() + SPARE_LANES).to_string()),
        ]);
        if let Some(after) = self.route.config.hedge_after.filter(|_| hedged) {
            headers.push(pair("x-envoy-hedge-on-per-try-timeout", "true"));
            headers.push(pair("x-envoy-upstream-rq-per-try-timeout-ms", after.to_string()));
        }
        turn.actions.push(Action::Route(Outbound { headers, body: b"-".to_vec() }));
    }

    /// Envoy's own timers are the only way to cancel a direct call while the request lives on.
    fn send_direct(&mut self, call: &mut Call, turn: &mut Turn) {
        self.transport = Transport::Callouts;
        call.carrier = Some(Carrier::Direct);
        let mut request = self.routed(call);
        if self.request.is_stream() {
            call.impatient_at = call.impatient_at.filter(|_| self.plan.has_usable_target(turn.now));
        }
        // The whole request's timer would outlive the local reply that `hold` makes, and fire during the failover.
        let timer = match self.request.is_stream() || !self.gateway.is_dropped_in() {
            true => "x-envoy-upstream-rq-per-try-timeout-ms",
            false => "x-envoy-upstream-rq-timeout-ms",
        };
        request.headers.push(pair(timer, call.wake_at().saturating_sub(turn.now.ms).max(1).to_string()));
        if self.gateway.is_dropped_in() {
            request.headers.push(pair("x-envoy-max-retries", "0"));
        }
        turn.actions.push(Action::Route(request));
    }

    fn send_on_lane(&self, call: &mut Call, lane: LaneId, turn: &mut Turn) {
        call.carrier = Some(Carrier::Lane(lane));
        turn.actions.push(Action::SendOnLane(lane, self.routed(call)));
    }

    fn send_callout(&mut self, call: &mut Call, turn: &mut Turn) {
        let id = turn.worker.rng.u32(..);
        call.carrier = Some(Carrier::Callout(id));
        // A callout shows nothing until it is complete.
        call.impatient_at = None;
        let request =
            self.outbound(call, |endpoint, path| request_line(endpoint.scheme(), endpoint.authority.clone(), path));
        let timeout = call.gives_up_at.saturating_sub(turn.now.ms).max(1);
        turn.actions.push(Action::SendCallout(
            id,
            Callout { cluster: call.target().provider.cluster.clone(), request, timeout },
        ));
    }

    /// A request for a `cluster_header` route.
    fn routed(&self, call: &Call) -> Outbound {
        let mut request = self.outbound(call, |endpoint, path| match self.gateway.is_dropped_in() {
            true => {
                let path = format!("{DROP_IN_PREFIX}{}{path}", endpoint.authority);
                request_line(endpoint.scheme(), self.client.authority.clone(), path)
            }
            false => request_line(endpoint.scheme(), endpoint.authority.clone(), path),
        });
        request.headers.extend([
            pair("x-forwarded-proto", self.client.proto.clone()),
            pair(CLUSTER_HEADER, call.target().provider.cluster.clone()),
            pair("content-length", request.body.len().to_string()),
        ]);
        request
    }

    fn outbound(&self, call: &Call, address: impl FnOnce(&Endpoint, String) -> Headers) -> Outbound {
        let (target, provider) = (call.target(), &call.target().provider);
        let sent = self.stream().and_then(Stream::sent);
        let path = self.request.path_for(target, self.client.query.as_deref(), sent.is_some());
        let key = self.gateway.secrets.provider_key(provider);
        let mut headers = address(&provider.endpoint, path);
        headers.extend(wire::upstream_headers(&self.client.forwarded, self.request.api(), provider, key));
        Outbound { headers, body: self.request.body_for(target, sent) }
    }
}

fn request_line(scheme: &str, authority: impl Into<Vec<u8>>, path: impl Into<Vec<u8>>) -> Headers {
    let mut headers = Vec::with_capacity(20);
    headers.extend([
        pair(":method", "POST"),
        pair(":scheme", scheme),
        pair(":authority", authority),
        pair(":path", path),
    ]);
    headers
}
