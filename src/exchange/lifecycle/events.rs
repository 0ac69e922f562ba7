//! The events that the filters report to an exchange.

use super::Exchange;
use super::listeners::CHECK_LISTENERS;
use super::oversized::excuse_reset;
use super::stream::STREAM_BROKEN;
use crate::breaker::{AttemptError, Penalty};
use crate::config::Millis;
use crate::exchange::attempt::{Attempt, AttemptId, AttemptState, Attempts};
use crate::exchange::bill::Bill;
use crate::exchange::carrier::{Carrier, EdgeResponse, Origin, Reading, TIMER_SLACK, Transport};
use crate::exchange::context::EventContext;
use crate::exchange::failover::Failover;
use crate::exchange::reply::{self, ClientSoFar, ReplyProgress};
use crate::exchange::request::ClientRequest;
use crate::exchange::request_log::RequestLog;
use crate::exchange::response::{Forwarded, Response, Stream};
use crate::exchange::trace;
use crate::gateway::HeldBytes;
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::routing::Outcome;
use crate::syntax::http::Headers;

impl Exchange {
    pub(in crate::exchange) fn start(
        request: ClientRequest,
        failover: Failover,
        bill: Bill,
        log: RequestLog,
        held: HeldBytes,
        cx: &mut EventContext,
    ) -> Self {
        let attempts = Attempts::default();
        let transport = Transport::default();
        let response = Response::new(failover.first_target());
        let mut exchange = Self { request, failover, attempts, transport, response, bill, log, held };
        if exchange.request.is_traced() {
            cx.actions.push(trace::request_began(&exchange.request, &exchange.log));
        }
        exchange.advance(cx);
        exchange
    }

    /// When `tick` is next due. An earlier tick does no harm.
    pub(crate) fn wake_at(&self) -> Option<Millis> {
        let deadline = self.response.needs_output().then(|| self.failover.deadline());
        let attempts = self.attempts.iter().filter_map(Attempt::wake_at);
        attempts.chain(self.failover.wake_at(self.lone_attempt())).chain(deadline).chain(self.keep_alive_at()).min()
    }

    pub(crate) fn tick(&mut self, cx: &mut EventContext) {
        for id in self.attempts.ids(|attempt| attempt.wake_at().is_some_and(|due| due <= cx.now.ms)) {
            self.expire(id, cx);
        }
        self.advance(cx);
        if self.keep_alive_at().is_some_and(|due| due <= cx.now.ms) {
            self.keep_alive(cx);
        }
    }

    fn expire(&mut self, id: AttemptId, cx: &mut EventContext) {
        let has_rival = self.attempts.pending().any(|other| other.id != id);
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        attempt.look(&self.request, self.failover.source(), cx.now);
        if attempt.expires_at().is_none_or(|due| cx.now.ms < due) {
            return self.leave_if_unpaid(id, cx);
        }
        match attempt.state() {
            AttemptState::Streaming(_) | AttemptState::Draining { .. } => self.expire_stream(id, cx),
            AttemptState::Metering { .. } => self.end_metering(id, cx),
            AttemptState::Abandoned | AttemptState::Closed => attempt.close(),
            AttemptState::Unsent | AttemptState::Sent | AttemptState::Opening => {
                if attempt.deadline <= cx.now.ms || has_rival || self.failover.has_usable_target(cx.now) {
                    return self.fail(id, AttemptError::new(Reason::Timeout), cx);
                }
                attempt.waive_first_token_deadline();
            }
        }
    }

    /// Response headers have reached the edge: a provider's or Envoy's own.
    pub(crate) fn edge_head(&mut self, (status, origin): (u16, Origin), headers: Headers, cx: &mut EventContext) {
        match self.transport.edge_response() {
            EdgeResponse::Reply(carrier) => drop(self.head(carrier, (status, origin), headers)),
            EdgeResponse::PipeFailed => {
                log::error!(
                    "the listener fusebox_pipe answered {status}, so this response cannot be live; {CHECK_LISTENERS}"
                );
                self.fall_back_to_callouts(cx);
            }
            EdgeResponse::Local => {
                self.conclude(Outcome::Failed, status, None, cx);
                self.response.release(headers, vec![self.log.id_header()], cx);
            }
        }
        self.advance(cx);
    }

