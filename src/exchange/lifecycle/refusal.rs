//! What follows a provider's refusal: a mended request to the same target, the next target, or the client's error.

use super::Exchange;
use crate::breaker::{AttemptError, CallResult, FailureWeight, Penalty};
use crate::config::Fault;
use crate::exchange::attempt::AttemptId;
use crate::exchange::context::EventContext;
use crate::exchange::response::{Answerer, body};
use crate::fit::check::has_check_request;
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::routing::Outcome;
use crate::syntax::http::is_compressed;
use crate::syntax::message::{Reply, excerpt};

/// How much of a provider's error is read for the gateway's own message.
const QUOTED_BYTES: usize = 2048;

impl Exchange {
    pub(super) fn refused(&mut self, id: AttemptId, mut failure: Failure, said: &[u8], cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let request = &self.request;
        let status = attempt.status.unwrap_or(200);
        if failure.fault == Fault::CallerError && request.body.overflows_by(status, said) {
            failure.fault = Fault::ContextWindow;
        }
        if failure.fault == Fault::Auth && attempt.plan.may_have_misplaced_key(attempt.target()) {
            failure.fault = Fault::UnservedApi;
        }
        // One caller's choice of API must not rest a model that serves everyone else.
        let api = attempt.plan.api();
        let is_own_work = attempt.handle().is_known_for(api);
        if failure.fault == Fault::UnknownModel && !is_own_work && !attempt.target().passes_model {
            failure.fault = Fault::UnservedApi;
        }
        attempt.read_error(&request.gateway, Some(said));
        let mut error = AttemptError::from_refusal(failure, attempt.target(), status, &attempt.headers, said);
        if status != 200 {
            attempt.handle().state.connections.give_back();
        }
        if attempt.has_expired_login(request, said) && !self.response.has_output() {
            let rejection = body::rejection(attempt, request, failure.fault, said);
            return self.pass_rejection_on(id, rejection, cx);
        }
        if attempt.blame_client(request, &mut error, (failure, said), cx) {
            // Without a fallback, the client learns what it would have without a gateway.
            self.response.rejection.offer(failure.fault, body::rejection(attempt, request, failure.fault, said));
            return self.fail(id, error, cx);
        }
        // The model may take no prefill after all, or its provider may lack the path for one.
        let may_be_prefill = matches!(failure.fault, Fault::CallerError | Fault::UnservedApi | Fault::UnknownModel);
        if let Some(mending) = attempt.plan.insist().filter(|_| attempt.is_prefill && may_be_prefill) {
            let candidate = attempt.candidate.clone();
            self.fail(id, AttemptError { reason: Reason::CallerError, penalty: Penalty::None, ..error }, cx);
            return self.failover.ask_again(candidate, mending);
        }
        let is_rejection = matches!(failure.fault, Fault::CallerError | Fault::ContextWindow | Fault::ContentFilter);
        let is_evidence =
            is_rejection && request.shows_health() && is_own_work && request.credential_for(attempt.target()).is_none();
        let source = self.failover.source().request;
        let is_down = is_evidence && has_check_request(api) && attempt.handle().note_rejection(source, api, cx.now);
        let may_be_down =
            is_evidence && !has_check_request(api) && attempt.handle().note_unchecked_rejection(source, cx.now);
        if is_down && failure.fault != Fault::ContentFilter {
            // With many models, it may be only this caller's.
            let is_doubtful = attempt.target().passes_model;
            let down = AttemptError { is_doubtful, detail: error.detail, ..AttemptError::new(Reason::ProviderError) };
            return self.fail(id, down, cx);
        }
        if let Some(mending) = attempt.plan.mend(&request.body, attempt.target(), failure.fault, status, said) {
            let candidate = attempt.candidate.clone();
            let detail = Some(format!("HTTP {status}"));
            self.fail(id, AttemptError { reason: Reason::CallerError, penalty: Penalty::None, detail, ..error }, cx);
            return self.failover.retry_mended(candidate, mending);
        }
        if self.response.has_output() {
            self.failover.retain(|_| failure.fault != Fault::ContentFilter);
        }
        if error.reason.is_outage() || self.response.has_output() {
            return self.fail(id, error, cx);
        }
        self.rejected(id, (failure.fault, may_be_down), error, said, cx);
    }

    /// The target will not take this request. Either the next one is tried, or the client is told what this one said.
    fn rejected(
        &mut self,
        id: AttemptId,
        (fault, may_be_down): (Fault, bool),
        mut error: AttemptError,
        said: &[u8],
        cx: &mut EventContext,
    ) {
        let Some(attempt) = self.attempts.get(id) else { return };
        let rejection = body::rejection(attempt, &self.request, fault, said);
        // A fallback or a hedge may only be stricter than the target that the request was written for.
        let is_first_choice = !self.failover.is_fallback(attempt.target())
            && !self.attempts.pending().any(|rival| rival.id != id && rival.began <= attempt.began);
        let is_invalid = fault == Fault::CallerError;
        let speaks_for_route = is_first_choice && attempt.plan.is_primary();
        if is_invalid && !speaks_for_route {
            // Nobody is to blame, but this is why the fallback does not help.
            attempt.reply.report(attempt.handle(), (&error, FailureWeight::None), Some(&self.log.request_id), cx.now);
        }
        let tries_others =
            may_be_down || self.request.route.config.retry_rejected || self.response.rejection.is_actionable();
        let is_clients_mistake = is_invalid && is_first_choice && attempt.plan.judges_request();
        if fault == Fault::ContentFilter && self.attempts.pending().any(|other| other.id < id && other.is_stuck()) {
            // The target that was asked first may still answer, but refused content goes to no further one.
            self.failover.retain(|_| false);
            self.response.rejection.offer(fault, rejection);
            return self.fail(id, error, cx);
        }
        if fault == Fault::ContentFilter || (is_clients_mistake && !tries_others) {
            return self.pass_rejection_on(id, rejection, cx);
        }
        if !is_compressed(&rejection.headers) {
            let said = String::from_utf8_lossy(rejection.body.get(..QUOTED_BYTES).unwrap_or(&rejection.body));
            error.detail = Some(format!("HTTP {}: {}", rejection.status, excerpt(said.trim())));
        }
        if fault == Fault::UnknownModel && is_first_choice {
            // Another host may have the client's model, but a misspelt name must not be answered by another model.
            self.failover.retain(|target| target.passes_model || tries_others);
            self.response.rejection.offer(fault, rejection);
        } else if (is_invalid && speaks_for_route) || matches!(fault, Fault::ContextWindow | Fault::UnservedApi) {
            self.response.rejection.offer(fault, rejection);
        } else if is_invalid && is_first_choice {
            // The route's strategy chose this target, whose error stands only if no other has a better one.
            self.response.rejection.offer(Fault::UnservedApi, rejection);
        }
        self.fail(id, error, cx);
    }

    /// Ends the request with what this attempt's provider said.
    fn pass_rejection_on(&mut self, id: AttemptId, rejection: Reply, cx: &mut EventContext) {
        self.cancel_rivals(id, cx);
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let answerer = Answerer::of(attempt);
        self.log.attempts.push(attempt.settle(Reason::CallerError.label(), CallResult::Unknown, cx));
        self.reply(Outcome::CallerError, rejection, None, Some(&answerer), cx);
    }
}
