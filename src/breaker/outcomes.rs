//! Which scopes hear of a call's answer or failure, apart from their breakers.

use std::rc::Rc;

use super::blame::AttemptError;
use super::call_log::FailureWeight;
use super::calls::LastError;
use super::evidence::RequestKey;
use super::places::Standing;
use super::scope::Scope;
use super::target_handle::TargetHandle;
use crate::clock::Now;
use crate::config::Millis;

/// Few models take longer than this to write a token.
const SLOW_TOKEN: Millis = 50;

impl TargetHandle {
    /// Teaches it how long a first output takes.
    pub(crate) fn note_first_output(&self, is_stream: bool, took: Millis, size: usize, now: Now) {
        self.scope_for(Standing::Known, now).observations.note_first_output(is_stream, took, size, now);
    }

    /// Evidence for the next failure that a request may have caused.
    pub(crate) fn note_success(&self, source: RequestKey, now: Now) {
        self.answered_scopes(now).for_each(|scope| scope.observations.note_success(source, now));
    }

    /// For the operator.
    pub(crate) fn note_answer(&self, now: Now) {
        self.answered_scopes(now).for_each(|scope| scope.calls.note_answer(now.ms));
        if let Some(stats) = self.model().and_then(|model| self.state.models.stats_of(model)) {
            stats.answered.add(1);
        }
    }

    /// A trial has been answered after `took`. A model that has become slow loses every race, so only this can teach
    /// its wait. `streamed` are the tokens of a stream, of which a trial sees only the end.
    pub(crate) fn note_trial_answered(&self, took: Millis, streamed: Option<u64>, size: usize, now: Now) {
        let is_stream = streamed.is_some();
        let least_wait = took.saturating_sub(streamed.unwrap_or(0).saturating_mul(SLOW_TOKEN));
        // A shorter wait explains no stall, and would only make the next hang harder to find.
        if !is_stream || least_wait >= self.waits(is_stream, size, now).until_stalled(is_stream) {
            self.note_first_output(is_stream, least_wait, size, now);
        }
        self.answered_scopes(now).for_each(|scope| scope.note_output(now));
        self.scope(now.ms).stalls.note_progress(is_stream, now);
    }

    /// For the operator. The whole target counts the failures of each of its models, but is not failing for them.
    pub(crate) fn note_failure(&self, error: &AttemptError, last: &LastError, weight: FailureWeight, now: Now) {
        let whole = &self.state.whole;
        let own = if weight == FailureWeight::None { Rc::clone(whole) } else { self.scope_of(error, now) };
        own.calls.note_failure(last, weight, now.ms);
        own.look_at.set(now.ms);
        if !Rc::ptr_eq(&own, whole) {
            whole.calls.note_failure(last, FailureWeight::Doubtful, now.ms);
        }
        whole.calls.log_failure(&own.title(), last, now.ms);
        if let Some(stats) = own.model().and_then(|model| self.state.models.stats_of(model)) {
            stats.failed.add(1);
        }
    }

    /// The scope that is to blame, if any is.
    pub(super) fn scope_of(&self, error: &AttemptError, now: Now) -> Rc<Scope> {
        if error.covers_provider() { Rc::clone(&self.state.whole) } else { self.scope_for(Standing::Troubled, now) }
    }

    fn answered_scopes(&self, now: Now) -> impl Iterator<Item = Rc<Scope>> + use<> {
        let of_model = self.model().map(|_| self.scope_for(Standing::Known, now));
        [Rc::clone(&self.state.whole)].into_iter().chain(of_model)
    }
}
