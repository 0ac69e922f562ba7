//! Carries out one exchange's actions on the Envoy streams that belong to it.

use super::callback::Callback;
use super::host::{Buffer, HeaderMap, Host};
use crate::config::{Limits, Millis};
use crate::exchange::{Action, COMMITTED_HEADER, CalloutId, Carrier, EventContext, Exchange, LaneId, Reading};
use crate::gateway::{Callout, Reply, pair, replace_headers};
use crate::policy::Reason;
use crate::wire::Headers;

/// The state of the response on the client's stream, as Envoy has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EdgeState {
    /// Not begun, or held and not replaceable: it has no body, or more of it may come.
    Open,
    HeldWhole,
    Streaming,
    Passing,
    ClientGone,
}

pub struct Session {
    pub exchange: Exchange,
    pub root: u32,
    pub timer: Option<Millis>,
    pub edge_state: EdgeState,
    edge: u32,
    /// Envoy lets a closed lane be entered until its loop's round ends, but a reset then destroys it twice and crashes Envoy.
    closed_lanes: Vec<LaneId>,
}

/// Feeds a held response body to its exchange.
pub struct BodyReader {
    pub carrier: Carrier,
    /// How much of Envoy's buffer has been read. The buffer keeps all that is held.
    pub seen: usize,
}

impl BodyReader {
    pub fn new(carrier: Carrier) -> Self {
        Self { carrier, seen: 0 }
    }

    pub fn read(&mut self, host: &dyn Host, exchange: &mut Exchange, size: usize, end: bool, cx: &mut EventContext) {
        let (carrier, from) = (self.carrier, std::mem::replace(&mut self.seen, size).min(size));
        let body = |from| host.bytes(Buffer::Response, from, size - from);
        match exchange.reading(carrier) {
            Reading::Discard => {
                host.replace_bytes(Buffer::Response, &[]);
                self.seen = 0;
            }
            _ if size > Limits::MAX_REPLY_BYTES => exchange.carrier_failed(carrier, Reason::ProviderError, cx),
            Reading::Pieces => exchange.body(carrier, &body(from), end, cx),
            Reading::Whole if end => exchange.body(carrier, &body(0), true, cx),
            Reading::Whole => {}
        }
    }
}

impl Session {
    pub fn new(exchange: Exchange, edge: u32, root: u32) -> Self {
        Self { exchange, root, timer: None, edge_state: EdgeState::Open, edge, closed_lanes: Vec::new() }
    }

    pub fn close_lane(&mut self, lane: LaneId, cx: &mut EventContext) {
        self.closed_lanes.push(lane);
        self.exchange.lane_closed(lane, cx);
    }

    pub fn is_over(&self) -> bool {
        self.edge_state == EdgeState::ClientGone && self.exchange.is_over()
    }

    /// Returns the callouts, which only a root can make.
    pub fn perform(
        &mut self,
        host: &dyn Host,
        actions: Vec<Action>,
        callback: &mut Callback,
    ) -> Vec<(CalloutId, Callout)> {
        let mut callouts = Vec::new();
        for action in actions {
            let context = action.lane().unwrap_or(self.edge);
            let is_alive = self.edge_state != EdgeState::ClientGone && !self.closed_lanes.contains(&context);
            match action {
                Action::SendCallout(id, callout) => callouts.push((id, callout)),
                action if is_alive && callback.enter(host, context) => self.perform_here(host, action, callback),
                _ => {}
            }
        }
        callouts
    }

    fn perform_here(&mut self, host: &dyn Host, action: Action, callback: &mut Callback) {
        match action {
            Action::Route(request) | Action::SendOnLane(_, request) => {
                host.set_headers(HeaderMap::Request, &request.headers);
                host.replace_bytes(Buffer::Request, &request.body);
                callback.let_go(|| host.resume_request());
            }
            // The lane gets bare headers, because a provider's own could forbid the retry or forge the mark.
            Action::AbandonLane(lane) if lane == callback.context => {
                host.set_headers(HeaderMap::Response, &vec![pair(":status", "502")]);
                callback.let_go(|| host.resume_response());
            }
            Action::AbandonLane(_) => host.send_reply(&Reply { status: 502, headers: Vec::new(), body: Vec::new() }),
            Action::CommitLane(_) => {
                host.remove_response_header("content-length");
                host.set_response_header(COMMITTED_HEADER, b"1");
                callback.let_go(|| host.resume_response());
            }
            Action::Release(headers) => self.release(host, &headers, EdgeState::Passing, callback),
            Action::ReleaseStream(headers) => self.release(host, &headers, EdgeState::Streaming, callback),
            Action::Reply(reply) => self.reply(host, reply, callback),
            Action::EndStream(last) if self.fits(&last) && host.append_bytes(Buffer::Response, &last) => {
                callback.let_go(|| host.resume_response());
            }
            Action::Cut(_) | Action::EndStream(_) => host.reset_response(),
            Action::SendCallout(..) => {}
        }
    }

    fn release(&mut self, host: &dyn Host, headers: &Headers, next: EdgeState, callback: &mut Callback) {
        host.set_headers(HeaderMap::Response, headers);
        self.edge_state = next;
        callback.let_go(|| host.resume_response());
    }

    /// Replaces the held response in place where it can: once a response has begun, a local reply skips the other
    /// filters, CORS among them.
    fn reply(&mut self, host: &dyn Host, mut reply: Reply, callback: &mut Callback) {
        let replaceable = std::mem::replace(&mut self.edge_state, EdgeState::Passing) == EdgeState::HeldWhole;
        if !(replaceable && self.fits(&reply.body) && host.replace_bytes(Buffer::Response, &reply.body)) {
            return host.send_reply(&reply);
        }
        let mut headers = host.headers(HeaderMap::Response);
        headers.retain(|header| !self.exchange.gateway().is_stale_header(header));
        reply.headers.push(pair(":status", reply.status.to_string()));
        reply.headers.push(pair("content-length", reply.body.len().to_string()));
        replace_headers(&mut headers, reply.headers);
        self.release(host, &headers, EdgeState::Passing, callback);
    }

    fn fits(&self, body: &[u8]) -> bool {
        body.len() <= self.exchange.gateway().topology().largest_paused_body
    }
}
