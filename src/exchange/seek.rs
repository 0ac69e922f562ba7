//! The search for a target that answers: starting calls, hedging them, timing them out and giving up.

use super::action::{Action, Carrier, Reply, Turn, pair};
use super::answer::Answerer;
use super::plan::{Candidate, Next, Note};
use super::refusal::Refusal;
use super::settle::{Setback, TIMER_SLACK};
use super::{Call, Exchange, Phase};
use crate::config::{Millis, Route};
use crate::policy::Reason;
use crate::state::{Outcome, Permit};
use crate::wire;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hedge {
    /// The request has not yet added its share to the route's allowance.
    Possible,
    /// It spent a hedge, which also covers replacing a racer that fails.
    Granted,
    Off,
}

impl Hedge {
    pub fn of(route: &Route) -> Self {
        if route.hedge_after.is_some() && route.hedge_share.0 > 0 { Self::Possible } else { Self::Off }
    }
}

impl Exchange {
    /// Makes whatever move is due. Every event ends with this.
    pub(super) fn advance(&mut self, turn: &mut Turn) {
        if self.is_searching() && self.calls.is_empty() {
            let next = match turn.now.ms < self.deadline {
                true => self.plan.next(true, turn),
                false if self.plan.is_queued() => Next::QueueFull,
                false => Next::Exhausted,
            };
            match next {
                Next::Call(candidate, permit) => self.call(candidate, permit, turn),
                Next::Wait => {}
                Next::Exhausted | Next::QueueFull if self.stream().is_some() => self.give_up_stream(turn),
                Next::Exhausted => self.give_up(turn),
                Next::QueueFull => {
                    let message = "Every usable target is at its concurrency limit, and the queue is full or too slow.";
                    self.refuse(Outcome::Rejected, &Refusal::new(429, "queue_full", message).retry_after(1_000), turn);
                }
            }
        } else if self.hedge_at().or(self.plan.wake_at()).is_some_and(|at| at <= turn.now.ms) {
            self.start_hedge(turn);
        }
        self.close_account(turn);
    }

    pub(super) fn hedge_at(&self) -> Option<Millis> {
        let wanted = self.hedge != Hedge::Off && matches!(self.phase, Phase::Seeking) && self.plan.wake_at().is_none();
        match self.calls.as_slice() {
            [only] if wanted => self.route.config.hedge_after.map(|after| only.began + after),
            _ => None,
        }
    }

    /// True if the route can afford a hedge. A request earns only once, and then cannot hedge unless it is granted.
    pub(super) fn earn_hedges(&mut self, turn: &Turn) -> bool {
        let before = std::mem::replace(&mut self.hedge, Hedge::Off);
        let Ok(mut allowance) = self.route.hedges.try_borrow_mut() else { return false };
        if before == Hedge::Possible {
            allowance.earn(self.route.config.hedge_share, turn.now.ms);
        }
        before == Hedge::Granted || (before == Hedge::Possible && allowance.allows_one())
    }

    fn start_hedge(&mut self, turn: &mut Turn) {
        let paid = self.hedge == Hedge::Granted;
        match self.earn_hedges(turn).then(|| self.plan.next(false, turn)) {
            Some(Next::Call(candidate, permit)) => {
                if let (false, Ok(mut allowance)) = (paid, self.route.hedges.try_borrow_mut()) {
                    allowance.spend();
                    self.route.stats.hedges.add(1);
                }
                self.hedge = Hedge::Granted;
                self.call(candidate, permit, turn);
            }
            Some(Next::Wait) if paid => self.hedge = Hedge::Granted,
            _ => self.plan.stop_waiting(turn),
        }
    }

    fn call(&mut self, candidate: Candidate, permit: Permit, turn: &mut Turn) {
        let (began, timeouts) = (turn.now.ms, candidate.target.config.timeouts);
        let mut call = Call {
            impatient_at: self.request.is_stream().then_some(began + timeouts.first_token),
            gives_up_at: self.deadline.min(began + timeouts.response),
            carrier: None,
            head: None,
            gate: None,
            candidate,
            permit,
            began,
        };
        self.calls_made += 1;
        self.send(&mut call, turn);
        self.calls.push(call);
    }

