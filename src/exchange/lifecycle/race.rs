//! Attempts that go on side by side: a hedge, a rival for an attempt that is stuck, and a trial.

use super::Exchange;
use crate::breaker::{AttemptError, CallResult, Penalty};
use crate::config::{Millis, NanoUsd, Target};
use crate::exchange::attempt::{Attempt, AttemptId, AttemptState, Attempts};
use crate::exchange::carrier::Transport;
use crate::exchange::context::EventContext;
use crate::exchange::failover::{Choice, Next, Payer};
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;

fn is_running(attempt: &&Attempt) -> bool {
    attempt.is_pending() || matches!(attempt.state(), AttemptState::Streaming(_))
}

/// All attempts of a race may run to their end, so the limits must be able to pay for all.
fn running_cost(attempts: &Attempts) -> Option<(&Target, NanoUsd)> {
    let running = || attempts.iter().filter(is_running);
    let most_cost = running().map(|attempt| attempt.funding.most_cost).fold(0, NanoUsd::saturating_add);
    Some((running().next()?.target(), most_cost))
}

impl Exchange {
    pub(super) fn next_hedge(&mut self, cx: &mut EventContext) -> Option<Box<Choice>> {
        let lone_attempt = self.lone_attempt();
        self.attempts.pending().next()?;
        self.failover.wake_at(lone_attempt).filter(|due| *due <= cx.now.ms)?;
        let written = self.written();
        let payer =
            &mut Payer { request: &self.request, bill: &mut self.bill, written, rival: running_cost(&self.attempts) };
        self.failover.next_hedge(payer, cx)
    }

    /// When the only pending attempt began, as long as the client has been sent no output.
    pub(super) fn lone_attempt(&self) -> Option<Millis> {
        let mut pending = self.attempts.pending();
        pending.next().filter(|_| pending.next().is_none() && !self.response.has_output()).map(|only| only.began)
    }

    /// The next target, once every attempt under way is stuck. In mid-stream it is asked for a continuation.
    pub(super) fn next_rival(&mut self, cx: &mut EventContext) -> Option<Box<Choice>> {
        let running = || self.attempts.iter().filter(is_running);
        running().next().filter(|_| running().all(Attempt::is_stuck))?;
        if self.source().is_some() {
            self.response.stream_mut().filter(|_| self.transport.is_piped())?.writer.prepare_continuation()?;
            self.failover.begin_race(cx.now.ms);
        }
        running().for_each(|attempt| self.failover.note_stuck(attempt.handle()));
        let written = self.written();
        let payer =
            &mut Payer { request: &self.request, bill: &mut self.bill, written, rival: running_cost(&self.attempts) };
        if let Next::Attempt(choice) = self.failover.next(payer, cx) { Some(choice) } else { None }
    }

    /// The stream's source has gone on by itself, or has ended, so what its rivals were asked is out of date.
    pub(super) fn call_off_race(&mut self, source: AttemptId, cx: &mut EventContext) {
        self.cancel_rivals(source, cx);
        self.failover.call_off_race(cx);
    }

    /// Leaves a stuck attempt where the limits can pay for the next one only in its place.
    pub(super) fn leave_if_unpaid(&mut self, id: AttemptId, cx: &mut EventContext) {
        let is_late = |attempt: &Attempt| attempt.is_stuck() && attempt.has_outlasted_patience(cx.now.ms);
        let Some(attempt) = self.attempts.get(id).filter(|it| is_late(it) && self.failover.is_rival_unpaid()) else {
            return;
        };
        if attempt.is_pending() {
            self.fail(id, AttemptError { penalty: Penalty::None, ..AttemptError::new(Reason::Timeout) }, cx);
        } else {
            self.call_off_race(id, cx);
            self.break_stream(Failure::BROKEN, false, cx);
        }
    }

    /// Sends the copy, and leaves it to run on by itself.
    pub(super) fn start_trial(&mut self, choice: Choice, cx: &mut EventContext) {
        let mut attempt = Attempt::new(choice, &self.request, &self.failover, cx.now);
        let id = attempt.id;
        attempt.send(Transport::callout(cx), &self.request, None, &self.failover, cx);
        self.attempts.add(attempt);
        self.cancel(id, CallResult::Unknown, cx);
    }
}
