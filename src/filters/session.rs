//! Carries out one exchange's actions on the Envoy streams that belong to it.

use super::callback::Callback;
use super::gathering::Gathered;
use super::host::{Buffer, HeaderMap, Host};
use super::pipe_writer::PipeWriter;
use crate::config::Millis;
use crate::exchange::{Action, CalloutId, Carrier, EventContext, Exchange, LaneId, Origin, OversizedReply, Reading};
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Reply, pair, replace_headers, status_of};

/// A body goes to Envoy in pieces this small, so that they can reuse the memory freed from the client's body.
const LARGEST_PIECE: usize = 128 << 10;

/// The state of the response on the client's stream, as Envoy has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EdgeState {
    /// Not begun, or held and not replaceable: it has no body, or more of it may come.
    Open,
    HeldWhole,
    Streaming,
    /// The exchange writes it to the pipe, and the edge lets it pass.
    Piped,
    Passing,
    ClientGone,
}

pub(crate) struct Session {
    pub exchange: Exchange,
    pub root: u32,
    pub timer: Option<Millis>,
    pub edge_state: EdgeState,
    pub pipe: PipeWriter,
    pub gathered: Gathered,
    /// The token of the callout whose lane has yet to open.
    pub opening_lane: Option<u32>,
    edge: u32,
    /// For whichever response the exchange gives.
    added_headers: Headers,
    /// Envoy lets a closed lane be entered until its loop's round ends, but a reset then destroys it twice and crashes Envoy.
    closed_lanes: Vec<LaneId>,
    /// A second reset of the client's stream would do the same.
    has_reset_client: bool,
}

/// Envoy's word on how the current stream's response came about.
pub(crate) fn code_details(host: &dyn Host) -> Vec<u8> {
    host.property(vec!["response", "code_details"]).unwrap_or_default()
}

pub(crate) fn status_and_origin(host: &dyn Host, headers: &Headers) -> (u16, Origin) {
    let status = status_of(headers);
    (status, Origin::of_routed(status, || code_details(host)))
}

/// Feeds a held response body to its exchange.
pub(crate) struct BodyReader {
    pub carrier: Carrier,
    /// How much of Envoy's buffer has been read. The buffer keeps all that is held.
    pub seen: usize,
    /// What has come of a reply that is too large to hold.
    oversized: Option<Box<OversizedReply>>,
}

impl BodyReader {
    pub(crate) fn new(carrier: Carrier) -> Self {
        Self { carrier, seen: 0, oversized: None }
    }

    pub(crate) fn read(
        &mut self,
        host: &dyn Host,
        exchange: &mut Exchange,
        size: usize,
        end: bool,
        cx: &mut EventContext,
    ) {
        let carrier = self.carrier;
        let from = std::mem::replace(&mut self.seen, size).min(size);
        let body = |from| host.bytes(Buffer::Response, from, size - from);
        match exchange.reading(carrier) {
            Reading::Discard => {
                host.replace_bytes(Buffer::Response, &[]);
                self.seen = 0;
            }
            Reading::Whole if self.oversized.is_some() || size > exchange.gateway().config.limits.max_reply_bytes => {
                let reply = self.oversized.get_or_insert_default();
                reply.add(size, &body(size.saturating_sub(OversizedReply::TAIL)));
                host.replace_bytes(Buffer::Response, &[]);
                self.seen = 0;
                if end || reply.is_endless() {
                    exchange.reply_too_large(carrier, reply, cx);
                }
            }
            Reading::Pieces => exchange.body(carrier, &body(from), end, cx),
            Reading::Whole if end => exchange.body(carrier, &body(0), true, cx),
            Reading::Whole => {}
        }
    }

    /// The same on a lane, where a stream that has output is handed over from its first byte and taken out of the buffer.
    pub(crate) fn read_lane(
        &mut self,
        host: &dyn Host,
        exchange: &mut Exchange,
        size: usize,
        end: bool,
        cx: &mut EventContext,
    ) {
        if !exchange.is_streaming_on(self.carrier) {
            self.read(host, exchange, size, end, cx);
        }
        if exchange.is_streaming_on(self.carrier) {
            exchange.stream_piece(self.carrier, &host.bytes(Buffer::Response, 0, size), end, cx);
            host.replace_bytes(Buffer::Response, &[]);
            self.seen = 0;
        }
    }
}

/// The callouts among an event's actions, which only a root can make.
#[derive(Default)]
pub(crate) struct Callouts {
    pub of_attempts: Vec<(CalloutId, Callout)>,
    pub of_lane: Option<Callout>,
}

impl Session {
    pub(crate) fn new(exchange: Exchange, edge: u32, root: u32, added_headers: Headers) -> Self {
        Self {
            exchange,
            root,
            timer: None,
            edge_state: EdgeState::Open,
            pipe: PipeWriter::default(),
            gathered: Gathered::default(),
            opening_lane: None,
            edge,
            added_headers,
            closed_lanes: Vec::new(),
            has_reset_client: false,
        }
    }

    /// False if the exchange no longer waits for one.
    pub(crate) fn open_pipe(&mut self, connection: u32, cx: &mut EventContext) -> bool {
        let is_wanted = self.edge_state == EdgeState::Open && self.exchange.pipe_opened(cx);
        if is_wanted {
            self.edge_state = EdgeState::Piped;
            self.pipe.open(connection);
        }
        is_wanted
    }

    pub(crate) fn open_lane(&mut self, lane: LaneId, cx: &mut EventContext) {
        self.opening_lane = None;
        self.exchange.lane_opened(lane, cx);
    }

