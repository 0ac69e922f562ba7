//! The search for a target that answers: the order, the deadline, hedges and the queue. It never sees a reply's bytes.

mod budget_wait;
mod candidate;
mod funding;
mod notes;
mod retries;
mod selection;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::candidate::Candidate;
pub(crate) use self::funding::{Funding, Payer};
use self::notes::Note;
pub(crate) use self::notes::{Notes, name_in_header};
use self::selection::Selection;
pub(crate) use self::selection::{Choice, Next};
use super::carrier::TIMER_SLACK;
use super::context::EventContext;
use super::request::ClientRequest;
use crate::breaker::{AttemptError, CallerKey, RequestKey, TargetHandle};
use crate::clock::Now;
use crate::config::{Millis, Target};
use crate::fit::mending::Mending;
use crate::gateway::{Refusal, RouteHandle};
use crate::provider::reason::Reason;
use crate::routing::Outcome;
use crate::store::{Tag, tag};
use crate::translate::skip::SkipCause;

/// A count has an estimate to fall back on, and an agent waits for it.
const COUNT_DEADLINE: Millis = 10_000;
/// The longest `retry-after` that is worth an SDK's sleep. Anthropic's would sleep for any.
const LONGEST_SDK_WAIT: Millis = 60_000;

pub(crate) struct Failover {
    route: Rc<RouteHandle>,
    selection: Selection,
    hedge: Hedge,
    /// The end of the current search, which is for the first output or for a stream's continuation.
    deadline: Millis,
    attempts_made: u32,
    /// The targets that have weighed a doubtful failure of this request.
    doubted_at: Vec<Tag>,
    leaves_retries_to_client: bool,
    /// A dear call has broken off on its way back.
    has_paid_break: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hedge {
    /// The request has not yet added its share to the route's allowance.
    Possible,
    /// The request has spent a hedge, which also covers replacing a racing attempt that fails.
    Granted,
    Off,
}

impl Failover {
    pub(crate) fn new(
        request: &ClientRequest,
        mut candidates: Vec<Candidate>,
        tenant: &str,
        draw: u64,
        now: Millis,
    ) -> Self {
        let config = &request.route_config;
        let model = request.body.model().filter(|_| config.passes_model());
        let caller = CallerKey { tenant: tag(tenant), api: request.body.api() as u8, model: model.map_or(0, tag) };
        let source = RequestKey { caller, request: request.body.fingerprint(caller.tenant.into()) as u32 };
        let mut notes = Notes::default();
        for drilled in candidates.extract_if(.., |it| request.head.drilled.contains(&it.target.config.name)) {
            notes.add(Note::of_drill(&drilled.target));
        }
        let mut selection = Selection::new(request.id, Arc::clone(config), candidates, (tenant, source), draw);
        selection.notes = notes;
        Self {
            route: Rc::clone(&request.route),
            selection,
            hedge: if request.may_be_hedged() && config.hedge_share.0 > 0 { Hedge::Possible } else { Hedge::Off },
            deadline: now + if request.is_count() { config.deadline.min(COUNT_DEADLINE) } else { config.deadline },
            attempts_made: 0,
            doubted_at: Vec::new(),
            leaves_retries_to_client: false,
            has_paid_break: false,
        }
    }

    pub(crate) fn deadline(&self) -> Millis {
        self.deadline
    }

    pub(crate) fn attempts_made(&self) -> u32 {
        self.attempts_made
    }

    pub(crate) fn source(&self) -> RequestKey {
        self.selection.source
    }

    /// `None` after the first call for a target.
    pub(crate) fn source_once_for(&mut self, target: &TargetHandle) -> Option<RequestKey> {
        (!self.doubted_at.contains(&target.state.tag)).then(|| {
            self.doubted_at.push(target.state.tag);
            self.source()
        })
    }

    /// Whether any target may still be tried, even if it is not usable at the moment.
    pub(crate) fn has_target_left(&self) -> bool {
        self.selection.has_target_left()
    }

    /// Whether `next` is about to start another attempt after a failure, with no wait of its own.
    pub(crate) fn is_starting_over(&self, now: Millis) -> bool {
        self.attempts_made > 0 && now < self.deadline && self.selection.wake_at().is_none() && self.has_target_left()
    }

    pub(crate) fn has_usable_target(&self, now: Now) -> bool {
        self.selection.has_usable_target(now)
    }

    pub(crate) fn notes(&self) -> &Notes {
        &self.selection.notes
    }

    /// When a wait ends or a hedge is due. `lone_attempt` is the start of the only attempt, if one could be hedged.
    pub(crate) fn wake_at(&self, lone_attempt: Option<Millis>) -> Option<Millis> {
        let hedge_at = || Some(lone_attempt.filter(|_| self.hedge != Hedge::Off)? + self.route.config.hedge_after?);
        self.selection.wake_at().or_else(hedge_at)
    }

