//! The wait for an attempt's output: what its target is told of it, and when another target should join in.
//!
//! Nothing is cut here. A model that is only slow goes on, and wins if it is first.

use super::state::{Attempt, AttemptState};
use crate::breaker::{Circuit, Hang, RequestKey, Waits};
use crate::clock::Now;
use crate::config::{Millis, Timeouts};
use crate::exchange::request::ClientRequest;
use crate::provider::reason::Reason;

/// How long an attempt goes without output before the first look, at its start and in mid-stream.
const FIRST_LOOK_AFTER: Millis = 1_000;
const FIRST_LOOK_IN_A_PAUSE: Millis = 5_000;
const LOOK_EVERY: Millis = 500;
/// A target that has answered a check is asked again this much later, while the call still waits.
const OVERDUE_AGAIN_AFTER: Millis = 60_000;

pub(super) struct Watch {
    /// `None` for an attempt whose wait says nothing about its target.
    waits: Option<Waits>,
    look_at: Millis,
    overdue_at: Option<Millis>,
    has_noted_stall: bool,
    is_stuck: bool,
}

impl Watch {
    pub(super) fn new(waits: Option<Waits>) -> Self {
        Self { waits, look_at: 0, overdue_at: None, has_noted_stall: false, is_stuck: false }
    }

    pub(super) fn note_output(&mut self) {
        *self = Self::new(self.waits);
    }
}

impl Attempt {
    /// Whether another target should race it. Only its own output takes that back.
    pub(crate) fn is_stuck(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_stuck)
    }

    /// Whether its target answers nobody, so that it is taken to have done no work on this call.
    pub(super) fn is_in_a_silence(&self, now: Now) -> bool {
        self.is_stuck() && matches!(self.handle().scope(now.ms).hang(None, now), Some(Hang::Silence(_)))
    }

    pub(crate) fn has_outlasted_patience(&self, now: Millis) -> bool {
        self.quiet_since().is_some_and(|since| now >= since + Timeouts::PATIENCE)
    }

    pub(super) fn look_at(&self) -> Option<Millis> {
        let first_after = if self.awaits_first_output() { FIRST_LOOK_AFTER } else { FIRST_LOOK_IN_A_PAUSE };
        Some(self.watch.as_ref()?.look_at.max(self.quiet_since()? + first_after))
    }

    pub(crate) fn look(&mut self, request: &ClientRequest, source: RequestKey, now: Now) {
        let Some(since) = self.quiet_since().filter(|_| self.look_at().is_some_and(|due| due <= now.ms)) else {
            return;
        };
        let Some(mut watch) = self.watch.take() else { return };
        watch.look_at = now.ms + LOOK_EVERY;
        let is_overdue =
            watch.waits.is_some_and(|waits| self.tell_target(&mut watch, waits, (request, source), since, now));
        watch.is_stuck =
            watch.is_stuck || (!request.body.is_dear() && self.needs_rival(request, source, is_overdue, now));
        self.watch = Some(watch);
    }

    /// Its client has given up. No rival will show that an image has stalled, and few clients wait as long as that takes.
    pub(crate) fn note_given_up(&self, request: &ClientRequest, source: RequestKey, since: Millis, now: Now) {
        if request.body.is_dear() && self.watch.as_ref().is_some_and(|watch| watch.waits.is_some()) {
            self.handle().note_stall(source, since, request.body.is_stream(), now);
        }
    }

    fn awaits_first_output(&self) -> bool {
        self.is_pending() && self.held_output.is_none()
    }

    /// `None` unless output is awaited of its provider.
    fn quiet_since(&self) -> Option<Millis> {
        match self.state() {
            AttemptState::Sent | AttemptState::Opening => {
                Some(self.held_output.as_ref().map_or(self.began, |held| *held.end()))
            }
            AttemptState::Streaming(_) if self.decoder.all_finished() || self.may_be_held_up() => None,
            AttemptState::Streaming(progress) => Some(progress.quiet_since()),
            _ => None,
        }
    }

    /// Returns whether its output is overdue.
    fn tell_target(
        &self,
        watch: &mut Watch,
        waits: Waits,
        (request, source): (&ClientRequest, RequestKey),
        since: Millis,
        now: Now,
    ) -> bool {
        let is_stream = request.body.is_stream();
        let (until_overdue, until_stalled) = match self.awaits_first_output() {
            true => (waits.until_overdue(), waits.until_stalled(is_stream)),
            false => (waits.longest_pause(), waits.longest_pause()),
        };
        let until_stalled = until_stalled.max(request.body.time_for_its_work());
        if now.ms >= since + until_stalled && !watch.has_noted_stall {
            watch.has_noted_stall = self.handle().note_stall(source, since, is_stream, now);
        }
        let is_overdue = now.ms >= since + until_overdue;
        if is_overdue && watch.overdue_at.is_none_or(|at| now.ms >= at + OVERDUE_AGAIN_AFTER) {
            let since = if watch.overdue_at.is_some() { now.ms - until_overdue } else { since };
            self.handle().note_overdue(since, is_stream, waits, now);
            watch.overdue_at = Some(now.ms);
        }
        is_overdue
    }

    fn needs_rival(&self, request: &ClientRequest, source: RequestKey, is_overdue: bool, now: Now) -> bool {
        let is_stream = request.body.is_stream();
        let scope = self.handle().scope(now.ms);
        let has_timed_out = || {
            let breaker = scope.breaker();
            breaker.circuit(now.ms) == Circuit::Open && breaker.last_failure() == Some(Reason::Timeout)
        };
        let timeouts = self.target().timeouts;
        let limit = if self.is_pending() { timeouts.first_token } else { timeouts.idle };
        let is_late_stream = is_stream && limit.is_none() && !self.hides_progress(request);
        // A whole reply may be a long one, so it has its time until the next target would have too little.
        let is_last_chance = self.is_pending() && now.ms >= self.last_chance_at;
        scope.hang(Some((source, is_stream)), now).is_some()
            || (is_overdue && has_timed_out())
            || is_last_chance
            || (self.has_outlasted_patience(now.ms)
                && (is_late_stream || self.handle().circuit(now.ms) == Circuit::Open))
    }
}
