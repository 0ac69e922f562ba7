//! The three ways in which an attempt ends, and the one way in which a request does.

use super::Exchange;
use crate::billing::cost;
use crate::breaker::{AttemptError, CallResult, Penalty};
use crate::clock::Now;
use crate::config::NanoUsd;
use crate::exchange::attempt::{Attempt, AttemptId};
use crate::exchange::carrier::{Cancel, Origin};
use crate::exchange::context::EventContext;
use crate::exchange::trace;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::routing::Outcome;

impl Exchange {
    pub(super) fn succeed(&mut self, id: AttemptId, usage: &Usage, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let entry =
            attempt.settle("ok", if self.request.shows_health() { CallResult::Good } else { CallResult::Unknown }, cx);
        if !self.request.is_count() {
            attempt.handle().state.stats.latency.record(entry.duration_ms);
            attempt.handle().note_success(self.failover.source(), cx.now);
        }
        if self.request.shows_health() {
            attempt.note_answer(&self.request, cx.now);
        }
        attempt.handle().state.connections.give_back();
        attempt.handle().state.stats.answer_ms.add(entry.duration_ms);
        self.log.target = Some(entry.target.clone());
        self.log.attempts.push(entry);
        attempt.note_key_answered(cx.now);
        attempt.note_finish(&self.request);
        self.bill.charge(&self.request, attempt, usage, &mut self.log, cx);
    }

    /// Ends an attempt that gave the client nothing, and schedules another try of its target where one is due.
    pub(super) fn fail(&mut self, id: AttemptId, error: AttemptError, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get(id) else { return };
        if self.request.body.is_dear() && attempt.has_broken_in_its_reply(error.reason) {
            let usage = Some(attempt.decoder.usage(&self.request.body));
            self.record_failure(id, AttemptError { usage, ..error }, cx);
            return self.failover.stop_after_paid_break();
        }
        if error.reason == Reason::Reset && attempt.met_closed_connection(cx.now.ms) {
            attempt.handle().state.connections.note_closed();
            self.failover.reconnect(attempt.candidate.clone(), cx);
            return self.record_failure(id, AttemptError { penalty: Penalty::None, ..error }, cx);
        }
        // An SDK tries again after a provider's own 408 or 504. A target's `retries` are only for quick failures.
        let is_reported_timeout = error.reason == Reason::Timeout
            && attempt.reply.origin == Origin::Provider
            && matches!(attempt.status, Some(408 | 504))
            && attempt.target().retries.is_none();
        let is_transient = (error.is_transient() || is_reported_timeout) && !self.request.is_count();
        let retry = is_transient.then(|| (attempt.candidate.clone(), error.hint()));
        if error.reason == Reason::Timeout && !is_transient {
            self.failover.leave_retries_to_client();
        }
        let faulty_key = attempt.key.as_ref().filter(|_| error.is_fault_of_key(attempt.handle()));
        let doubted_for = error.is_doubtful.then_some(error.reason);
        let with_other_key = faulty_key.and_then(|key| attempt.candidate.without_key(key, doubted_for, cx.now));
        self.record_failure(id, error, cx);
        if let Some(candidate) = with_other_key {
            self.failover.put_first(candidate);
        } else if let Some((candidate, hint)) = retry {
            self.failover.retry(candidate, hint, cx);
        }
    }

