//! Whether a failure that a request may have caused by itself says anything about its target.

use serde::{Deserialize, Serialize};

use crate::config::Millis;
use crate::provider::reason::Reason;

/// How long a success speaks for its target.
const SUCCESS_COUNTS_FOR: Millis = 60_000;
const MOST_REQUESTS: usize = 8;
const MOST_FAILURES: usize = 64;
/// Keeps the number of different requests that confirm an outage within `MOST_FAILURES`.
const MOST_CONFIRMATIONS: u64 = 16;

/// Who asked, and for what. Each part is a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RequestKey {
    pub caller: CallerKey,
    pub request: u32,
}

/// A key can lack the right to one API, so a tenant is another caller in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CallerKey {
    pub tenant: u32,
    pub api: u8,
    /// Where a target passes the model through, one model can fail alone too. Elsewhere it is 0.
    pub model: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// Others are succeeding, and nobody confirms the failure.
    Request,
    /// With the number of failures since the last success that were the target's.
    Target { in_a_row: u64 },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The last two different callers that were answered, and when. The latest comes first.
    answered: [Option<(CallerKey, Millis)>; 2],
    /// A sample of the latest requests that were answered.
    requests: Vec<u32>,
    /// Since the last success, each with whether it was put down to its request.
    failures: Vec<(RequestKey, bool)>,
    last_failure: Option<(Reason, Millis)>,
    in_a_row: u64,
}

impl Evidence {
    /// Whether a success by this caller could change a verdict, and so has to be written at once.
    pub(crate) fn would_learn_from(&self, caller: CallerKey, now: Millis) -> bool {
        let is_new = self.recent_callers(now).all(|known| known != caller);
        !self.failures.is_empty() || (is_new && self.recent_callers(now).count() < self.answered.len())
    }

    pub(crate) fn note_success(&mut self, source: RequestKey, now: Millis) {
        let other = self.answered.into_iter().flatten().find(|(caller, _)| *caller != source.caller);
        self.answered = [Some((source.caller, now)), other];
        if !self.requests.contains(&source.request) {
            push_bounded(&mut self.requests, source.request, MOST_REQUESTS);
        }
        self.failures = Vec::new();
        self.last_failure = None;
        self.in_a_row = 0;
    }

    /// `threshold` is the breaker's `failure_threshold`.
    pub(crate) fn judge(&mut self, source: RequestKey, reason: Reason, threshold: u64, now: Millis) -> Blame {
        push_bounded(&mut self.failures, (source, false), MOST_FAILURES);
        self.last_failure = Some((reason, now));
        if self.is_confirmed(source, threshold, now) {
            self.in_a_row = self.in_a_row.saturating_add(1);
            return Blame::Target { in_a_row: self.in_a_row };
        }
        if let Some((_, is_excused)) = self.failures.last_mut() {
            *is_excused = true;
        }
        Blame::Request
    }

    /// Why this source had better go elsewhere for `pause`, though the target may serve everyone else.
    pub(crate) fn keeps_failing(
        &self,
        source: RequestKey,
        threshold: u64,
        pause: Millis,
        now: Millis,
    ) -> Option<Reason> {
        // Once failures count, the breaker has to hear of them, and decides for everyone.
        let (reason, _) = self.last_failure.filter(|(_, at)| self.in_a_row == 0 && now < at + pause)?;
        let excused = || self.failures.iter().filter(|(_, is_excused)| *is_excused).map(|(failed, _)| failed);
        let of_request = excused().filter(|failed| **failed == source).count() as u64;
        let of_caller = excused().filter(|failed| failed.caller == source.caller).count() as u64;
        (of_request >= threshold || of_caller >= threshold.saturating_mul(2)).then_some(reason)
    }

    pub(crate) fn has_answered_other_than(&self, tenant: u32, now: Millis) -> bool {
        self.recent_callers(now).any(|caller| caller.tenant != tenant)
    }

    fn is_confirmed(&self, source: RequestKey, threshold: u64, now: Millis) -> bool {
        let failed = || self.failures.iter().map(|(failed, _)| failed);
        let mut requests: Vec<u32> = failed().map(|failed| failed.request).collect();
        requests.sort_unstable();
        requests.dedup();
        let fail_now = |caller| failed().any(|failed| failed.caller == caller);
        self.recent_callers(now).next().is_none()
            || self.requests.contains(&source.request)
            || failed().any(|failed| failed.caller.tenant != source.caller.tenant)
            || (self.recent_callers(now).all(fail_now) && requests.len() as u64 > threshold.min(MOST_CONFIRMATIONS))
    }

    fn recent_callers(&self, now: Millis) -> impl Iterator<Item = CallerKey> {
        let recent = self.answered.into_iter().flatten().filter(move |(_, at)| now < at + SUCCESS_COUNTS_FOR);
        recent.map(|(caller, _)| caller)
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, most: usize) {
    if list.len() >= most {
        list.remove(0);
    }
    list.push(item);
}
