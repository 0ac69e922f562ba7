//! What follows from a target's observations: which requests avoid it, and when the gateway checks it by itself.

use std::sync::Arc;

use super::circuit::Breaker;
use super::evidence::RequestKey;
use super::observations::Observed;
use super::silence::{Silence, Waits};
use super::target::{Admission, CallResult, Permit};
use super::target_handle::TargetHandle;
use super::types::Circuit;
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::reason::Reason;

/// Between a check that failed and the next, while the breaker has yet to open or the target is silent.
const RECHECK_AFTER: Millis = 1_000;

/// The right to make one check.
pub(crate) struct CheckTicket {
    /// `None` while the breaker admits no call.
    permit: Option<Permit>,
    pub is_stream: bool,
    pub timeout: Millis,
    /// Which of the provider's APIs to use, counted round.
    pub api_number: u32,
}

impl CheckTicket {
    /// For the check that decides whether a target rejects everything. It takes no slot, and is no probe.
    pub(crate) fn deciding(target: &TargetHandle, now: Now) -> Self {
        let timeout = target.waits(false, 0, now).scheduled_check_timeout();
        Self { permit: None, is_stream: false, timeout, api_number: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckResult {
    Answered,
    /// The target is there, but would not take this request.
    Rejected,
    TimedOut,
    Failed(CallResult),
}

impl TargetHandle {
    pub(crate) fn waits(&self, is_stream: bool, size: usize, now: Now) -> Waits {
        let latency = self.state.observations.read(now).latency(is_stream);
        let timeouts = self.config.timeouts;
        Waits::new(latency.map(|latency| latency.slow(size)), timeouts.first_token.min(timeouts.response))
    }

    /// 0 while it is unknown, so that such a target is tried and measured.
    pub(crate) fn usual_time(&self, is_stream: bool, size: usize, now: Now) -> Millis {
        self.state.observations.read(now).latency(is_stream).map_or(0, |latency| latency.usual(size))
    }

    /// A call that began then has had no output for longer than is usual.
    pub(crate) fn note_overdue(&self, began: Millis, is_stream: bool, waits: Waits, now: Now) {
        let breaker = self.state.breaker();
        let observations = &self.state.observations;
        if !breaker.gave_output_since(began) {
            self.want_check(true);
            observations.update(now, |observed| {
                let known = silence(observed, &breaker);
                observed.silence = Some(Silence::add_overdue_call(known, began, is_stream, waits));
            });
        }
    }

    /// Why a request that has another target should try that first.
    pub(crate) fn reason_to_avoid(&self, source: RequestKey, now: Now) -> Option<Reason> {
        let observations = &self.state.observations;
        let observed = observations.read(now);
        let keeps_failing = observations.keeps_failing(source, &self.config.breaker, now);
        if observed.silence.is_none() && keeps_failing.is_none() && self.config.check_every.is_none() {
            return None;
        }
        let breaker = self.state.breaker();
        if breaker.forced().is_some() || breaker.circuit(now.ms) == Circuit::Open {
            self.want_check(observed.silence.is_some());
            return None;
        }
        if self.config.breaker.detects_hangs && silence(&observed, &breaker).is_some_and(|it| it.is_avoided(now.ms)) {
            self.want_check(true);
            return Some(Reason::Timeout);
        }
        keeps_failing.or(self.is_probed_by_checks(&observed, &breaker, now).then_some(Reason::Open))
    }

    /// A silence that has lasted long enough for the gateway to check the target.
    pub(crate) fn silence_under_check(&self, breaker: &Breaker, now: Now) -> Option<Silence> {
        silence(&self.state.observations.read(now), breaker).filter(|silence| silence.needs_check(now.ms))
    }

    fn want_check(&self, is_wanted: bool) {
        self.state.observations.wants_check.set(is_wanted);
        self.state.observations.check_as.replace(self.config.passes_model.then(|| Arc::clone(&self.config)));
    }

    /// With a model to ask for, if it has none of its own: that of the request which met the silence.
    pub(crate) fn to_check(&self) -> Option<Self> {
        if !self.config.passes_model {
            return Some(self.clone());
        }
        let met = self.state.observations.check_as.try_borrow().ok()?;
        Some(Self { config: Arc::new(self.config.for_model(&met.as_ref()?.model)), ..self.clone() })
    }

    /// Reads no shared data, so it can be asked often and of every target.
    pub(crate) fn may_need_check(&self) -> bool {
        let is_wanted = self.state.observations.wants_check.get() || self.state.rejections.wants_check.get();
        is_wanted || self.config.check_every.is_some()
    }

    /// Only one worker gets a ticket at a time.
    pub(crate) fn claim_check(&self, rng: &mut fastrand::Rng, now: Now) -> Option<CheckTicket> {
        let observations = &self.state.observations;
        let observed = observations.read(now);
        let breaker = self.state.breaker();
        let silent = silence(&observed, &breaker);
        observations.wants_check.set(observations.wants_check.get() && silent.is_some());
        if let (Some(every), None) = (self.config.check_every, observed.checks.due_at) {
            observations.update(now, |Observed { checks, .. }| {
                checks.due_at = Some(now.ms + every);
                checks.busy_until = checks.busy_until.max(now.ms);
            });
        }
        if !self.is_check_due(&observed, &breaker, now) {
            return None;
        }
        let permit = match self.state.admit(None, || false, || 0, false, now) {
            Admission::Granted(permit) => Some(permit),
            Admission::Unavailable(_) if may_check_while_unavailable(&breaker, now) => None,
            // Calls that hang keep every slot, and waiting requests take each one that comes free.
            Admission::Full if silent.is_some() => None,
            _ => return None,
        };
        let timeout = match silent {
            Some(silence) => silence.waits.check_timeout(),
            None => self.waits(false, 0, now).scheduled_check_timeout(),
        };
        let is_claimed = observations.update(now, |observed| {
            let is_due = self.is_check_due(observed, &breaker, now);
            if is_due {
                observed.checks.busy_until = now.ms + timeout + RECHECK_AFTER;
                if let Some(silence) = &mut observed.silence {
                    silence.note_check(now.ms);
                }
            }
            is_due
        });
        if is_claimed != Some(true) {
            if let Some(permit) = permit {
                permit.end(CallResult::Unknown, rng, now);
            }
            return None;
        }
        observations.wants_check.set(false);
        let is_stream = silent.is_some_and(|silence| silence.is_stream);
        Some(CheckTicket { permit, is_stream, timeout, api_number: observed.checks.rejections })
    }

    /// `is_indispensable` says that a route has no other target. A server with one slot keeps a check waiting behind a
    /// long answer, so a check's timeout alone must not leave that route with nothing.
    pub(crate) fn end_check(
        &self,
        ticket: CheckTicket,
        result: CheckResult,
        is_indispensable: bool,
        rng: &mut fastrand::Rng,
        now: Now,
    ) {
        let may_trip = result == CheckResult::TimedOut && ticket.permit.is_some() && !is_indispensable;
        let silent = silence(&self.state.observations.read(now), &self.state.breaker());
        let call_result = match (result, silent) {
            (CheckResult::Answered, _) => CallResult::Good,
            (CheckResult::Failed(call_result), _) => call_result,
            (CheckResult::TimedOut, None) => CallResult::Bad(Reason::Timeout),
            (CheckResult::TimedOut, Some(_)) | (CheckResult::Rejected, _) => CallResult::Unknown,
        };
        match ticket.permit {
            Some(permit) => permit.end(call_result, rng, now),
            None if call_result == CallResult::Good => self.state.end_wait(now),
            None => {}
        }
        if may_trip && silent.is_some_and(|silence| silence.is_proven_by_a_timeout(now.ms)) {
            self.state.trip(Reason::Timeout, rng, now);
        }
        let is_suspect =
            matches!(call_result, CallResult::Bad(_)) && self.state.breaker().circuit(now.ms) == Circuit::Closed;
        self.state.observations.update(now, |observed| {
            let checks = &mut observed.checks;
            let is_rejected = result == CheckResult::Rejected;
            let wait = |every: Millis| if is_suspect { every.min(RECHECK_AFTER) } else { every };
            checks.due_at = self.config.check_every.map(|every| now.ms + wait(every));
            checks.busy_until = now.ms + if result == CheckResult::TimedOut { RECHECK_AFTER } else { 0 };
            // A key or a model may be good for only one of the provider's APIs.
            let may_be_wrong_api =
                is_rejected || matches!(call_result, CallResult::Bad(Reason::Auth | Reason::UnknownModel));
            checks.rejections = checks.rejections.wrapping_add(may_be_wrong_api.into());
            checks.last_was_rejected = is_rejected;
            observed.silence = observed.silence.filter(|_| result == CheckResult::TimedOut);
        });
    }

    fn is_check_due(&self, observed: &Observed, breaker: &Breaker, now: Now) -> bool {
        let for_silence = silence(observed, breaker).is_some_and(|silence| silence.needs_check(now.ms));
        let is_scheduled = self.config.check_every.zip(observed.checks.due_at).is_some_and(|(every, due)| {
            now.ms >= due.min(observed.checks.busy_until + every)
                && !breaker.gave_output_since(now.ms.saturating_sub(every))
        });
        let is_wanted = for_silence || is_scheduled || self.is_probed_by_checks(observed, breaker, now);
        is_wanted && now.ms >= observed.checks.busy_until && breaker.forced().is_none()
    }

    /// A check that is rejected proves nothing, so users' requests then probe as they do without checks.
    fn is_probed_by_checks(&self, observed: &Observed, breaker: &Breaker, now: Now) -> bool {
        let has_checks = self.config.check_every.is_some() && !observed.checks.last_was_rejected;
        has_checks && breaker.circuit(now.ms) == Circuit::HalfOpen
    }
}

fn silence(observed: &Observed, breaker: &Breaker) -> Option<Silence> {
    observed.silence.filter(|silence| !breaker.gave_output_since(silence.since))
}

/// A wait that the provider asked for is kept, and so is the bound on probes.
fn may_check_while_unavailable(breaker: &Breaker, now: Now) -> bool {
    match breaker.active_cooldown(now.ms) {
        Some(cooldown) => cooldown.reason.needs_a_person(),
        None => breaker.circuit(now.ms) == Circuit::Open,
    }
}
