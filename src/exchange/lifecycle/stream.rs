//! A streamed response: its start, its pieces, its break, and its continuation by another target.

use super::Exchange;
use crate::billing::cost;
use crate::breaker::{AttemptError, Penalty};
use crate::config::{Fault, Millis, Resume};
use crate::exchange::attempt::{Attempt, AttemptId, AttemptState};
use crate::exchange::carrier::Action;
use crate::exchange::context::EventContext;
use crate::exchange::response::body::FALLBACK_HEADER;
use crate::exchange::response::{Answerer, Stream, own_headers, public_headers};
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::routing::Outcome;
use crate::stream::decoder::{Decoder, Flow};
use crate::stream::rules::ReplyRules;
use crate::syntax::http::header;
use crate::syntax::message::{Reply, pair};

/// The access log's code for a stream that ended without its answer.
pub(super) const STREAM_BROKEN: Option<&str> = Some("stream_broken");

impl Exchange {
    /// The attempt's stream has real output, and feeds the client's from now on.
    pub(super) fn begin_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        self.cancel_rivals(id, cx);
        // An earlier source has only lost a race, so it may still be asked to continue the winner.
        if let Some(candidate) = self.source().map(|source| source.candidate.clone()) {
            self.failover.put_back(candidate);
            self.break_stream(Failure::BROKEN, false, cx);
        }
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        attempt.note_first_output(&self.request, cx.now);
        attempt.begin_streaming(cx.now);
        self.log.note_output();
        self.log.first_token_ms.get_or_insert(cx.now.ms.saturating_sub(self.log.began.ms));
        self.log.target = Some(attempt.target().name.clone());
        self.failover.stop_waiting(cx);
        self.failover.retain(|target| target.resume != Some(Resume::Off));
        let has_other_target = self.failover.has_target_left();
        if let Some(stream) = self.response.stream_mut() {
            attempt.is_continuation = stream.has_output();
            return stream.connect(id, &self.request, has_other_target);
        }
        let carried_by = attempt.carrier_can(|carrier| carrier.is_client_response).then_some(id);
        let mut stream = Stream::new(&self.request, carried_by, cx.now.ms);
        stream.connect(id, &self.request, has_other_target);
        stream.is_audio = attempt.decoder.is_audio();
        // Audio has no place for its cost, which its request alone decides.
        let own_cost = || cost::billed(attempt.target(), &Usage::default(), attempt.decoder.extras());
        let cost = stream.is_audio.then(|| Some(own_cost()?.saturating_add(self.bill.whole_cost()?))).flatten();
        self.response.begin_stream(stream);
        let headers = std::mem::take(&mut attempt.headers);
        let answerer = Answerer { cost, ..Answerer::of(attempt) };
        let headers = public_headers(headers, &self.request.gateway, &answerer.target.config);
        self.response.release_stream(headers, own_headers(&self.log, &self.failover, Some(&answerer), cx.now), cx);
    }

    /// Reads a piece of the source's stream. Returns what `Stream::feed` does.
    pub(super) fn feed_stream(
        &mut self,
        id: AttemptId,
        piece: (&[u8], bool),
        cx: &mut EventContext,
    ) -> Option<Vec<u8>> {
        let attempt = self.attempts.get_mut(id)?;
        let was_stuck = attempt.is_stuck();
        let replacement = self.response.stream_mut()?.feed(attempt, &self.request, self.bill.whole_cost(), piece, cx);
        let flow = attempt.decoder.flow();
        let is_stuck = attempt.is_stuck();
        let fits = flow != Flow::Running || self.hold_bytes() || {
            self.response.stream_mut()?.give_up_rescue(cx);
            self.hold_bytes()
        };
        if was_stuck && !(is_stuck && flow == Flow::Running && fits && self.response.sent().is_some()) {
            self.call_off_race(id, cx);
        }
        match flow {
            Flow::Running if fits => {}
            Flow::Running => {
                self.cancel_source(cx);
                self.end_with_error("The gateway holds too many bytes at the moment to forward this stream.", cx);
            }
            Flow::Finished => self.finish_stream(id, cx),
            Flow::Broken(_) => self.settle_break(cx),
        }
        replacement
    }

    /// Breaks the stream if its source has broken. Behind the pipe, that can wait for the request's batch.
    pub(super) fn settle_break(&mut self, cx: &mut EventContext) {
        let Some((id, Flow::Broken(failure))) = self.source().map(|source| (source.id, source.decoder.flow())) else {
            return;
        };
        if self.transport.is_piped() && !cx.worker.batches.admit(self.request.id) {
            return;
        }
        self.break_stream(failure, true, cx);
        if self.attempts.get(id).is_some_and(|attempt| attempt.has_carrier_ended) {
            self.close_attempt(id);
        }
    }

    /// The provider has been silent or slow for too long, or has not closed a stream that is over.
    pub(super) fn expire_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        let awaits_output = self.response.needs_output();
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let survives_reset = attempt.carrier_can(|carrier| carrier.survives_reset);
        if awaits_output && !survives_reset {
            return attempt.linger(false, cx.now.ms);
        }
        let Some(carrier) = attempt.expire_stream(&self.request, cx.now.ms) else { return };
        cx.actions.push(Action::Cut(carrier));
        // Where the response survives the cut, that arrives as the stream's end, and is handled like any other.
        if !survives_reset {
            let blames_provider = !attempt.may_be_held_up();
            if self.source().is_some() {
                self.failover.retain(|_| false);
                self.break_stream(Failure::BROKEN, blames_provider, cx);
            }
            self.conclude(Outcome::Failed, 200, STREAM_BROKEN, cx);
        }
    }

    fn finish_stream(&mut self, id: AttemptId, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get(id) else { return };
        let outcome = if attempt.is_continuation {
            Outcome::Resumed
        } else {
            self.failover.outcome_of_answer_by(attempt.target())
        };
        self.succeed(id, &attempt.decoder.usage(&self.request.body), cx);
        self.conclude(outcome, 200, None, cx);
        self.end_stream(Vec::new(), true, cx);
    }

    /// Settles the source as broken, and leaves only the targets that could continue its text.
    pub(super) fn break_stream(&mut self, failure: Failure, blames_provider: bool, cx: &mut EventContext) {
        let Some(stream) = self.response.stream_mut() else { return };
        let Some(attempt) = stream.source().and_then(|source| self.attempts.get_mut(source)) else { return };
        attempt.read_error(&self.request.gateway, None);
        let usage = attempt.decoder.usage(&self.request.body);
        let mut error =
            AttemptError::from_broken_stream(failure, attempt.target(), attempt.decoder.error_body(), usage);
        attempt.blame_client(&self.request, &mut error, (failure, attempt.decoder.error_body()), cx);
        if !blames_provider {
            error.penalty = Penalty::None;
        }
        if error.reason == Reason::CallerError {
            // The client can act only on the provider's own words.
            error.detail.clone_from(&attempt.reply.error.message);
        }
        let second_try = stream.writer.has_missed_join().then(|| attempt.note_missed_join(&mut error)).flatten();
        // A target that fails to continue an answer says nothing about the request, unless it refuses the content.
        let is_refused =
            failure.fault == Fault::ContentFilter || (error.reason == Reason::CallerError && !attempt.is_continuation);
        let is_resumable = !is_refused && stream.writer.sent().is_some();
        stream.disconnect(attempt, &usage);
        let id = attempt.id;
        self.record_failure(id, error, cx);
        if let Some(candidate) = second_try {
            self.failover.put_first(candidate);
        }
        self.failover.retain(|_| is_resumable);
        self.failover.restart(cx.now.ms);
    }

    pub(super) fn keep_alive_at(&self) -> Option<Millis> {
        let body = &self.request.body;
        let takes_events = || self.transport.is_piped() && body.is_stream() && !body.may_get_audio();
        self.response.keep_alive_at(self.log.began.ms).filter(|_| takes_events())
    }

    /// The first one takes the headers with it, which then cannot name the target that answers.
    pub(super) fn keep_alive(&mut self, cx: &mut EventContext) {
        if self.response.is_unsent() {
            self.response.begin_stream(Stream::new(&self.request, None, cx.now.ms));
            let headers = vec![pair("content-type", "text/event-stream"), pair("cache-control", "no-cache")];
            self.response.release_stream(headers, own_headers(&self.log, &self.failover, None, cx.now), cx);
        }
        if let Some(stream) = self.response.stream_mut() {
            stream.keep_alive(&self.request, cx);
        }
    }

    /// Ends a stream that has had only keep-alives with what would have been the whole response.
    pub(super) fn reply_in_stream(&mut self, reply: &Reply, cx: &mut EventContext) {
        let Some(stream) = self.response.stream_mut() else { return };
        let body = &self.request.body;
        let is_fallback_message = reply.status == 200 && header(&reply.headers, FALLBACK_HEADER).is_some();
        let last = match self.request.route.config.targets.first().filter(|_| is_fallback_message) {
            Some(listed) => {
                let decoder = &mut Decoder::new(ReplyRules::for_own_reply(body.api()), body);
                let provider = &listed.target.provider;
                stream
                    .writer
                    .forward(decoder, body, provider, &reply.body, true, &|_, _| None)
                    .unwrap_or_else(|| reply.body.clone())
            }
            None => stream.writer.error_event_from(body, reply.status, &reply.body),
        };
        self.end_stream(last, false, cx);
    }

    /// Cancels the attempt that feeds the stream, if one does.
    pub(super) fn cancel_source(&mut self, cx: &mut EventContext) {
        if let Some(source) = self.source() {
            self.cancel(source.id, source.result_if_client_leaves(&self.request, cx.now.ms), cx);
        }
    }

    pub(super) fn end_with_error(&mut self, message: &str, cx: &mut EventContext) {
        self.conclude(Outcome::Failed, 200, STREAM_BROKEN, cx);
        if let Some(stream) = self.response.stream_mut().filter(|stream| stream.is_audio) {
            return stream.abort(cx);
        }
        let last = self.response.stream_mut().map(|stream| stream.writer.error_event(&self.request.body, message));
        self.end_stream(last.unwrap_or_default(), false, cx);
    }

    fn end_stream(&mut self, last: Vec<u8>, is_answered: bool, cx: &mut EventContext) {
        let Some(stream) = self.response.stream_mut() else { return };
        stream.end(last, cx);
        if let Some(attempt) = stream.carried_by().and_then(|id| self.attempts.get_mut(id)) {
            attempt.linger(is_answered, cx.now.ms);
        }
    }

    /// The attempt that feeds the stream.
    pub(super) fn source(&self) -> Option<&Attempt> {
        self.attempts.get(self.response.stream()?.source()?)
    }

    /// Its carrier has ended. An attempt that still feeds the stream has a break to settle first.
    pub(super) fn close_attempt(&mut self, id: AttemptId) {
        let is_source = self.source().is_some_and(|source| source.id == id);
        match self.attempts.get_mut(id) {
            Some(attempt) if is_source && matches!(attempt.state(), AttemptState::Streaming(_)) => {
                attempt.has_carrier_ended = true;
            }
            Some(attempt) => attempt.close(),
            None => {}
        }
    }
}
