//! Further tries of a target that has failed: its own `retries`, those of an SDK, and one on a new connection.

use super::candidate::Candidate;
use crate::breaker::Access;
use crate::config::Millis;
use crate::exchange::context::EventContext;

/// What the official SDKs make by default.
const SDK_RETRIES: u64 = 2;
const FIRST_BACK_OFF: Millis = 200;
const LONGEST_WAIT: Millis = 5_000;

/// A transient failure.
pub(crate) struct TransientFailure {
    pub candidate: Candidate,
    /// The wait that the provider asked for.
    pub hint: Option<Millis>,
    pub at: Millis,
}

#[derive(Default)]
pub(crate) struct Retries {
    /// Targets that failed and have no `retries` of their own, the latest last. One of them may become the last resort.
    last_resorts: Vec<TransientFailure>,
    has_used_last_resort: bool,
    /// A target has failed after as many retries as an SDK would make.
    pub have_failed: bool,
}

impl Retries {
    /// Returns the target's next try and its time, if it has one of its own.
    pub(crate) fn after(
        &mut self,
        failure: TransientFailure,
        deadline: Millis,
        cx: &mut EventContext,
    ) -> Option<(Candidate, Millis)> {
        let candidate = &failure.candidate;
        self.have_failed |= candidate.retries_made >= SDK_RETRIES;
        if candidate.retries > 0 {
            return schedule(failure, deadline, cx);
        }
        if candidate.target.config.retries.is_none() && candidate.retries_made == 0 && !self.has_used_last_resort {
            self.last_resorts.push(failure);
        }
        None
    }

    /// With nowhere else to go, the latest target that can be tried again gets an SDK's retries.
    pub(crate) fn last_resort(&mut self, deadline: Millis, cx: &mut EventContext) -> Option<(Candidate, Millis)> {
        let next = std::mem::take(&mut self.last_resorts).into_iter().rev().find_map(|mut failure| {
            failure.candidate.retries = SDK_RETRIES;
            schedule(failure, deadline, cx)
        });
        self.has_used_last_resort |= next.is_some();
        next
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Candidate) -> bool) {
        self.last_resorts.retain(|failure| keep(&failure.candidate));
    }

    pub(crate) fn last_resort_attempts(&self) -> u64 {
        if self.last_resorts.is_empty() { 0 } else { SDK_RETRIES }
    }
}

/// `None` if the wait would leave no time for an answer, or the breaker would bar the try.
fn schedule(failure: TransientFailure, deadline: Millis, cx: &mut EventContext) -> Option<(Candidate, Millis)> {
    let TransientFailure { mut candidate, hint, at } = failure;
    let now = cx.now.ms;
    let retry_by = now + LONGEST_WAIT.min(deadline.saturating_sub(now) / 2);
    let back_off = (FIRST_BACK_OFF << candidate.retries_made.min(8)).min(LONGEST_WAIT);
    let due = now.max(at + hint.unwrap_or_else(|| cx.worker.rng.u64(back_off / 2..=back_off)));
    let would_be_unavailable = || matches!(candidate.target.state.breaker().access(due), Access::Unavailable(_));
    if due > retry_by || (hint.is_none() && would_be_unavailable()) {
        return None;
    }
    candidate.retries = candidate.retries.saturating_sub(1);
    candidate.retries_made += 1;
    candidate.retry_by = retry_by;
    Some((candidate, due))
}