    pub(super) fn expire_calls(&mut self, turn: &mut Turn) {
        let now = turn.now;
        while let Some(orphan) = super::take(&mut self.orphans, |orphan| orphan.gives_up_at <= now.ms) {
            self.end_orphan(orphan, None, turn);
        }
        while let Some(mut call) = super::take(&mut self.calls, |call| call.wake_at() <= now.ms) {
            if call.gives_up_at <= now.ms || !self.calls.is_empty() || self.plan.has_usable_target(now) {
                self.fail(call, Setback::of(Reason::Timeout), turn);
            } else {
                call.impatient_at = None;
                self.calls.push(call);
            }
        }
    }

    /// The carrier broke, or its response is too large to hold.
    pub fn carrier_failed(&mut self, carrier: Carrier, reason: Reason, turn: &mut Turn) {
        if let Some(call) = self.take_call(carrier) {
            // A callout that times out after its headers looks like a reset.
            let reason = if turn.now.ms + TIMER_SLACK >= call.gives_up_at { Reason::Timeout } else { reason };
            self.fail(call, Setback::of(reason), turn);
        } else if let Some(orphan) = super::take(&mut self.orphans, |orphan| orphan.carrier == Some(carrier)) {
            self.end_orphan(orphan, None, turn);
        }
        self.advance(turn);
    }

    fn give_up(&mut self, turn: &mut Turn) {
        let blames_request =
            self.plan.notes.iter().all(|note| matches!(note.reason, Reason::ContextWindow | Reason::CallerError));
        if let Some(verdict) = self.verdict.take().filter(|_| blames_request) {
            self.conclude(Outcome::CallerError, verdict.status, None, turn);
            return self.reply(verdict, None, turn);
        }
        let refusal = self.all_failed(turn);
        log::info!("request {:?}: {}", self.receipt.request_id, self.plan.trail(None).unwrap_or_default());
        let message = self.route.config.fallback_message.as_deref();
        let Some(body) = message.and_then(|text| wire::fallback_body(&self.request, text, self.id(), turn.now.unix_ms))
        else {
            return self.refuse(Outcome::Failed, &refusal, turn);
        };
        let content_type = if self.request.is_stream() { "text/event-stream" } else { "application/json" };
        let body = if self.request.is_simple() { self.simple_body(&body, None, turn) } else { body };
        let headers = vec![pair("content-type", content_type), pair("x-fusebox-fallback", "true")];
        self.conclude(Outcome::Fallback, 200, Some(refusal.code), turn);
        self.reply(Reply { status: 200, headers, body }, None, turn);
    }

    pub(super) fn reasons(&self) -> String {
        let describe = |note: &Note| {
            let detail = note.detail.as_deref().or(note.cause.map(Reason::label));
            let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
            format!("{}: {}{detail}", note.target.config.name, note.reason.label())
        };
        self.plan.notes.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    fn all_failed(&self, turn: &Turn) -> Refusal {
        let notes = &self.plan.notes;
        let rate_limited = notes.iter().all(|note| note.cause.unwrap_or(note.reason) == Reason::RateLimit);
        let status = if rate_limited && !notes.is_empty() { 429 } else { 503 };
        let late = if turn.now.ms >= self.deadline { " within the route's deadline" } else { "" };
        let soonest = notes.iter().map(|note| note.until.unwrap_or(turn.now.ms)).min();
        let known = notes.iter().any(|note| note.until.is_some()) || status == 429;
        Refusal {
            retry_after: soonest.filter(|_| known).map(|until| until.saturating_sub(turn.now.ms)),
            // An SDK's own retries would triple the calls to providers that are already failing.
            is_final: status == 503 && self.calls_made > 0,
            ..Refusal::new(status, "all_targets_failed", format!("No target could answer{late}. {}.", self.reasons()))
        }
    }

    fn refuse(&mut self, outcome: Outcome, refusal: &Refusal, turn: &mut Turn) {
        self.conclude(outcome, refusal.status, Some(refusal.code), turn);
        self.reply(refusal.reply(self.receipt.api), None, turn);
    }

    pub(super) fn reply(&mut self, mut reply: Reply, answerer: Option<&Answerer>, turn: &mut Turn) {
        self.add_own_headers(&mut reply.headers, answerer, turn);
        self.phase = Phase::Done;
        turn.actions.push(Action::Reply(reply));
    }
}
