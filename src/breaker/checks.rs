//! When the gateway checks a target by itself: in a silence, on a schedule, and in trouble until it recovers.

use std::rc::Rc;

use super::circuit::Breaker;
use super::observations::CheckSchedule;
use super::permit::{Admission, Permit};
use super::scope::Scope;
use super::silence::Waits;
use super::target_handle::TargetHandle;
use super::types::{CallResult, Circuit, Force};
use crate::clock::Now;
use crate::config::{Millis, NanoUsd};
use crate::provider::key_ring::Key;
use crate::provider::reason::Reason;

/// After a target appears.
const FIRST_CHECK_AFTER: Millis = 60_000;
/// Between a check that settled nothing and the next.
const RECHECK_AFTER: Millis = 1_000;
/// How long a half-open breaker waits for requests to probe it.
const UNPROBED_FOR: Millis = 3_000;
const IN_TROUBLE_EVERY: Millis = 10_000;
/// A worker looks at once at the trouble that it meets itself, and this often for what the others have met.
const LOOK_EVERY: Millis = 5_000;
/// The default schedule is stretched so that one target's checks cost no more than this in 30 days.
const MONTHLY_COST: NanoUsd = 250_000_000;
const MONTH: Millis = 30 * 86_400_000;

/// The right to make one check.
pub(crate) struct CheckTicket {
    /// `None` for a check that takes no slot, and is no probe.
    permit: Option<Permit>,
    began: Millis,
    waits: Waits,
    /// Calls are overdue.
    pub is_for_silence: bool,
    pub is_stream: bool,
    pub timeout: Millis,
    /// Which form of check to use, counted round.
    pub form: u32,
}

impl CheckTicket {
    /// For the check that decides whether a target rejects everything.
    pub(crate) fn deciding(target: &TargetHandle, now: Now) -> Self {
        let waits = target.waits(false, 0, now);
        let timeout = waits.scheduled_check_timeout();
        Self { permit: None, began: now.ms, waits, is_for_silence: false, is_stream: false, timeout, form: 0 }
    }

