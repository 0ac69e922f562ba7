//! The events that come from the pipe and lanes listeners.

use super::Exchange;
use crate::exchange::attempt::AttemptState;
use crate::exchange::carrier::{Action, Carrier, LaneId};
use crate::exchange::context::EventContext;
use crate::exchange::request_log::RequestLog;
use crate::exchange::trace;
use crate::provider::reason::Reason;
use crate::routing::Outcome;
use crate::stream::decoder::Flow;
use crate::syntax::message::pair;

pub(super) const CHECK_LISTENERS: &str = "check that it is there, and that its vm_config and module equal the edge's";

impl Exchange {
    /// False if the exchange waits for no pipe.
    pub(crate) fn pipe_opened(&mut self, cx: &mut EventContext) -> bool {
        let is_awaited = self.transport.pipe_opened();
        self.send_unsent(cx);
        is_awaited
    }

    /// The router has put the request's span into the headers of its request to the pipe. Lanes become its children.
    pub(crate) fn join_trace<'h>(&mut self, header: impl Fn(&str) -> Option<&'h [u8]>) {
        if self.request.is_traced() {
            let context = ["traceparent", "tracestate"].into_iter().filter_map(|name| Some(pair(name, header(name)?)));
            self.transport.trace_context = context.collect();
            self.log.trace_id = trace::trace_id(&self.transport.trace_context);
        }
    }

    pub(crate) fn lane_opened(&mut self, lane: LaneId, cx: &mut EventContext) {
        self.transport.lane_opened(lane);
        self.send_unsent(cx);
        cx.actions.extend(self.transport.surplus(lane));
    }

    /// The callout for a lane has ended, and no lane has opened.
    pub(crate) fn lanes_failed(&mut self, cx: &mut EventContext) {
        log::error!(
            "the listener fusebox_lanes took no call, so this request's attempts cannot be live; {CHECK_LISTENERS}"
        );
        self.transport.lanes_failed();
        self.send_unsent(cx);
    }

    pub(crate) fn is_streaming_on(&self, carrier: Carrier) -> bool {
        let metered = || self.attempts.iter().find(|attempt| attempt.is_metering());
        self.source().or_else(metered).is_some_and(|attempt| attempt.carrier() == Some(carrier))
    }

    /// The lane whose next piece can be no first token, so that a busy worker may let it wait a moment.
    pub(crate) fn flowing_lane(&self) -> Option<LaneId> {
        self.response.stream().filter(|stream| stream.writer.is_in_mid_answer())?;
        self.source()?.carrier()?.lane().filter(|_| self.transport.is_piped())
    }

    /// The next piece of a stream that the exchange writes to the client itself.
    pub(crate) fn stream_piece(&mut self, carrier: Carrier, piece: &[u8], end: bool, cx: &mut EventContext) {
        match self.attempts.on_carrier(carrier) {
            Some(attempt) if attempt.is_metering() => {
                let (plain, end) = attempt.unpack(piece, end);
                let provider = &attempt.candidate.target.config.provider;
                attempt.decoder.read_unsent(provider, plain.as_deref().unwrap_or(piece), end);
                if attempt.decoder.flow() != Flow::Running {
                    let id = attempt.id;
                    self.end_metering(id, cx);
                }
            }
            Some(attempt) => {
                let id = attempt.id;
                self.feed_stream(id, (piece, end), cx);
                if end {
                    self.close_attempt(id);
                }
            }
            None => {}
        }
        self.advance(cx);
    }

    /// Whether a lane whose stream has just ended should stay as it is, because its break waits for a batch. The
    /// exchange then cuts it in that batch, since ending thousands of lanes together would hold the worker up too.
    pub(crate) fn keeps_lane(&mut self, carrier: Carrier) -> bool {
        self.attempts.on_carrier(carrier).is_some_and(|attempt| std::mem::take(&mut attempt.has_carrier_ended))
    }

    /// A lane is gone. A reset of its connection to the provider shows only as this.
    pub(crate) fn carrier_closed(&mut self, carrier: Carrier, cx: &mut EventContext) {
        if self.is_streaming_on(carrier) {
            self.attempts.on_carrier(carrier).into_iter().for_each(|attempt| attempt.decoder.note_reset());
            return self.stream_piece(carrier, &[], true, cx);
        }
        let attempt = self.attempts.on_carrier(carrier);
        if let Some(attempt) = attempt.filter(|attempt| matches!(attempt.state(), AttemptState::Draining { .. })) {
            attempt.close();
        }
        self.carrier_failed(carrier, Reason::Reset, cx);
    }

    /// The worker has no room for what this client has yet to read.
    pub(crate) fn client_fell_behind(&mut self, cx: &mut EventContext) {
        self.log.amend(RequestLog::CLIENT_LEFT, "client_too_slow");
        self.conclude(Outcome::Cancelled, RequestLog::CLIENT_LEFT, Some("client_too_slow"), cx);
        cx.actions.push(Action::ResetClient);
    }
}