    /// What to do when no attempt is under way, or all that are have got stuck.
    pub(crate) fn next(&mut self, payer: &mut Payer, cx: &mut EventContext) -> Next {
        if self.has_paid_break {
            return Next::Exhausted;
        }
        if cx.now.ms >= self.deadline {
            return if self.selection.is_queued() { Next::QueueFull } else { Next::Exhausted };
        }
        let mut next = self.selection.next(payer, self.deadline, cx);
        while matches!(next, Next::Exhausted) && self.selection.retry_last_resort(self.deadline, cx.now.ms) {
            next = self.selection.next(payer, self.deadline, cx);
        }
        if matches!(next, Next::Exhausted) && self.selection.wait_for_gate(self.deadline, cx.now.ms) {
            next = Next::Wait;
        }
        self.attempts_made += u32::from(matches!(next, Next::Attempt(..)));
        next
    }

    /// A second attempt to race the first, once `wake_at` has come, if the route can afford it.
    pub(crate) fn next_hedge(&mut self, payer: &mut Payer, cx: &mut EventContext) -> Option<Box<Choice>> {
        let is_paid = self.hedge == Hedge::Granted;
        match self.earn_hedges(cx.now.ms).then(|| self.selection.next(payer, self.deadline, cx)) {
            Some(Next::Attempt(choice)) => {
                if let (false, Ok(mut allowance)) = (is_paid, self.route.hedges.try_borrow_mut()) {
                    allowance.spend();
                    self.route.stats.hedges.add(1);
                }
                self.hedge = Hedge::Granted;
                self.attempts_made += 1;
                return Some(choice);
            }
            Some(Next::Wait) if is_paid => self.hedge = Hedge::Granted,
            _ => self.selection.stop_waiting(cx),
        }
        None
    }

    /// True if the route can afford a hedge. A request earns only once, and then cannot hedge unless it is granted one.
    fn earn_hedges(&mut self, now: Millis) -> bool {
        let before = std::mem::replace(&mut self.hedge, Hedge::Off);
        let Ok(mut allowance) = self.route.hedges.try_borrow_mut() else { return false };
        if before == Hedge::Possible {
            allowance.earn(self.route.config.hedge_share, now);
        }
        before == Hedge::Granted || (before == Hedge::Possible && allowance.allows_one())
    }

    /// Takes note of an attempt's timeout. True if the attempt had only the last part of the route's deadline, so that
    /// its target is not to blame.
    pub(crate) fn note_timeout(&mut self, began: Millis, attempt_deadline: Millis, now: Millis) -> bool {
        if now + TIMER_SLACK < self.deadline {
            return false;
        }
        let had_little_time =
            attempt_deadline == self.deadline && self.deadline - began < self.route.config.deadline / 2;
        self.deadline = self.deadline.min(now);
        had_little_time
    }

    /// Call it after the breaker has heard of the failure.
    pub(crate) fn note_failure(&mut self, target: &TargetHandle, error: AttemptError, now: Now) {
        let asked_until = error.hint().map(|wait| now.ms + wait);
        let note = Note { asked_until, detail: error.detail, ..Note::new(target, error.reason) };
        self.selection.notes.add(match target.unavailable(now) {
            Some(unavailable) => note.with_wait(unavailable, now.ms),
            None => note,
        });
    }

    /// The target's attempt goes on, but another is to race it.
    pub(crate) fn note_stuck(&mut self, target: &TargetHandle) {
        self.selection.notes.add(Note::new(target, Reason::Timeout));
    }

    /// Whether only the limits have kept another target from racing the attempt under way.
    pub(crate) fn is_rival_unpaid(&self) -> bool {
        self.selection.is_rival_unpaid
    }

    /// Explains why the targets that lack the request's stored state were never candidates.
    pub(crate) fn note_unfit_targets(&mut self, request: &ClientRequest) {
        for listed in &request.route_config.targets {
            let skip = request.body.fit(&request.route_config, &listed.target).err();
            let skip = skip.filter(|skip| skip.cause == SkipCause::StoredState);
            if let Some((target, skip)) = request.gateway.targets.get(&listed.target.name).zip(skip) {
                self.selection.notes.add(Note::of_skip(target, skip));
            }
        }
    }

    /// `hint` is the wait that the provider asked for.
    pub(crate) fn retry(&mut self, candidate: Candidate, hint: Option<Millis>, cx: &mut EventContext) {
        self.selection.retry(candidate, hint, self.deadline, cx);
    }

    /// A target has timed out. The gateway does not try it again, but an SDK would.
    pub(crate) fn leave_retries_to_client(&mut self) {
        self.leaves_retries_to_client = true;
    }

    /// A hedge that is under way may still answer, but no other attempt begins.
    pub(crate) fn stop_after_paid_break(&mut self) {
        self.has_paid_break = true;
        self.hedge = Hedge::Off;
    }

    pub(crate) fn reconnect(&mut self, candidate: Candidate, cx: &mut EventContext) {
        self.selection.reconnect(candidate, self.deadline, cx);
    }

    /// Asks the target again with these mends: at once, unless another target may keep more of the request's meaning.
    pub(crate) fn retry_mended(&mut self, mut candidate: Candidate, mending: Mending) {
        let is_last_resort = mending.is_last_resort();
        candidate.mending = mending;
        if is_last_resort { self.put_back(candidate) } else { self.put_first(candidate) }
    }

