//! The targets that are left to try: which is next, and when the request waits instead.

mod last_resort;
mod race;
mod trial;

use std::sync::Arc;

use self::race::BeforeRace;
use super::budget_wait::BudgetWait;
use super::candidate::Candidate;
use super::funding::{Funding, Payer, Terms, Unfunded};
use super::notes::{Note, Notes};
use super::retries::{Retries, TransientFailure};
use crate::api::request::Request;
use crate::breaker::{Admission, CallResult, Permit, RequestKey, TargetHandle};
use crate::clock::Now;
use crate::config::{Millis, Route, Strategy, Target};
use crate::exchange::context::EventContext;
use crate::fit::needs::Misfit;
use crate::fit::plan::Plan;
use crate::gateway::Refusal;
use crate::provider::key_ring::Key;
use crate::provider::reason::{Reason, Unavailable};
use crate::routing::{Ticket, uniform};
use crate::store::{Tag, tag};
use crate::translate::skip::Skip;

/// How often one request tries a target again because its connection had been closed.
const MOST_RECONNECTS: u32 = 8;
/// How long a request waits for a target that is only full, before it calls one that is probably down.
const QUEUE_FIRST_FOR: Millis = 2_500;

/// A target that has admitted an attempt, and how the request is put to it.
pub(crate) struct Choice {
    pub candidate: Candidate,
    pub permit: Permit,
    pub funding: Funding,
    pub key: Option<Key>,
    pub plan: Plan,
    /// The timeout, where the attempt is only a copy that tries whether the target still stalls.
    pub trial: Option<Millis>,
}

pub(crate) enum Next {
    Attempt(Box<Choice>),
    /// Until `wake_at`, or until its turn comes in the queue or at a budget.
    Wait,
    Exhausted,
    QueueFull,
}

pub(crate) struct Selection {
    /// The id of the request's ticket in the queue.
    id: u64,
    route: Arc<Route>,
    tenant: Tag,
    pub source: RequestKey,
    draw: u64,
    /// Targets not yet tried, or due another try. A skipped target stays, since it may be usable by the next choice.
    candidates: Vec<Candidate>,
    /// Those that join them once the request has proved too long for a target.
    for_full_window: Vec<Candidate>,
    targets_tried: usize,
    pub notes: Notes,
    pub retries: Retries,
    retry_at: Option<Millis>,
    spill_at: Option<Millis>,
    queued_until: Option<Millis>,
    budget_wait: BudgetWait,
    /// Why the request's own limits, or its tenant's, last refused to pay for a target.
    pub unpaid: Option<Refusal>,
    /// The limits could not pay for a second attempt beside the one under way.
    pub is_rival_unpaid: bool,
    /// When the request first found its last targets shut, and how long the latest search was told to wait for them.
    shut_out_at: Option<Millis>,
    shut_out_for: Option<Millis>,
    before_race: Option<Box<BeforeRace>>,
    wake_at: Option<Millis>,
}

impl Selection {
    pub(crate) fn new(
        id: u64,
        route: Arc<Route>,
        mut candidates: Vec<Candidate>,
        (tenant, source): (&str, RequestKey),
        draw: u64,
    ) -> Self {
        Self {
            id,
            route,
            tenant: tag(tenant),
            source,
            draw,
            for_full_window: candidates.extract_if(.., |candidate| candidate.is_for_full_window).collect(),
            candidates,
            targets_tried: 0,
            notes: Notes::default(),
            retries: Retries::default(),
            retry_at: None,
            spill_at: None,
            queued_until: None,
            budget_wait: BudgetWait::default(),
            unpaid: None,
            is_rival_unpaid: false,
            shut_out_at: None,
            shut_out_for: None,
            before_race: None,
            wake_at: None,
        }
    }

    pub(crate) fn wake_at(&self) -> Option<Millis> {
        self.wake_at
    }

    pub(crate) fn has_target_left(&self) -> bool {
        self.candidates.iter().any(|candidate| self.may_try(candidate)) || self.retries.has_last_resort()
    }

    pub(crate) fn has_usable_target(&self, now: Now) -> bool {
        self.has_usable_target_from(0, now)
    }

    fn has_usable_target_from(&self, position: usize, now: Now) -> bool {
        let mut candidates = self.candidates.iter().skip(position);
        candidates.any(|candidate| self.may_try(candidate) && candidate.target.is_usable(now))
    }

