//! Carries out one exchange's actions on the Envoy streams that belong to it.

use proxy_wasm::types::{self, BufferType, MapType};

use super::host;
use crate::config::{Limits, Millis};
use crate::exchange::{
    Action, COMMITTED_HEADER, Callout, CalloutId, Carrier, Exchange, Outbound, Reading, Reply, Turn, pair,
};
use crate::policy::Reason;
use crate::wire::Headers;

/// Without a rendered configuration the buffer limit is unknown, and growing a paused body past it crashes Envoy.
const FITS_ANY_BUFFER: usize = 16 << 10;

/// The context whose callback is running. It goes on by returning `Continue`; any other has to be resumed.
pub struct Caller {
    id: u32,
    effective: u32,
    goes_on: bool,
}

impl Caller {
    pub fn new(id: u32) -> Self {
        Self { id, effective: id, goes_on: false }
    }

    pub fn enter(&mut self, context: u32) -> bool {
        let entered = self.effective == context || host::enter(context);
        if entered {
            self.effective = context;
        }
        entered
    }

    pub fn go_home(&mut self) {
        self.enter(self.id);
    }

    pub fn verdict(&self) -> types::Action {
        if self.goes_on { types::Action::Continue } else { types::Action::Pause }
    }

    fn let_go(&mut self, resume: fn()) {
        if self.effective == self.id { self.goes_on = true } else { resume() }
    }
}

/// The response on the client's stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Response {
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
    pub response: Response,
    edge: u32,
    /// Envoy lets these be entered until its loop's round ends, but a reset then destroys one twice and crashes it.
    closed_lanes: Vec<u32>,
}

/// Feeds a held response body to its exchange.
#[derive(Default)]
pub struct BodyReader {
    /// Of Envoy's buffer, which keeps all that is held.
    pub seen: usize,
}

impl BodyReader {
    pub fn read(&mut self, exchange: &mut Exchange, carrier: Carrier, size: usize, end: bool, turn: &mut Turn) {
        let from = std::mem::replace(&mut self.seen, size).min(size);
        let body = |from| host::bytes(BufferType::HttpResponseBody, from, size - from);
        match exchange.reading(carrier) {
            Reading::Discard => {
                host::replace_bytes(BufferType::HttpResponseBody, &[]);
                self.seen = 0;
            }
            _ if size > Limits::MAX_REPLY_BYTES => exchange.carrier_failed(carrier, Reason::ProviderError, turn),
            Reading::Pieces => exchange.body(carrier, &body(from), end, turn),
            Reading::Whole if end => exchange.body(carrier, &body(0), true, turn),
            Reading::Whole => {}
        }
    }
}

impl Session {
    pub fn new(exchange: Exchange, edge: u32, root: u32) -> Self {
        Self { exchange, root, timer: None, response: Response::Open, edge, closed_lanes: Vec::new() }
    }

    pub fn close_lane(&mut self, lane: u32, turn: &mut Turn) {
        self.closed_lanes.push(lane);
        self.exchange.lane_closed(lane, turn);
    }

    pub fn is_over(&self) -> bool {
        self.response == Response::ClientGone && self.exchange.is_over()
    }

    /// Returns the callouts, which only a root can make.
    pub fn perform(&mut self, actions: Vec<Action>, caller: &mut Caller) -> Vec<(CalloutId, Callout)> {
        let mut callouts = Vec::new();
        for action in actions {
            let context = match action {
                Action::SendCallout(id, callout) => {
                    callouts.push((id, callout));
                    continue;
                }
                Action::SendOnLane(lane, _)
                | Action::AbandonLane(lane)
                | Action::CommitLane(lane)
                | Action::Cut(Carrier::Lane(lane)) => lane,
                _ => self.edge,
            };
            let is_alive = self.response != Response::ClientGone && !self.closed_lanes.contains(&context);
            if is_alive && caller.enter(context) {
                self.perform_here(action, caller);
            }
        }
        callouts
    }

    fn perform_here(&mut self, action: Action, caller: &mut Caller) {
        match action {
            Action::Route(request) | Action::SendOnLane(_, request) => {
                replace_request(&request);
                caller.let_go(host::resume_request);
            }
            // Bare headers, because a provider's own could forbid the retry or forge the mark.
            Action::AbandonLane(lane) if lane == caller.id => {
                host::set_headers(MapType::HttpResponseHeaders, &vec![pair(":status", "502")]);
                caller.let_go(host::resume_response);
            }
            Action::AbandonLane(_) => host::send_reply(&Reply { status: 502, headers: Vec::new(), body: Vec::new() }),
            Action::CommitLane(_) => {
                host::remove_response_header("content-length");
                host::set_response_header(COMMITTED_HEADER, b"1");
                caller.let_go(host::resume_response);
            }
            Action::Release(headers) => self.release(&headers, Response::Passing, caller),
            Action::ReleaseStream(headers) => self.release(&headers, Response::Streaming, caller),
            Action::Reply(reply) => self.reply(&reply, caller),
            Action::Cut(_) => host::reset_response(),
            Action::EndStream(last) => {
                if self.fits(&last) && host::append_bytes(BufferType::HttpResponseBody, &last) {
                    caller.let_go(host::resume_response);
                } else {
                    host::reset_response();
                }
            }
            Action::SendCallout(..) => {}
        }
    }

    fn release(&mut self, headers: &Headers, next: Response, caller: &mut Caller) {
        host::set_headers(MapType::HttpResponseHeaders, headers);
        self.response = next;
        caller.let_go(host::resume_response);
    }

    /// In place where it can be: once a response has begun, a local reply skips the other filters, CORS among them.
    fn reply(&mut self, reply: &Reply, caller: &mut Caller) {
        let replaceable = std::mem::replace(&mut self.response, Response::Passing) == Response::HeldWhole;
        if !(replaceable && self.fits(&reply.body) && host::replace_bytes(BufferType::HttpResponseBody, &reply.body)) {
            return host::send_reply(reply);
        }
        let mut own =
            vec![pair(":status", reply.status.to_string()), pair("content-length", reply.body.len().to_string())];
        own.extend_from_slice(&reply.headers);
        let mut headers = host::headers(MapType::HttpResponseHeaders);
        headers.retain(|header| {
            !self.exchange.gateway().is_stale_header(header) && own.iter().all(|(name, _)| *name != header.0)
        });
        own.extend(headers);
        host::set_headers(MapType::HttpResponseHeaders, &own);
        caller.let_go(host::resume_response);
    }

    fn fits(&self, body: &[u8]) -> bool {
        let rendered = self.exchange.gateway().config.rendered.is_some();
        body.len() <= if rendered { Limits::MAX_REPLY_BYTES } else { FITS_ANY_BUFFER }
    }
}

fn replace_request(request: &Outbound) {
    host::set_headers(MapType::HttpRequestHeaders, &request.headers);
    host::replace_bytes(BufferType::HttpRequestBody, &request.body);
}
