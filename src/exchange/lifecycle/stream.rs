//! A streamed response: its start, its pieces, its break, and its continuation by another target.

use super::Exchange;
use crate::config::Resume;
use crate::exchange::attempt::{AttemptError, AttemptId, Penalty};
use crate::exchange::carrier::Action;
use crate::exchange::context::EventContext;
use crate::exchange::response::{Stream, own_headers, public_headers};
use crate::policy::{Reason, cost};
use crate::state::Outcome;
use crate::wire::{Continuation, Failure, Flow, Headers};

/// The access log's code for a stream that ended without its answer.
pub(super) const STREAM_BROKEN: Option<&str> = Some("stream_broken");

impl Exchange {
    pub(super) fn begin_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        self.cancel_rivals(id, cx);
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        attempt.begin_streaming(cx.now);
        self.log.first_token_ms = Some(cx.now.ms.saturating_sub(self.log.began.ms));
        self.log.target = Some(attempt.target().name.clone());
        self.failover.stop_waiting(cx);
        self.failover.retain(|target| target.resume != Resume::Off);
        let body = &self.request.body;
        let keep_text = self.request.route.config.resume && self.failover.attempts_left() > 0 && body.is_resumable();
        self.response.begin_stream(Stream::new(attempt, body, keep_text));
        let headers = std::mem::take(&mut attempt.headers);
        match attempt.carrier().and_then(|carrier| self.transport.commit(carrier)) {
            Some(commit) => cx.actions.push(commit),
            None => self.release_stream(headers, cx),
        }
    }

    pub(super) fn release_stream(&mut self, headers: Headers, cx: &mut EventContext) {
        let Some(Stream { answerer, .. }) = self.response.stream() else { return };
        let headers = public_headers(headers, &self.request.gateway, &answerer.target.config);
        self.response.release_stream(headers, own_headers(&self.log, &self.failover, Some(answerer), cx.now), cx);
    }

    /// The stream was reset before its headers reached the client, so the search for a first output goes on.
    pub(super) fn withdraw_stream(&mut self, cx: &mut EventContext) {
        let Some(source) = self.flowing_source() else { return };
        self.response.withdraw_stream();
        self.fail(source, AttemptError::new(Reason::Reset), cx);
        self.close_attempt(source);
    }

    /// Reads a piece of the flowing stream. Returns what the client gets in its place, or `None` for the piece itself.
    pub(super) fn feed_stream(
        &mut self,
        id: AttemptId,
        piece: (&[u8], bool),
        cx: &mut EventContext,
    ) -> Option<Vec<u8>> {
        let attempt = self.attempts.get_mut(id)?;
        let replacement = self.response.stream_mut()?.feed(attempt, &self.request.body, piece, cx);
        let flow = attempt.decoder.flow();
        let fits = self.hold_bytes() || {
            self.response.stream_mut()?.writer.forget_text();
            self.hold_bytes()
        };
        match flow {
            Flow::Running if fits => {}
            Flow::Running => {
                self.cancel_source(cx);
                self.close_with_error("The gateway holds too many bytes at the moment to forward this stream.", cx);
            }
            Flow::Finished => self.finish_stream(id, cx),
            Flow::Broken(failure) => self.break_stream(failure, true, cx),
        }
        replacement
    }

    /// The provider has been silent for too long, or has not closed a stream that is over.
    pub(super) fn expire_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let Some(carrier) = attempt.expire_stream(cx.now.ms) else { return };
        cx.actions.push(Action::Cut(carrier));
        // Where the response survives the cut, that arrives as the stream's end, and is handled like any other.
        if !attempt.carrier_can(|carrier| carrier.survives_reset) {
            let blames_provider = !attempt.may_be_held_up();
            if self.flowing_source().is_some() {
                self.failover.retain(|_| false);
                self.break_stream(Failure::BROKEN, blames_provider, cx);
            }
            self.conclude(Outcome::Failed, 200, STREAM_BROKEN, cx);
        }
    }

    fn finish_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        let (Some(stream), Some(attempt)) = (self.response.stream_mut(), self.attempts.get(id)) else { return };
        stream.finish();
        let outcome = self.failover.outcome_of_answer_by(attempt.target());
        self.succeed(id, &attempt.decoder.usage(&self.request.body), cx);
        self.conclude(outcome, 200, None, cx);
    }

    /// Settles the flowing attempt as broken, and leaves only the targets that could continue its text.
    pub(super) fn break_stream(&mut self, failure: Failure, blames_provider: bool, cx: &mut EventContext) {
        let Some(stream) = self.response.stream_mut().filter(|stream| stream.is_flowing()) else { return };
        let Some(attempt) = self.attempts.get(stream.source) else { return };
        let usage = attempt.decoder.usage(&self.request.body);
        let mut error = AttemptError::from_broken_stream(failure, usage);
        if !blames_provider {
            error.penalty = Penalty::None;
        }
        let is_resumable = error.reason != Reason::CallerError && stream.writer.sent().is_some();
        stream.answerer.cost = cost::at(attempt.target(), &usage);
        stream.await_continuation();
        self.record_failure(attempt.id, error, cx);
        self.failover.retain(|target| is_resumable && self.bill.can_afford(&self.request, target));
        self.failover.restart(cx.now.ms);
    }

    pub(super) fn continue_stream(&mut self, id: AttemptId, continuation: &Continuation, cx: &mut EventContext) {
        let second_cost = self.succeed(id, &continuation.usage, cx);
        self.conclude(Outcome::Resumed, 200, None, cx);
        let Some(stream) = self.response.stream_mut() else { return };
        let total_cost = stream.answerer.cost.zip(second_cost).map(|(first, second)| first.saturating_add(second));
        stream.close(stream.writer.splice(continuation, total_cost), cx);
    }

    /// Cancels the attempt that feeds the stream, if it is still flowing.
    pub(super) fn cancel_source(&mut self, cx: &mut EventContext) {
        if let Some(source) = self.flowing_source().and_then(|id| self.attempts.get(id)) {
            self.cancel(source.id, source.health_if_client_leaves(&self.request, cx.now.ms), cx);
        }
    }

    pub(super) fn close_with_error(&mut self, message: &str, cx: &mut EventContext) {
        self.conclude(Outcome::Failed, 200, STREAM_BROKEN, cx);
        if let Some(stream) = self.response.stream_mut() {
            stream.close(stream.writer.error_event(message), cx);
        }
    }

    pub(super) fn flowing_source(&self) -> Option<AttemptId> {
        self.response.stream().filter(|stream| stream.is_flowing()).map(|stream| stream.source)
    }

    pub(super) fn close_attempt(&mut self, id: AttemptId) {
        if let Some(attempt) = self.attempts.get_mut(id) {
            attempt.close();
        }
    }
}
