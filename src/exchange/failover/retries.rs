//! Further tries of a target that has failed: its own `retries`, and those that an SDK would make.

use std::cmp::Reverse;

use super::candidate::Candidate;
use crate::config::Millis;
use crate::exchange::context::EventContext;

/// What the official SDKs make by default.
const SDK_RETRIES: u64 = 2;
/// The most that they wait before the first. It doubles for each further one.
const SDK_BACK_OFF: Millis = 500;
/// The same while another target is left, for which a longer wait would only delay the request.
const OWN_BACK_OFF: Millis = 200;
const LONGEST_WAIT: Millis = 5_000;

/// A transient failure.
pub(crate) struct TransientFailure {
    pub candidate: Candidate,
    /// The wait that the provider asked for.
    pub hint: Option<Millis>,
}

#[derive(Clone, Default)]
pub(crate) struct Retries {
    /// The targets that are tried again once no other is left, each with the time from which it may be.
    last_resorts: Vec<(Candidate, Millis)>,
    /// A target has had as much patience as an SDK would have with it.
    pub have_failed: bool,
}

impl Retries {
    /// Returns the target's next try and its time, if that comes before the other targets.
    pub(crate) fn after(
        &mut self,
        TransientFailure { candidate, hint }: TransientFailure,
        has_other_target: bool,
        deadline: Millis,
        cx: &mut EventContext,
    ) -> Option<(Candidate, Millis)> {
        let now = cx.now;
        let own_retries = candidate.target.config.retries;
        self.have_failed |= candidate.retries_made >= SDK_RETRIES;
        if candidate.retries_made >= own_retries.unwrap_or(SDK_RETRIES) {
            return None;
        }
        let doubled = |first: Millis| (first << candidate.retries_made.min(8)).min(LONGEST_WAIT);
        if own_retries.is_some() && has_other_target && (hint.is_some() || candidate.target.unavailable(now).is_none())
        {
            let back_off = doubled(OWN_BACK_OFF);
            let due = now.ms + hint.unwrap_or_else(|| cx.worker.rng.u64(back_off / 2..=back_off));
            return schedule(candidate, due, deadline, now.ms);
        }
        // Never shorter than an SDK's wait, so that no try of its own would have come later.
        let back_off = doubled(SDK_BACK_OFF);
        let due =
            now.ms + hint.unwrap_or_else(|| cx.worker.rng.u64(back_off..=back_off + back_off / 4).min(LONGEST_WAIT));
        self.last_resorts.push((candidate, due));
        None
    }

    /// With nowhere else to go, the target that may be tried again first.
    pub(crate) fn last_resort(&mut self, deadline: Millis, now: Millis) -> Option<(Candidate, Millis)> {
        self.last_resorts.sort_by_key(|(_, due)| Reverse(*due));
        std::iter::from_fn(|| self.last_resorts.pop())
            .find_map(|(candidate, due)| schedule(candidate, due, deadline, now))
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Candidate) -> bool) {
        self.last_resorts.retain(|(candidate, _)| keep(candidate));
    }

    pub(crate) fn has_last_resort(&self) -> bool {
        !self.last_resorts.is_empty()
    }
}

/// `None` if the wait is too long, or would leave no time for an answer.
fn schedule(mut candidate: Candidate, due: Millis, deadline: Millis, now: Millis) -> Option<(Candidate, Millis)> {
    candidate.retries_made += 1;
    candidate.retry_by = now + LONGEST_WAIT.min(deadline.saturating_sub(now) / 2);
    (due <= candidate.retry_by).then_some((candidate, due))
}