    /// Gives a target its second try at a continuation, at once.
    pub(crate) fn ask_again(&mut self, mut candidate: Candidate, mending: Mending) {
        candidate.mending = mending;
        self.put_first(candidate);
    }

    /// The target that the request would like best.
    pub(crate) fn first_target(&self) -> Option<&Target> {
        self.selection.first_target()
    }

    pub(crate) fn put_first(&mut self, candidate: Candidate) {
        self.selection.put_first(candidate);
    }

    pub(crate) fn put_back(&mut self, candidate: Candidate) {
        self.selection.put_back(candidate);
    }

    /// Rules out every target that `keep` does not accept.
    pub(crate) fn retain(&mut self, keep: impl FnMut(&Target) -> bool) {
        self.selection.retain(keep);
    }

    pub(crate) fn waits_for_budget(&self) -> bool {
        self.selection.waits_for_budget()
    }

    /// Gives the search for a continuation a whole deadline of its own.
    pub(crate) fn restart(&mut self, now: Millis) {
        self.deadline = now + self.route.config.deadline;
    }

    /// The request has output. Any later search waits anew.
    pub(crate) fn stop_waiting(&mut self, cx: &mut EventContext) {
        self.selection.stop_waiting(cx);
        self.selection.forget_search();
    }

    /// Rivals are to continue a stream that has only paused.
    pub(crate) fn begin_race(&mut self, now: Millis) {
        self.restart(now);
        self.selection.begin_race();
    }

    /// Their calls have been cancelled.
    pub(crate) fn call_off_race(&mut self, cx: &mut EventContext) {
        self.selection.call_off_race();
        self.stop_waiting(cx);
    }

    /// The request has its outcome.
    pub(crate) fn end(&mut self, cx: &mut EventContext) {
        self.selection.stop_waiting(cx);
        self.earn_hedges(cx.now.ms);
    }

    /// Whether this target was tried only because one that the request prefers is down or full.
    pub(crate) fn is_fallback(&self, target: &Target) -> bool {
        self.selection.has_postponed_target() || self.notes().about_others(target).any(|note| note.reason.is_outage())
    }

    pub(crate) fn outcome_of_answer_by(&self, target: &Target) -> Outcome {
        if self.notes().about_others(target).next().is_some() { Outcome::FailedOver } else { Outcome::Ok }
    }

    /// The error's message for a stream that no target continued.
    pub(crate) fn why_unfinished(&self) -> String {
        let limit = self.why_unpaid("a continuation");
        format!("The answer broke off and could not be finished. {}.{limit}", self.notes().describe())
    }

    fn why_unpaid(&self, what: &str) -> String {
        let unpaid = self.selection.unpaid.as_ref();
        unpaid.map(|refusal| format!(" The limits could not pay for {what}. {}", refusal.message)).unwrap_or_default()
    }

    /// The error for a request whose first choice could not be paid for.
    pub(crate) fn take_unpaid(&mut self) -> Option<Refusal> {
        let is_first_choice = self.notes().all().is_empty();
        self.selection.unpaid.take_if(|_| is_first_choice)
    }

    /// The error for a request that no target answered.
    pub(crate) fn all_failed(&self, now: Millis) -> Refusal {
        if self.has_paid_break {
            let message = "The provider's reply broke off. It bills for the image, so no second one was asked for.";
            return Refusal { is_final: true, ..Refusal::new(502, "reply_broken", message) };
        }
        let notes: Vec<_> = self.notes().all().iter().filter(|note| note.skip.is_none()).collect();
        let rate_limited = notes.iter().all(|note| note.cause.unwrap_or(note.reason) == Reason::RateLimit);
        let status = if rate_limited && !notes.is_empty() { 429 } else { 503 };
        let late = if now >= self.deadline { " within the route's deadline" } else { "" };
        // A client that called such a provider itself would wait as it was asked, and try again.
        let asked =
            notes.iter().filter_map(|note| note.asked_until).filter(|until| *until <= now + LONGEST_SDK_WAIT).min();
        let soonest = asked.or_else(|| notes.iter().map(|note| note.until.max(note.asked_until).unwrap_or(now)).min());
        let known = notes.iter().any(|note| note.until.or(note.asked_until).is_some()) || status == 429;
        let lacks_retries = asked.is_some() || self.leaves_retries_to_client;
        let message =
            format!("No target could answer{late}. {}.{}", self.notes().describe(), self.why_unpaid("another target"));
        let retry_after = soonest.filter(|_| known).map(|until| until.saturating_sub(now));
        let needs_a_person = |note: &&Note| {
            note.until.is_some() && note.reason != Reason::Full && note.cause.unwrap_or(note.reason).needs_a_person()
        };
        let is_long_wait = retry_after.is_some_and(|wait| wait > LONGEST_SDK_WAIT || notes.iter().all(needs_a_person));
        Refusal {
            retry_after,
            // After the gateway's retries, an SDK's own would triple the calls to providers that are already failing.
            is_final: is_long_wait || (status == 503 && self.selection.retries.have_failed && !lacks_retries),
            ..Refusal::new(status, "all_targets_failed", message)
        }
    }
}
