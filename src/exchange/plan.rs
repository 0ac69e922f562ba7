//! Which target a request calls next, when it waits instead, and why it left the others.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::action::Turn;
use crate::config::{Millis, Route, Strategy, Target};
use crate::policy::breaker::{Access, Bar};
use crate::policy::line::{Tag, Ticket, tag};
use crate::policy::order::uniform;
use crate::policy::{Now, Reason};
use crate::state::{Admission, Permit, TargetHandle};

const FIRST_BACK_OFF: Millis = 200;
const LONGEST_RETRY_WAIT: Millis = 5_000;
const SEPARATORS: &AsciiSet = &CONTROLS.add(b',').add(b'=').add(b'%');

/// A target's name as it stands in a header.
pub fn header_text(name: &str) -> String {
    utf8_percent_encode(name, SEPARATORS).to_string()
}

pub struct Candidate {
    pub target: TargetHandle,
    retries: u64,
    tries: u32,
    /// It yielded once to a target that has not just recovered.
    deferred: bool,
    /// Until when its next try waits for a rest that other requests' replies have lengthened.
    retry_by: Millis,
}

impl Candidate {
    pub fn new(target: TargetHandle, retries: u64) -> Self {
        Self { target, retries, tries: 0, deferred: false, retry_by: 0 }
    }
}

/// Why a target is not the one that answers.
pub struct Note {
    pub target: TargetHandle,
    pub reason: Reason,
    /// The reason behind a rest.
    pub cause: Option<Reason>,
    /// When it may be usable again.
    pub until: Option<Millis>,
    pub detail: Option<String>,
    counted: bool,
}

impl Note {
    pub fn new(target: &TargetHandle, reason: Reason) -> Self {
        Self { target: target.clone(), reason, cause: None, until: None, detail: None, counted: false }
    }
}

pub enum Next {
    Call(Candidate, Permit),
    /// Until `wake_at`, or until its turn in the line.
    Wait,
    Exhausted,
    QueueFull,
}

pub struct Plan {
    /// Random, so that it can name the exchange to the relay and the ticket in the line.
    pub id: u64,
    route: Arc<Route>,
    tenant: Tag,
    draw: u64,
    /// Not yet called, or due another try. A skipped target stays, since it may be usable by the next choice.
    candidates: Vec<Candidate>,
    targets_called: usize,
    pub notes: Vec<Note>,
    retry_at: Option<Millis>,
    spill_at: Option<Millis>,
    queued_until: Option<Millis>,
    wake_at: Option<Millis>,
}

impl Plan {
    pub fn new(route: Arc<Route>, candidates: Vec<Candidate>, tenant: &str, draw: u64, turn: &mut Turn) -> Self {
        Self {
            id: turn.worker.rng.u64(..),
            route,
            tenant: tag(tenant),
            draw,
            candidates,
            targets_called: 0,
            notes: Vec::new(),
            retry_at: None,
            spill_at: None,
            queued_until: None,
            wake_at: None,
        }
    }

    pub fn wake_at(&self) -> Option<Millis> {
        self.wake_at
    }

    /// An upper bound on the calls still to come.
    pub fn calls_left(&self) -> u64 {
        self.candidates.iter().map(|candidate| 1 + candidate.retries).sum()
    }

    pub fn has_usable_target(&self, now: Now) -> bool {
        self.has_usable_target_from(0, now)
    }

    fn has_usable_target_from(&self, position: usize, now: Now) -> bool {
        let mut candidates = self.candidates.iter().skip(position);
        candidates.any(|candidate| self.may_call(candidate) && candidate.target.state.is_usable(now))
    }

    /// Whether a target was passed over only for being full or newly recovered, and can still be called.
    pub fn has_postponed_target(&self) -> bool {
        let was_full = |tag| self.notes.iter().any(|note| note.reason == Reason::Full && note.target.state.tag == tag);
        let mut untried = self.candidates.iter().filter(|candidate| candidate.tries == 0 && self.may_call(candidate));
        untried.any(|candidate| candidate.deferred || was_full(candidate.target.state.tag))
    }

    pub fn narrow(&mut self, keep: impl Fn(&Target) -> bool) {
        self.candidates.retain(|candidate| keep(&candidate.target.config));
    }

    /// For a target that lost a hedge. It may still be asked to finish a stream, but last, since it may be hanging.
    pub fn put_back(&mut self, candidate: Candidate) {
        self.candidates.push(candidate);
    }

    /// Schedules another try of a target that failed, if it has one left and the wait leaves time for an answer.
    pub fn retry(&mut self, mut candidate: Candidate, hint: Option<Millis>, deadline: Millis, turn: &mut Turn) {
        let patience = LONGEST_RETRY_WAIT.min(deadline.saturating_sub(turn.now.ms) / 2);
        let longest = FIRST_BACK_OFF.saturating_mul(2_u64.saturating_pow(candidate.tries.saturating_sub(1)));
        let longest = longest.min(LONGEST_RETRY_WAIT);
        let wait = hint.unwrap_or_else(|| turn.worker.rng.u64(longest / 2..=longest));
        let would_be_barred =
            || matches!(candidate.target.state.breaker().access(turn.now.ms + wait), Access::Barred(_));
        if candidate.retries > 0 && wait <= patience && (hint.is_some() || !would_be_barred()) {
            candidate.retries -= 1;
            candidate.retry_by = turn.now.ms + patience;
            self.retry_at = Some(turn.now.ms + wait);
            self.candidates.insert(0, candidate);
        }
    }