    /// Nothing more may be done to this lane.
    pub(crate) fn forget_lane(&mut self, lane: LaneId) {
        if !self.closed_lanes.contains(&lane) {
            self.closed_lanes.push(lane);
        }
    }

    /// Takes that back, for a lane that will not end by itself after all.
    pub(crate) fn keep_lane(&mut self, lane: LaneId) {
        self.closed_lanes.retain(|closed| *closed != lane);
    }

    /// Whether the response headers at the edge are the gateway's own. If they are not, the pipe has failed.
    pub(crate) fn lets_head_pass(&mut self) -> bool {
        if self.edge_state == EdgeState::Piped && !self.pipe.has_head() {
            self.edge_state = EdgeState::Open;
            self.pipe = PipeWriter::default();
        }
        matches!(self.edge_state, EdgeState::Piped | EdgeState::Passing)
    }

    pub(crate) fn backlog(&self) -> u64 {
        if self.edge_state == EdgeState::Piped { self.pipe.backlog() } else { 0 }
    }

    /// Resets a client that is too far behind.
    pub(crate) fn cut_client(&mut self, cx: &mut EventContext) {
        self.exchange.client_fell_behind(cx);
        self.edge_state = EdgeState::Passing;
    }

    pub(crate) fn is_over(&self) -> bool {
        self.edge_state == EdgeState::ClientGone && self.exchange.is_over()
    }

    pub(crate) fn perform(&mut self, host: &dyn Host, actions: Vec<Action>, callback: &mut Callback) -> Callouts {
        let mut callouts = Callouts::default();
        for mut action in actions {
            if let Action::Reply(Reply { headers, .. }) | Action::Release(headers) | Action::ReleaseStream(headers) =
                &mut action
            {
                headers.extend_from_slice(&self.added_headers);
            }
            let context = action.lane().unwrap_or(self.edge);
            let is_piped = self.edge_state == EdgeState::Piped;
            let has_client = self.edge_state != EdgeState::ClientGone && !self.has_reset_client;
            let is_alive = !self.closed_lanes.contains(&context) && (has_client || action.outlives_client());
            match action {
                Action::SendCallout(id, callout) => callouts.of_attempts.push((id, callout)),
                Action::OpenLane(callout) => callouts.of_lane = Some(callout),
                Action::Reply(reply) if is_piped => self.pipe.write_reply(&reply),
                Action::ReleaseStream(headers) if is_piped => self.pipe.write_head(200, &headers, None),
                Action::Write(bytes) if is_piped => self.pipe.write_chunk(&bytes, false),
                Action::EndStream(last) if is_piped => self.pipe.write_chunk(&last, true),
                // A lane that is ending in this very callback still has its span.
                Action::Annotate(_, attributes)
                    if (is_alive || context == callback.context) && callback.enter(host, context) =>
                {
                    attributes.iter().for_each(|(name, value)| host.set_filter_state(name, value.as_bytes()));
                }
                action if is_alive && callback.enter(host, context) => self.perform_here(host, action, callback),
                _ => {}
            }
        }
        self.pipe.flush(host, callback);
        callouts
    }

    fn perform_here(&mut self, host: &dyn Host, action: Action, callback: &mut Callback) {
        match action {
            Action::Route(request) | Action::SendOnLane(_, request) => {
                host.set_headers(HeaderMap::Request, &request.headers);
                let (first, rest) = request.body.split_at_checked(LARGEST_PIECE).unwrap_or((&request.body, &[]));
                host.replace_bytes(Buffer::Request, first);
                add_to_request(host, rest);
                callback.let_go(|| host.resume_request());
            }
            // `AddBody` follows a resume, which Envoy defers until the callback ends.
            Action::AddBody(_, body) => {
                body.each_piece(self.exchange.request_text(), |piece| add_to_request(host, piece));
            }
            Action::Release(headers) => self.release(host, &headers, EdgeState::Passing, callback),
            Action::ReleaseStream(headers) => self.release(host, &headers, EdgeState::Streaming, callback),
            Action::Reply(reply) => self.reply(host, reply, callback),
            Action::EndStream(last) if self.fits(&last) && host.append_bytes(Buffer::Response, &last) => {
                callback.let_go(|| host.resume_response());
            }
            Action::Cut(carrier) => {
                if let Some(lane) = carrier.lane() {
                    self.forget_lane(lane);
                }
                host.reset_response();
            }
            Action::EndStream(_) | Action::ResetClient => {
                self.has_reset_client = true;
                host.reset_response();
            }
            Action::SendCallout(..) | Action::OpenLane(_) | Action::Write(_) | Action::Annotate(..) => {}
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
            return callback.send_reply(host, &reply);
        }
        let mut headers = host.headers(HeaderMap::Response);
        headers.retain(|header| !self.exchange.is_stale_header(header));
        reply.headers.push(pair(":status", reply.status.to_string()));
        reply.headers.push(pair("content-length", reply.body.len().to_string()));
        replace_headers(&mut headers, reply.headers);
        self.release(host, &headers, EdgeState::Passing, callback);
    }

    fn fits(&self, body: &[u8]) -> bool {
        body.len() <= self.exchange.gateway().topology().largest_paused_body
    }
}

fn add_to_request(host: &dyn Host, bytes: &[u8]) {
    for piece in bytes.chunks(LARGEST_PIECE) {
        host.append_bytes(Buffer::Request, piece);
    }
}
