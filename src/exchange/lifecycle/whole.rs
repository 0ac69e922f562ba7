//! Replies that reach the client in one piece: an answer, or a provider's refusal.

use super::Exchange;
use crate::breaker::{AttemptError, CallResult, FailureWeight, Penalty};
use crate::config::Fault;
use crate::exchange::attempt::AttemptId;
use crate::exchange::context::EventContext;
use crate::exchange::response::body;
use crate::exchange::response::{Answerer, copied_headers, own_headers, public_headers};
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::routing::Outcome;
use crate::syntax::http::is_compressed;
use crate::syntax::message::{Reply, excerpt, pair, replace_headers};

/// How much of a provider's error is read for the gateway's own message.
const QUOTED_BYTES: usize = 2048;

impl Exchange {
    /// `replacement` is the client's body where that is not `received`.
    pub(super) fn answer(
        &mut self,
        id: AttemptId,
        usage: &Usage,
        (received, replacement): (&[u8], Option<Vec<u8>>),
        cx: &mut EventContext,
    ) {
        self.cancel_rivals(id, cx);
        let cost = self.succeed(id, usage, cx);
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        attempt.note_first_output(&self.request, cx.now);
        let answerer = Answerer { cost, ..Answerer::of(attempt) };
        let status = attempt.status.unwrap_or(200);
        let is_at_edge = attempt.carrier_can(|carrier| carrier.is_client_response);
        let mut headers = std::mem::take(&mut attempt.headers);
        if replacement.is_some() && self.request.body.is_stream() {
            self.log.first_token_ms = Some(cx.now.ms.saturating_sub(self.log.began.ms));
            answerer.target.state.stats.first_token.record(cx.now.ms.saturating_sub(attempt.began));
            replace_headers(&mut headers, vec![pair("content-type", "text/event-stream")]);
        } else if answerer.translated.is_some() {
            replace_headers(&mut headers, vec![pair("content-type", "application/json")]);
        }
        self.conclude(self.failover.outcome_of_answer_by(&answerer.target.config), status, None, cx);
        let gateway = &self.request.gateway;
        let target = &answerer.target.config;
        let own = own_headers(&self.log, &self.failover, Some(&answerer), cx.now);
        let simple =
            || body::simple_answer(replacement.as_deref().unwrap_or(received), &answerer, usage, &self.log, cx.now);
        match self.request.body.is_simple().then(simple).or(replacement) {
            None if is_at_edge => self.response.release(public_headers(headers, gateway, target), own, cx),
            body => {
                let body = body.unwrap_or_else(|| received.to_vec());
                self.response.send(Reply { status, headers: copied_headers(headers, gateway, target), body }, own, cx);
            }
        }
    }

    /// The provider said no. Either the next target is tried, or the client is told what this one said.
    pub(super) fn refused(&mut self, id: AttemptId, failure: Failure, said: &[u8], cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let status = attempt.status.unwrap_or(200);
        attempt.read_error(&self.request.gateway, Some(said));
        let mut error = AttemptError::from_refusal(failure, attempt.target(), status, &attempt.headers, said);
        if status != 200 {
            attempt.handle().state.observations.return_connection();
        }
        if let Some(plan) = attempt.plan.without_reasoning(&self.request.body, attempt.target(), status, said) {
            let candidate = attempt.candidate.clone();
            self.fail(id, AttemptError { reason: Reason::CallerError, penalty: Penalty::None, ..error }, cx);
            return self.failover.retry_with(candidate, plan);
        }
        if self.response.has_output() {
            self.failover.retain(|_| failure.fault != Fault::ContentFilter);
        }
        if error.reason.is_outage() || self.response.has_output() {
            return self.fail(id, error, cx);
        }
        let rejection = body::rejection(attempt, &self.request, failure.fault, said);
        let answerer = Answerer::of(attempt);
        let began = attempt.began;
        // A fallback or a hedge may only be stricter than the target that the request was written for.
        let is_first_choice = !self.failover.is_fallback(&answerer.target.config)
            && !self.attempts.pending().any(|rival| rival.id != id && rival.began <= began);
        let is_invalid = failure.fault == Fault::CallerError && is_first_choice;
        if failure.fault == Fault::CallerError
            && !is_first_choice
            && let Some(attempt) = self.attempts.get(id)
        {
            // Nobody is to blame, but this is why the fallback does not help.
            attempt.reply.report(attempt.handle(), (&error, FailureWeight::None), Some(&self.log.request_id), cx.now);
        }
        let tries_others = self.request.route.config.retry_rejected || self.response.rejection.is_actionable();
        if failure.fault == Fault::ContentFilter || (is_invalid && !tries_others) {
            self.cancel_rivals(id, cx);
            let attempt = self.attempts.get_mut(id);
            self.log.attempts.extend(attempt.map(|it| it.settle(Reason::CallerError.label(), CallResult::Unknown, cx)));
            return self.reply(Outcome::CallerError, rejection, None, Some(&answerer), cx);
        }
        if !is_compressed(&rejection.headers) {
            let said = String::from_utf8_lossy(rejection.body.get(..QUOTED_BYTES).unwrap_or(&rejection.body));
            error.detail = Some(format!("HTTP {}: {}", rejection.status, excerpt(said.trim())));
        }
        if is_invalid || matches!(failure.fault, Fault::ContextWindow | Fault::UnservedApi) {
            self.response.rejection.offer(failure.fault, rejection);
        } else if failure.fault == Fault::UnknownModel && is_first_choice {
            // Another host may have the client's model, but a misspelt name must not be answered by another model.
            self.failover.retain(|target| target.passes_model || tries_others);
            self.response.rejection.offer(failure.fault, rejection);
        }
        self.fail(id, error, cx);
    }

    /// Concludes the request with a response that is not a provider's answer. `code` goes into the log.
    pub(super) fn reply(
        &mut self,
        outcome: Outcome,
        reply: Reply,
        code: Option<&'static str>,
        answerer: Option<&Answerer>,
        cx: &mut EventContext,
    ) {
        self.conclude(outcome, if self.response.stream().is_some() { 200 } else { reply.status }, code, cx);
        if self.response.stream().is_some() {
            return self.reply_in_stream(&reply, outcome, cx);
        }
        self.response.send(reply, own_headers(&self.log, &self.failover, answerer, cx.now), cx);
    }
}