    /// What a call showed is kept over a later skip of the same target, which only follows from it.
    pub fn note(&mut self, note: Note) {
        match self.notes.iter_mut().find(|known| known.target.state.tag == note.target.state.tag) {
            Some(known) if Reason::OF_SKIPS.contains(&note.reason) && !Reason::OF_SKIPS.contains(&known.reason) => {
                known.until = note.until;
            }
            Some(known) => *known = Note { counted: known.counted && known.reason == note.reason, ..note },
            None => self.notes.push(note),
        }
    }

    /// The value of `x-fusebox-failover`.
    pub fn trail(&self, answering: Option<&Target>) -> Option<String> {
        let left =
            self.notes.iter().filter(|note| answering.is_none_or(|target| target.name != note.target.config.name));
        let entries: Vec<String> =
            left.map(|note| format!("{}={}", header_text(&note.target.config.name), note.reason.label())).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }

    /// A hedge passes `false` for `may_queue`: it is only worth making at once.
    pub fn next(&mut self, may_queue: bool, turn: &mut Turn) -> Next {
        let now = turn.now.ms;
        self.wake_at = self.retry_at.filter(|at| *at > now);
        if self.wake_at.is_some() {
            return Next::Wait;
        }
        let mut full = Vec::new();
        let mut position = 0;
        while let Some(candidate) = self.candidates.get(position) {
            let target = candidate.target.clone();
            match self.may_call(candidate).then(|| self.ask(candidate, position, turn)) {
                None => {}
                Some(Admission::Granted(permit)) => return self.take(position, permit, turn),
                Some(Admission::Barred(Bar { reason: Reason::Resting, until: Some(until), .. }))
                    if until <= candidate.retry_by =>
                {
                    self.stop_waiting(turn);
                    (self.retry_at, self.wake_at) = (Some(until), Some(until));
                    return Next::Wait;
                }
                Some(Admission::Barred(Bar { reason, cause, until })) => {
                    self.note(Note { cause, until, ..Note::new(&target, reason) });
                }
                Some(Admission::Ramping) => {
                    let candidate = self.candidates.remove(position);
                    self.candidates.push(Candidate { deferred: true, ..candidate });
                    continue;
                }
                Some(Admission::Full) => {
                    self.note(Note::new(&target, Reason::Full));
                    full.push(target.state.tag);
                    let spill_at = *self.spill_at.get_or_insert(now + self.route.spill_after);
                    let has_later = position + 1 < self.candidates.len();
                    if may_queue && has_later && now < spill_at {
                        if self.stand_in_line(&full, spill_at, turn) {
                            return Next::Wait;
                        }
                        self.spill_at = Some(now);
                    }
                }
            }
            position += 1;
        }
        if full.is_empty() || !may_queue {
            self.stop_waiting(turn);
            return Next::Exhausted;
        }
        let until = *self.queued_until.get_or_insert(now + self.route.queue_timeout);
        if now < until && self.stand_in_line(&full, until, turn) {
            return Next::Wait;
        }
        self.stop_waiting(turn);
        Next::QueueFull
    }

    pub fn is_queued(&self) -> bool {
        self.wake_at.is_some() && self.wake_at != self.retry_at
    }

    pub fn stop_waiting(&mut self, turn: &mut Turn) {
        (self.wake_at, self.retry_at, self.spill_at, self.queued_until) = (None, None, None, None);
        turn.worker.queue.leave(self.id, turn.now);
    }

    fn may_call(&self, candidate: &Candidate) -> bool {
        candidate.tries > 0 || self.targets_called < self.route.max_targets
    }

    fn ask(&self, candidate: &Candidate, position: usize, turn: &Turn) -> Admission {
        let state = &candidate.target.state;
        let may_defer = !candidate.deferred && candidate.tries == 0 && position + 1 < self.candidates.len();
        // Not the draw that ordered the targets, or the first in order would always be the last to defer.
        let ramp_draw = may_defer.then(|| uniform(!self.draw, &state.name));
        let ahead = || turn.worker.queue.ahead_of(self.id, state.tag, turn.now);
        let is_last_resort = || !self.has_usable_target_from(position + 1, turn.now);
        state.admit(ramp_draw, is_last_resort, ahead, self.route.strategy == Strategy::LeastBusy, turn.now)
    }

    fn take(&mut self, position: usize, permit: Permit, turn: &mut Turn) -> Next {
        self.stop_waiting(turn);
        let mut candidate = self.candidates.remove(position);
        self.targets_called += usize::from(candidate.tries == 0);
        candidate.tries += 1;
        let chosen = candidate.target.state.tag;
        for note in self.notes.iter_mut().filter(|note| !note.counted && note.target.state.tag != chosen) {
            note.counted = true;
            note.target.state.stats.failovers.add(note.reason.label(), 1);
        }
        Next::Call(candidate, permit)
    }

    fn stand_in_line(&mut self, wants: &[Tag], until: Millis, turn: &mut Turn) -> bool {
        let ticket = Ticket {
            id: self.id,
            worker: turn.worker.shared.worker,
            route: tag(&self.route.name),
            tenant: self.tenant,
            wants: wants.to_vec(),
        };
        self.wake_at = Some(until);
        turn.worker.queue.wait(&ticket, self.route.queue_size, turn.now)
    }
}