    fn fall_back_to_callouts(&mut self, cx: &mut EventContext) {
        for id in self.attempts.ids(|attempt| attempt.is_pending() && attempt.carrier().is_some()) {
            self.fail(id, AttemptError { penalty: Penalty::None, ..AttemptError::new(Reason::Reset) }, cx);
        }
        self.send_unsent(cx);
    }

    /// A carrier has brought its reply's headers. False if no attempt waits for them.
    pub(crate) fn head(&mut self, carrier: Carrier, status: (u16, Origin), headers: Headers) -> bool {
        self.attempts.on_carrier(carrier).is_some_and(|attempt| attempt.receive_head(status, headers, &self.request))
    }

    pub(crate) fn reading(&self, carrier: Carrier) -> Reading {
        self.attempts
            .iter()
            .find(|attempt| attempt.carrier() == Some(carrier))
            .map_or(Reading::Discard, Attempt::reading)
    }

    /// A whole body, or the next piece of one, as `reading` says.
    pub(crate) fn body(&mut self, carrier: Carrier, bytes: &[u8], end: bool, cx: &mut EventContext) {
        let id = self.attempts.on_carrier(carrier).map(|attempt| attempt.id);
        let client = ClientSoFar {
            has_begun: self.response.stream().is_some(),
            cost: id.and_then(|id| self.cost_beside(id, cx.now)),
        };
        match self.attempts.on_carrier(carrier) {
            Some(attempt) if attempt.is_pending() => {
                let id = attempt.id;
                let progress = reply::decode(attempt, &self.request, client, (bytes, end), cx.now);
                self.act_on(id, progress, bytes, cx);
            }
            Some(attempt) if matches!(attempt.state(), AttemptState::Abandoned) => {
                let progress = reply::decode(attempt, &self.request, ClientSoFar::default(), (bytes, end), cx.now);
                if let Some(usage) = progress.usage() {
                    self.bill.charge_late(&self.request, attempt, &usage, &mut self.log, cx);
                }
                if attempt.is_trial && matches!(progress, ReplyProgress::Answer { .. }) {
                    let body = &self.request.body;
                    let took = cx.now.ms.saturating_sub(attempt.began);
                    let streamed = body.is_stream().then(|| attempt.decoder.streamed_tokens());
                    attempt.handle().note_trial_answered(took, streamed, body.size(), cx.now);
                }
                attempt.close();
            }
            _ => {}
        }
        self.advance(cx);
    }

    fn act_on(&mut self, id: AttemptId, progress: ReplyProgress, bytes: &[u8], cx: &mut EventContext) {
        match progress {
            ReplyProgress::Nothing if self.hold_bytes() => {}
            ReplyProgress::Nothing => {
                let detail = Some("no room for its first event".to_owned());
                let penalty = Penalty::None;
                self.fail(id, AttemptError { detail, penalty, ..AttemptError::new(Reason::ProviderError) }, cx);
            }
            ReplyProgress::Output => self.begin_stream(id, cx),
            ReplyProgress::Answer { usage, replacement } => self.answer(id, &usage, (bytes, replacement), cx),
            ReplyProgress::WholeStream(events) => {
                self.begin_stream(id, cx);
                self.feed_stream(id, (&events, true), cx);
                self.close_attempt(id);
            }
            ReplyProgress::Refused { failure, error } => {
                self.refused(id, failure, error.as_deref().unwrap_or(bytes), cx)
            }
            ReplyProgress::Failed(error) => self.fail(id, error, cx),
            ReplyProgress::NotJoined(mut error) => {
                let second_try = self.attempts.get_mut(id).and_then(|attempt| attempt.note_missed_join(&mut error));
                self.fail(id, error, cx);
                second_try.into_iter().for_each(|candidate| self.failover.put_first(candidate));
            }
        }
    }