    pub(super) fn record_failure(&mut self, id: AttemptId, mut error: AttemptError, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let is_unfair_timeout = error.reason == Reason::Timeout
            && (self.failover.note_timeout(attempt.began, attempt.deadline, cx.now.ms)
                || attempt.hides_progress(&self.request));
        if is_unfair_timeout || attempt.carrier().is_none() || self.request.is_count() {
            error.penalty = Penalty::None;
        }
        let concerns_target = error.penalty != Penalty::None;
        // The gateway's own retry of a request is no new evidence.
        let is_repeat = attempt.candidate.retries_made > 0 && attempt.target().breaker.confirms_failures;
        if self.request.is_drill() || (is_repeat && error.penalty == Penalty::Count) {
            error.penalty = Penalty::None;
        }
        let weight = error.weigh(attempt.handle(), || self.failover.source_once_for(attempt.handle()), cx.now);
        if concerns_target {
            attempt.reply.report(attempt.handle(), (&error, weight), Some(&self.log.request_id), cx.now);
        }
        error.penalize_key(attempt.handle(), attempt.key.as_ref(), cx.now);
        let result = error.penalize(attempt.handle(), &self.request.gateway.targets, cx.now);
        if let Some(usage) = error.usage.or_else(|| attempt.decoder.usage_before_output(&self.request.body)) {
            self.bill.charge(&self.request, attempt, &usage, &mut self.log, cx);
        }
        self.log.attempts.push(attempt.settle(error.reason.label(), result, cx));
        if concerns_target {
            attempt.handle().shut_gate(attempt.began, cx.now);
        }
        self.failover.note_failure(attempt.handle(), error, cx.now);
    }

    /// Ends an attempt that is no longer wanted. Its provider still bills for the prompt, and for what it has written.
    pub(super) fn cancel(&mut self, id: AttemptId, result: CallResult, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let runs_on = attempt.carrier_can(|carrier| carrier.cancel == Cancel::Never);
        let awaits_usage = attempt.lacks_only_usage(&self.request);
        let usage = attempt.usage_if_cancelled(&self.request, cx.now).filter(|_| !awaits_usage);
        if let CallResult::SilentSince(since) = result {
            attempt.note_given_up(&self.request, self.failover.source(), since, cx.now);
        }
        if attempt.is_pending() {
            self.failover.put_back(attempt.candidate.clone());
        }
        if let Some(usage) = usage {
            self.bill.charge(&self.request, attempt, &usage, &mut self.log, cx);
        }
        self.log.attempts.push(attempt.settle("cancelled", result, cx));
        if runs_on {
            attempt.abandon();
        } else if awaits_usage {
            attempt.await_usage(cx.now.ms);
        }
    }

    /// Charges an attempt whose client left after the finish, by as much as its provider has reported since.
    pub(super) fn end_metering(&mut self, id: AttemptId, cx: &mut EventContext) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let usage = attempt.decoder.usage(&self.request.body);
        self.bill.charge_late(&self.request, attempt, &usage, &mut self.log, cx);
        attempt.close();
    }

    /// What the request will cost beside this attempt, if that answers. `None` if any part has no price.
    pub(super) fn cost_beside(&self, id: AttemptId, now: Now) -> Option<NanoUsd> {
        let mut rivals = self.attempts.pending().filter(|rival| rival.id != id);
        rivals.try_fold(self.bill.whole_cost()?, |sum, rival| {
            let Some(usage) = rival.usage_if_cancelled(&self.request, now) else { return Some(sum) };
            Some(sum.saturating_add(cost::billed(rival.target(), &usage, rival.decoder.extras())?))
        })
    }

    /// Cancels the attempts that raced the winner.
    pub(super) fn cancel_rivals(&mut self, winner: AttemptId, cx: &mut EventContext) {
        for rival in self.attempts.ids(|attempt: &Attempt| attempt.is_pending() && attempt.id != winner) {
            self.cancel(rival, CallResult::Unknown, cx);
        }
    }

    /// Only the first conclusion counts.
    pub(super) fn conclude(
        &mut self,
        outcome: Outcome,
        status: u16,
        code: Option<&'static str>,
        cx: &mut EventContext,
    ) {
        if !self.log.is_concluded() {
            self.log.passed_over = self.failover.notes().in_trouble().cloned().collect();
        }
        self.failover.end(cx);
        if let Some(stream) = self.response.stream_mut() {
            stream.conclude(&self.request, cx);
        }
        if self.request.is_traced() && !self.log.is_concluded() {
            cx.actions.push(trace::request_ended(&self.log, outcome.label(), code));
        }
        self.log.conclude(&self.request.gateway, outcome, status, code, cx);
    }
}