    /// Whether its timeout is the target's failure. An earlier one shows only a silence.
    pub(crate) fn blames_timeout(&self, target: &TargetHandle, now: Now) -> bool {
        self.timeout >= self.waits.longest() && !target.scope(now.ms).gave_output_since(self.began)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckResult {
    /// With its cost.
    Answered(NanoUsd),
    /// The target is there, but would not take this request. It may take the check in another form.
    Rejected {
        is_last_form: bool,
    },
    TimedOut,
    Failed {
        result: CallResult,
        may_be_form: bool,
    },
    /// It says nothing about the target: the gateway gave it up, or only its key was at fault.
    Void,
}

impl TargetHandle {
    /// The scopes that are due a check, each as a target with a model to ask for. Most calls read no shared data.
    pub(crate) fn due_checks(&self, now: Now) -> impl Iterator<Item = Self> {
        let models = if self.config.passes_model { self.state.models.placed() } else { Vec::new() };
        let scopes = [Rc::clone(&self.state.whole)].into_iter().chain(models.into_iter().map(|model| model.scope));
        scopes.filter(move |scope| scope.look_at.get() <= now.ms).filter_map(move |scope| {
            let pinned = self.pinned_to(&scope);
            let due_at = pinned.next_check_at(&scope, now).unwrap_or(Millis::MAX);
            scope.look_at.set(if due_at <= now.ms { now.ms + RECHECK_AFTER } else { due_at.min(now.ms + LOOK_EVERY) });
            (due_at <= now.ms).then(|| pinned.with_model_to_check(&scope, now))?
        })
    }

    /// A key that was refused comes first once its rest is over, since only an answer shows that it works again.
    pub(crate) fn key_to_check(&self, draw: u64, now: Now) -> Option<Option<Key>> {
        self.key_in_doubt(now).map(Some).or_else(|| self.choose_key(draw, &[], now.ms).ok())
    }

    /// Only one worker gets a ticket at a time. A patient check has the target's whole timeout, so that it ends even a
    /// silence that is only a slow model's. Quick ones go on beside it, since it may hang for longer than the target.
    pub(crate) fn claim_check(&self, may_be_patient: bool, rng: &mut fastrand::Rng, now: Now) -> Option<CheckTicket> {
        let scope = self.scope(now.ms);
        let silence = scope.silence(now).filter(|silence| silence.check_at() <= now.ms);
        let waits = silence.map_or_else(|| self.waits(false, 0, now), |silence| silence.waits);
        let quick = match silence {
            Some(_) => waits.check_timeout(),
            None if self.config.breaker.detects_hangs => waits.scheduled_check_timeout(),
            None => waits.longest(),
        };
        let permit = match self.admit(None, || false, || 0, false, now) {
            Admission::Granted(permit) => Some(permit),
            Admission::Unavailable(_) if self.scopes(now.ms).all(|it| may_check_past(&it.breaker(), now)) => None,
            // Calls that hang keep every slot, and waiting requests take each one that comes free.
            Admission::Full if silence.is_some() => None,
            _ => return None,
        };
        let seen = scope.observations.read(now).checks;
        let claim = scope.observations.update(now, |observed| {
            (observed.checks.busy_until == seen.busy_until).then(|| {
                observed.checks.busy_until = now.ms + quick + RECHECK_AFTER;
                observed.silence.as_mut().filter(|_| silence.is_some()).is_some_and(|it| it.note_check(now.ms))
            })
        });
        let claim = claim.flatten();
        let is_patient = claim.is_some_and(|is_first| {
            may_be_patient
                && silence.is_some()
                && quick < waits.longest()
                && claim_patience(&scope, is_first, waits, now)
        });
        let mut ticket = CheckTicket {
            permit,
            began: now.ms,
            waits,
            is_for_silence: silence.is_some(),
            is_stream: silence.is_some_and(|silence| silence.is_stream),
            timeout: if is_patient { waits.longest() } else { quick },
            form: seen.rejections,
        };
        if let Some(permit) = ticket.permit.take_if(|_| claim.is_none() || is_patient) {
            permit.end(CallResult::Unknown, rng, now);
        }
        claim.map(|_| ticket)
    }

    pub(crate) fn end_check(&self, ticket: CheckTicket, result: CheckResult, rng: &mut fastrand::Rng, now: Now) {
        let scope = self.scope(now.ms);
        let silence = scope.silence(now);
        let has_spoken = scope.gave_output_since(ticket.began);
        let call_result = match result {
            CheckResult::Answered(_) => CallResult::Good,
            CheckResult::Failed { result, .. } => result,
            CheckResult::TimedOut if silence.is_none() && ticket.blames_timeout(self, now) => {
                CallResult::Bad(Reason::Timeout)
            }
            CheckResult::TimedOut | CheckResult::Rejected { .. } | CheckResult::Void => CallResult::Unknown,
        };
        match ticket.permit {
            Some(permit) => permit.end(call_result, rng, now),
            None if call_result == CallResult::Good => self.scopes(now.ms).for_each(|scope| {
                scope.note_output(now);
                scope.end_wait(now);
            }),
            None => {}
        }
        let took = now.ms.saturating_sub(ticket.began);
        match (result, silence) {
            _ if has_spoken => {}
            (CheckResult::TimedOut, Some(silence)) if silence.is_a_fault(now.ms) => {
                scope.trip(Reason::Timeout, rng, now)
            }
            (CheckResult::TimedOut, None) if call_result == CallResult::Unknown => {
                scope.note_silence(ticket.began, false, ticket.waits, now);
            }
            // Its requests lose every race meanwhile, so only the check can teach that it is slow.
            (CheckResult::Answered(_), Some(_)) if took >= ticket.waits.until_avoided() => {
                scope.observations.note_first_output(ticket.is_stream, took, 0, now);
            }
            _ => {}
        }
        let is_suspect =
            matches!(call_result, CallResult::Bad(_)) && scope.breaker().circuit(now.ms) == Circuit::Closed;
        let is_patient = silence.is_some() && ticket.timeout > ticket.waits.check_timeout();
        if is_patient && result != CheckResult::TimedOut {
            scope.patient_check.update(|until| *until = 0);
        }
        // Other checks have begun since such a one did.
        let is_outdated = result == CheckResult::TimedOut
            && (is_patient || (has_spoken && took > ticket.waits.scheduled_check_timeout()));
        let is_inconclusive =
            matches!(result, CheckResult::TimedOut | CheckResult::Void | CheckResult::Rejected { is_last_form: false });
        scope.look_at.set(now.ms);
        scope.observations.update(now, |observed| {
            observed.silence = observed.silence.filter(|_| is_inconclusive);
            if is_outdated {
                return;
            }
            self.reschedule(&mut observed.checks, result, is_suspect, now);
        });
    }

    /// The provider takes no request for the model that was checked, so there is no recovery to wait for, unless the
    /// whole account may be dead.
    pub(crate) fn release_model(&self, now: Now) {
        if let Some(model) = self.scope(now.ms).model().filter(|model| !self.is_known_to_reject(model)) {
            self.state.models.release(model, now);
        }
    }

    /// With `check_every` written, checks probe a half-open breaker in place of users' requests. A check that is
    /// rejected proves nothing, so then the requests probe again.
    pub(super) fn is_probed_by_checks(&self, scope: &Scope, now: Now) -> bool {
        self.config.checks.is_some_and(|checks| checks.is_written)
            && !scope.observations.read(now).checks.last_was_rejected
            && scope.breaker().circuit(now.ms) == Circuit::HalfOpen
    }

    fn reschedule(&self, schedule: &mut CheckSchedule, result: CheckResult, is_suspect: bool, now: Now) {
        let is_rejected = matches!(result, CheckResult::Rejected { .. });
        let is_unsettled =
            is_suspect || matches!(result, CheckResult::Rejected { is_last_form: false } | CheckResult::Void);
        schedule.due_at = self.config.checks.map(|checks| {
            now.ms
                + match result {
                    _ if is_unsettled => checks.every.min(RECHECK_AFTER),
                    CheckResult::Answered(cost) if !checks.is_written => {
                        checks.every.max(cost.saturating_mul(MONTH) / MONTHLY_COST)
                    }
                    _ => checks.every,
                }
        });
        schedule.busy_until = now.ms + if result == CheckResult::TimedOut { RECHECK_AFTER } else { 0 };
        let moves_on = is_rejected || matches!(result, CheckResult::Failed { may_be_form: true, .. });
        schedule.rejections = schedule.rejections.wrapping_add(moves_on.into());
        schedule.last_was_rejected = is_rejected;
    }

    fn next_check_at(&self, scope: &Scope, now: Now) -> Option<Millis> {
        let for_silence = scope.silence(now).map(|silence| silence.check_at());
        if for_silence.is_none() && self.config.checks.is_none() {
            return None;
        }
        let breaker = scope.breaker();
        if breaker.forced().is_some() || self.out_for_maintenance(now).is_some() {
            return None;
        }
        let scheduled = self.scheduled_check_at(scope, &breaker, now);
        let schedule = scope.observations.read(now).checks;
        let for_trouble = self.config.checks.and_then(|_| self.trouble_check_at(scope, &breaker, schedule, now));
        let wanted = [for_silence, scheduled, for_trouble].into_iter().flatten().min()?;
        Some(wanted.max(schedule.busy_until))
    }

    /// One model speaks for a target that passes any through, so only whole targets have a schedule.
    fn scheduled_check_at(&self, scope: &Scope, breaker: &Breaker, now: Now) -> Option<Millis> {
        let checks = self.config.checks.filter(|_| scope.model().is_none())?;
        if scope.observations.read(now).checks.due_at.is_none() {
            scope.observations.update(now, |observed| {
                observed.checks.due_at.get_or_insert(now.ms + checks.every.min(FIRST_CHECK_AFTER));
                observed.checks.busy_until = observed.checks.busy_until.max(now.ms);
            });
        }
        let schedule = scope.observations.read(now).checks;
        // A reload may have shortened the interval.
        let latest = if checks.is_written { schedule.busy_until + checks.every } else { Millis::MAX };
        let unused_at = breaker.last_output().map_or(0, |at| at + checks.every);
        Some(schedule.due_at?.min(latest).max(unused_at))
    }

    fn trouble_check_at(&self, scope: &Scope, breaker: &Breaker, schedule: CheckSchedule, now: Now) -> Option<Millis> {
        let calls = scope.calls.read();
        let last_call =
            [calls.last_failure, breaker.last_output()].into_iter().flatten().fold(schedule.busy_until, Millis::max);
        let rest_ends = breaker.last_cooldown().map(|cooldown| cooldown.until);
        let due_at = if self.is_probed_by_checks(scope, now) {
            now.ms
        } else if breaker.tripped_at().is_some() {
            let (probes, _) = breaker.probes(now.ms);
            let pause = if schedule.last_was_rejected { IN_TROUBLE_EVERY } else { UNPROBED_FOR };
            if probes > 0 { now.ms + pause } else { last_call.max(breaker.open_until().unwrap_or(0)) + pause }
        } else {
            let is_failing = calls.streak.is_some_and(|streak| !breaker.gave_output_since(streak.last));
            let has_key_in_doubt = || scope.model().is_none() && self.key_in_doubt(now).is_some();
            (is_failing || rest_ends.is_some() || has_key_in_doubt()).then_some(last_call + IN_TROUBLE_EVERY)?
        };
        Some(due_at.max(rest_ends.unwrap_or(0)))
    }

    fn key_in_doubt(&self, now: Now) -> Option<Key> {
        self.keys.as_ref()?.in_doubt(now.ms)
    }

    /// The check of a whole target that passes the model through asks for the model that answered last, or else for
    /// a cheap one from the catalog.
    fn with_model_to_check(mut self, scope: &Scope, now: Now) -> Option<Self> {
        if self.config.passes_model {
            let is_in_service = |scope: &Rc<Scope>| self.pinned_to(scope).is_in_service(now);
            let known =
                self.state.models.placed().into_iter().filter(|model| model.is_known && is_in_service(&model.scope));
            let latest = known.max_by_key(|model| model.kept_until).map(|model| model.scope);
            let own = scope.model().or(latest.as_deref().and_then(Scope::model));
            let cheap = || self.config.provider.cheap_model(scope.observations.read(now).checks.rejections);
            let for_model = self.unpinned().for_model(own.or_else(cheap)?);
            self.config = Some(for_model).filter(|model| model.is_in_service(now))?.config;
        }
        Some(self)
    }

    /// False if an operator has taken it out.
    fn is_in_service(&self, now: Now) -> bool {
        self.out_for_maintenance(now).is_none() && self.breaker(now.ms).forced() != Some(Force::Open)
    }
}

/// A silence's first check is patient, and so is the next one after that has run out.
fn claim_patience(scope: &Scope, is_first: bool, waits: Waits, now: Now) -> bool {
    let claim = |until: &mut Millis| (is_first || *until <= now.ms).then(|| *until = now.ms + waits.longest());
    scope.patient_check.update(claim).flatten().is_some()
}

/// A wait that the provider asked for is kept, and so is the bound on probes.
fn may_check_past(breaker: &Breaker, now: Now) -> bool {
    match breaker.active_cooldown(now.ms) {
        Some(cooldown) => cooldown.reason.needs_a_person(),
        None => breaker.circuit(now.ms) != Circuit::HalfOpen && breaker.forced() != Some(Force::Open),
    }
}