    /// Whether a target was passed over only for being full or newly recovered, and can still be called.
    pub(crate) fn has_postponed_target(&self) -> bool {
        let mut untried = self.candidates.iter().filter(|candidate| candidate.tries == 0 && self.may_try(candidate));
        untried.any(|candidate| candidate.deferred || self.notes.was_full(&candidate.target))
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Target) -> bool) {
        self.candidates.retain(|candidate| keep(&candidate.target.config));
        self.for_full_window.retain(|candidate| keep(&candidate.target.config));
        self.retries.retain(|candidate| keep(&candidate.target.config));
    }

    /// A target that lost a hedge may still be asked to continue a stream. It comes last, since it may be hanging.
    pub(crate) fn put_back(&mut self, candidate: Candidate) {
        self.candidates.push(candidate);
    }

    /// Schedules another try of a target that failed, if it has one left and the wait leaves time for an answer.
    pub(crate) fn retry(
        &mut self,
        candidate: Candidate,
        hint: Option<Millis>,
        deadline: Millis,
        cx: &mut EventContext,
    ) {
        let has_other_target = self.candidates.iter().any(|other| self.may_try(other));
        let next = self.retries.after(TransientFailure { candidate, hint }, has_other_target, deadline, cx);
        self.schedule(next);
    }

    /// False if no target that has failed can be tried again.
    pub(crate) fn retry_last_resort(&mut self, deadline: Millis, now: Millis) -> bool {
        let next = self.retries.last_resort(deadline, now);
        self.schedule(next)
    }

    fn schedule(&mut self, next: Option<(Candidate, Millis)>) -> bool {
        let Some((mut candidate, due)) = next else { return false };
        candidate.tried_keys.clear();
        candidate.doubted_keys.clear();
        self.retry_at = Some(due);
        self.candidates.insert(0, candidate);
        true
    }

    /// Tries the target again at once, and takes nothing from its retries until it has been tried so too often.
    pub(crate) fn reconnect(&mut self, candidate: Candidate, deadline: Millis, cx: &mut EventContext) {
        if u64::from(candidate.tries) <= candidate.retries_made + u64::from(MOST_RECONNECTS) {
            self.put_first(candidate);
        } else {
            self.retry(candidate, None, deadline, cx);
        }
    }

    pub(crate) fn put_first(&mut self, candidate: Candidate) {
        self.candidates.insert(0, candidate);
    }

    pub(crate) fn first_target(&self) -> Option<&Target> {
        self.candidates.first().map(|candidate| &*candidate.target.config)
    }

    pub(crate) fn next(&mut self, payer: &mut Payer, deadline: Millis, cx: &mut EventContext) -> Next {
        let request = &payer.request.body;
        // A hedge is only worth making at once.
        let may_queue = payer.rival.is_none();
        let now = cx.now.ms;
        self.wake_at = self.retry_at.filter(|at| *at > now).or_else(|| self.budget_wait.behind_others_until(now));
        if self.wake_at.is_some() {
            return Next::Wait;
        }
        self.shut_out_for = None;
        self.is_rival_unpaid = false;
        let mut full = Vec::new();
        let mut unavailable = Vec::new();
        let mut position = 0;
        loop {
            if !self.for_full_window.is_empty() && self.notes.has_full_window() {
                self.candidates.splice(position..position, self.for_full_window.drain(..));
            }
            let Some(candidate) = self.candidates.get(position) else { break };
            let target = candidate.target.clone();
            let may_try = self.may_try(candidate);
            let may_avoid = may_try && self.may_defer(candidate, position);
            if let Some(misfit) = may_avoid.then(|| request.misfit(&target.config)).flatten() {
                self.notes.add(Note::of_misfit(&target, misfit));
                self.defer(position);
                continue;
            }
            if let Some(rest) = may_avoid.then(|| payer.request.rest_at(&target.config, cx)).flatten() {
                let note = Note::new(&target, Reason::Resting);
                self.notes.add(Note { cause: Some(rest.reason), until: Some(rest.until), ..note });
                self.defer(position);
                continue;
            }
            let reason_to_avoid = || target.reason_to_avoid(self.source, request.is_stream(), cx.now);
            if let Some(reason) = may_avoid.then(reason_to_avoid).flatten() {
                self.notes.add(Note::new(&target, reason));
                self.defer(position);
                if let Some(choice) = self.next_trial(position, payer, cx) {
                    return Next::Attempt(choice);
                }
                continue;
            }
            let (admission, key) = may_try.then(|| self.admit(candidate, position, cx)).unzip();
            match admission {
                None => {}
                Some(Admission::Granted(permit)) => match self.fund(position, &target, payer, cx) {
                    Ok(funding) => match self.take(position, (permit, funding, key.flatten()), request, cx) {
                        Some(choice) => return self.begin(choice, cx),
                        None => continue,
                    },
                    Err(unfunded) => {
                        permit.end(CallResult::Unknown, &mut cx.worker.rng, cx.now);
                        if let Some(next) = self.go_without(unfunded, payer, deadline, cx) {
                            return next;
                        }
                    }
                },
                // A rest with no cause is the moment that it takes to read a key for the first time.
                Some(Admission::Unavailable(Unavailable { reason: Reason::Resting, until: Some(until), cause }))
                    if until <= candidate.retry_by || cause.is_none() =>
                {
                    self.stop_waiting(cx);
                    self.retry_at = Some(until);
                    self.wake_at = Some(until);
                    return Next::Wait;
                }
                Some(Admission::Unavailable(why)) => {
                    self.notes.add(Note { cause: why.cause, ..Note::new(&target, why.reason) }.with_wait(why, now));
                    unavailable.push(target.state.tag);
                }
                Some(Admission::Ramping) => {
                    self.defer(position);
                    continue;
                }
                Some(Admission::Full) => {
                    self.notes.add(Note::new(&target, Reason::Full));
                    full.push(target.state.tag);
                    let spill_at = *self.spill_at.get_or_insert(now + self.route.spill_after);
                    let has_later = position + 1 < self.candidates.len();
                    if may_queue && has_later && now < spill_at {
                        if self.join_queue(&full, spill_at, cx) {
                            return Next::Wait;
                        }
                        self.spill_at = Some(now);
                    }
                }
            }
            position += 1;
        }
        let until = (may_queue && !full.is_empty())
            .then(|| *self.queued_until.get_or_insert(now + self.route.queue_timeout))
            .filter(|until| now < *until);
        let last_resort_at = until.map(|until| until - self.route.queue_timeout.saturating_sub(QUEUE_FIRST_FOR));
        if last_resort_at.is_some_and(|at| now < at && !unavailable.is_empty() && self.join_queue(&full, at, cx)) {
            return Next::Wait;
        }
        if !payer.request.is_count()
            && let Some(next) = unavailable.into_iter().find_map(|tag| self.next_past_breaker(tag, payer, deadline, cx))
        {
            return next;
        }
        if full.is_empty() || !may_queue {
            self.stop_waiting(cx);
            return Next::Exhausted;
        }
        if until.is_some_and(|until| self.join_queue(&full, until, cx)) {
            return Next::Wait;
        }
        self.stop_waiting(cx);
        Next::QueueFull
    }

    fn fund(
        &self,
        position: usize,
        target: &TargetHandle,
        payer: &mut Payer,
        cx: &mut EventContext,
    ) -> Result<Funding, Unfunded> {
        let may_wait = payer.rival.is_none() && !self.budget_wait.is_over(cx.now.ms);
        let is_last_target = target.config.limits.is_some() && !self.has_usable_target_from(position + 1, cx.now);
        payer.fund(target, Terms { may_wait, turn: self.budget_wait.turn, is_last_target }, cx)
    }

    /// What follows a target that cannot be paid for. `None` moves on to the next.
    fn go_without(
        &mut self,
        unfunded: Unfunded,
        payer: &Payer,
        deadline: Millis,
        cx: &mut EventContext,
    ) -> Option<Next> {
        match unfunded {
            Unfunded::Wait(account) => {
                cx.worker.queue.leave(self.id, cx.now);
                self.wake_at = Some(self.budget_wait.join(&account, (self.id, self.route.queue_size), deadline, cx));
                return Some(Next::Wait);
            }
            Unfunded::ByTarget(note) => self.notes.add(*note),
            Unfunded::ByCaller(_) if payer.rival.is_some() => self.is_rival_unpaid = true,
            Unfunded::ByCaller(refusal) => {
                self.unpaid = Some(refusal);
                // The want of money is no reason for another model to answer.
                if self.notes.all().is_empty() {
                    self.stop_waiting(cx);
                    return Some(Next::Exhausted);
                }
            }
        }
        None
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.wake_at.is_some() && self.wake_at != self.retry_at && !self.waits_for_budget()
    }

    pub(crate) fn waits_for_budget(&self) -> bool {
        self.budget_wait.is_waiting()
    }

    pub(crate) fn stop_waiting(&mut self, cx: &mut EventContext) {
        self.wake_at = None;
        self.retry_at = None;
        self.spill_at = None;
        self.queued_until = None;
        self.budget_wait.leave();
        cx.worker.queue.leave(self.id, cx.now);
    }

    fn may_try(&self, candidate: &Candidate) -> bool {
        candidate.tries > 0 || self.targets_tried < self.route.max_targets
    }

    fn may_defer(&self, candidate: &Candidate, position: usize) -> bool {
        !candidate.deferred && candidate.tries == 0 && position + 1 < self.candidates.len()
    }

    fn defer(&mut self, position: usize) {
        let candidate = self.candidates.remove(position);
        self.candidates.push(Candidate { deferred: true, ..candidate });
    }

    fn admit(&self, candidate: &Candidate, position: usize, cx: &EventContext) -> (Admission, Option<Key>) {
        let key = match candidate.target.choose_key(self.draw, &candidate.tried_keys, cx.now.ms) {
            Ok(key) => key,
            Err(unavailable) => return (Admission::Unavailable(unavailable), None),
        };
        let state = &candidate.target.state;
        // The draw is inverted. With the one that ordered the targets, the first in order would always be the last to
        // defer.
        let ramp_draw = self.may_defer(candidate, position).then(|| uniform(!self.draw, &state.name));
        let ahead = || cx.worker.queue.ahead_of(self.id, state.tag, cx.now);
        let is_last_resort = || !self.has_usable_target_from(position + 1, cx.now);
        (
            candidate.target.admit(
                ramp_draw,
                is_last_resort,
                ahead,
                self.route.strategy == Strategy::LeastBusy,
                cx.now,
            ),
            key,
        )
    }

    /// Only now is the request written for the target, since that takes time. `None` if it cannot take it, or must
    /// wait.
    fn take(
        &mut self,
        position: usize,
        (permit, mut funding, key): (Permit, Funding, Option<Key>),
        request: &Request,
        cx: &mut EventContext,
    ) -> Option<Box<Choice>> {
        let may_defer = self.candidates.get(position).is_some_and(|candidate| self.may_defer(candidate, position));
        let candidate = self.candidates.remove(position);
        let lessons = || candidate.target.state.lessons.read(cx.now.ms);
        let plan = match request.plan(&self.route, &candidate.target.config, &lessons, &candidate.mending, funding.cap)
        {
            Ok(plan) if !(may_defer && plan.is_last_resort()) => plan,
            unfit => {
                permit.end(CallResult::Unknown, &mut cx.worker.rng, cx.now);
                funding.cancel(cx.now);
                match unfit {
                    Ok(_) => {
                        self.notes.add(Note::of_misfit(&candidate.target, Misfit::Lacks(Skip::beyond_model("schema"))));
                        self.candidates.push(Candidate { deferred: true, ..candidate });
                    }
                    // Its refusal says more than that the mend for it led nowhere.
                    Err(_) if candidate.tries > 0 => {}
                    Err(skip) => self.notes.add(Note::of_skip(&candidate.target, skip)),
                }
                return None;
            }
        };
        Some(Box::new(Choice { candidate, permit, funding, key, plan, trial: None }))
    }

    /// The request goes to this target.
    fn begin(&mut self, mut choice: Box<Choice>, cx: &mut EventContext) -> Next {
        let candidate = &mut choice.candidate;
        self.stop_waiting(cx);
        self.budget_wait = BudgetWait::default();
        self.unpaid = None;
        self.targets_tried += usize::from(candidate.tries == 0);
        candidate.tries += 1;
        self.notes.count_failovers_to(&candidate.target);
        Next::Attempt(choice)
    }

    fn join_queue(&mut self, wants: &[Tag], until: Millis, cx: &mut EventContext) -> bool {
        let ticket = Ticket {
            id: self.id,
            worker: cx.worker.shared.worker,
            route: tag(&self.route.name),
            tenant: self.tenant,
            wants: wants.to_vec(),
        };
        self.wake_at = Some(until);
        self.budget_wait.leave();
        cx.worker.queue.wait(&ticket, self.route.queue_size, cx.now)
    }
}