    /// The next piece of a released stream has reached the edge.
    pub(crate) fn forward(&mut self, piece: &[u8], end: bool, cx: &mut EventContext) -> Forwarded {
        let Some(id) = self.response.stream().and_then(Stream::carried_by) else { return Forwarded::default() };
        let is_source = self.source().is_some_and(|source| source.id == id);
        let replacement = if is_source { self.feed_stream(id, (piece, end), cx) } else { Some(Vec::new()) };
        // Its carrier cannot be cut, and may never send another piece.
        let is_last_chance = end || self.attempts.get(id).is_some();
        if end {
            self.close_attempt(id);
        }
        self.advance(cx);
        let stream = self.response.stream_mut();
        stream.map(|stream| stream.pass(replacement, (piece, end), is_last_chance)).unwrap_or_default()
    }

    /// The carrier broke, or its response is too large to hold.
    pub(crate) fn carrier_failed(&mut self, carrier: Carrier, reason: Reason, cx: &mut EventContext) {
        match self.attempts.on_carrier(carrier) {
            Some(attempt) if attempt.is_pending() => {
                // A callout that times out after its headers looks like a reset.
                let id = attempt.id;
                let is_late = cx.now.ms + TIMER_SLACK >= attempt.deadline;
                let error = AttemptError::new(if is_late { Reason::Timeout } else { reason });
                let error = excuse_reset(attempt, &self.request, error);
                self.fail(id, error, cx);
            }
            Some(attempt) if matches!(attempt.state(), AttemptState::Abandoned) => attempt.close(),
            _ => {}
        }
        self.advance(cx);
    }

    /// The client's request has ended, whether it was answered or not. `details` gives Envoy's response code details.
    pub(crate) fn request_ended(&mut self, details: impl FnOnce() -> Vec<u8>, cx: &mut EventContext) {
        if !self.log.is_concluded()
            && let Some(error) = AttemptError::from_envoy_details(&details())
        {
            self.record_lost_response(error, cx);
        }
        self.conclude(Outcome::Cancelled, RequestLog::CLIENT_LEFT, None, cx);
        // A stream that has finished on a lane is left to close, so that its provider's connection can be used again.
        let ending = [self.source().map(|source| source.id), self.response.stream().and_then(Stream::carried_by)];
        self.cancel_source(cx);
        for id in self.attempts.ids(|attempt| ending.contains(&Some(attempt.id)) && !attempt.is_metering()) {
            self.close_attempt(id);
        }
        for id in self.attempts.ids(Attempt::is_pending) {
            let Some(attempt) = self.attempts.get(id) else { continue };
            self.cancel(id, attempt.result_if_client_leaves(&self.request, cx.now.ms), cx);
        }
        self.response.client_left();
        self.log.is_written = true;
        self.advance(cx);
    }

    /// The response at the edge broke after its headers. Envoy has told the client itself, so only the count is left.
    fn record_lost_response(&mut self, error: AttemptError, cx: &mut EventContext) {
        if self.response.stream().is_some() {
            self.break_stream(Failure::BROKEN, !self.transport.is_piped(), cx);
            return self.conclude(Outcome::Failed, 200, STREAM_BROKEN, cx);
        }
        let status = if error.reason == Reason::Timeout { 504 } else { 503 };
        let at_edge = self.attempts.pending().find(|attempt| attempt.carrier_can(|carrier| carrier.is_client_response));
        if let Some(id) = at_edge.map(|attempt| attempt.id) {
            self.record_failure(id, error, cx);
        }
        self.conclude(Outcome::Failed, status, None, cx);
    }
}
