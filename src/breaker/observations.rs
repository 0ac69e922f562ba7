//! What the workers have seen of one target: its speed, who it answers, and whether it has fallen silent.
//!
//! A healthy call costs no shared read or write of its own: a worker keeps a copy for 100 ms, and writes one sample of
//! each kind in that time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::evidence::{Blame, Evidence, RequestKey};
use super::latency::Latency;
use super::silence::Silence;
use crate::clock::Now;
use crate::config::{BreakerSettings, Millis, Target};
use crate::provider::reason::Reason;
use crate::store::Shared;

const REFRESH_EVERY: Millis = 100;
/// After one connection was found closed, at most this many more are taken for idle ones that went the same way.
const MOST_CLOSED_CONNECTIONS: u32 = 7;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    whole: Option<Latency>,
    stream: Option<Latency>,
    evidence: Evidence,
    pub(crate) silence: Option<Silence>,
    pub(crate) checks: CheckSchedule,
}

/// The gateway's own calls to the target.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CheckSchedule {
    /// No check begins before this, because one is under way or has just ended.
    pub busy_until: Millis,
    /// When `check_every` is next due.
    pub due_at: Option<Millis>,
    /// How many were rejected as invalid, or perhaps for their API. Each moves on to the provider's next API.
    pub rejections: u32,
    pub last_was_rejected: bool,
}

impl Observed {
    pub(crate) fn latency(&self, is_stream: bool) -> Option<Latency> {
        if is_stream { self.stream } else { self.whole }
    }
}

pub(crate) struct Observations {
    shared: Rc<Shared>,
    key: String,
    copy: RefCell<Rc<Observed>>,
    copy_lapses: Cell<Millis>,
    /// When this worker may next write a success, a whole reply's time and a stream's.
    success_due: Cell<Millis>,
    whole_due: Cell<Millis>,
    stream_due: Cell<Millis>,
    /// A request on this worker has met the silence, so this worker sees to its check.
    pub wants_check: Cell<bool>,
    /// The target with that request's model, where it passes the model through.
    pub check_as: RefCell<Option<Arc<Target>>>,
    /// Envoy does not say whether a call got a new connection, so this counts those that calls have left open.
    idle_connections: Cell<u32>,
}

impl Observations {
    pub(crate) fn new(shared: &Rc<Shared>, target: &str) -> Self {
        Self {
            shared: Rc::clone(shared),
            key: format!("fusebox/observed/{target}"),
            copy: RefCell::default(),
            copy_lapses: Cell::default(),
            success_due: Cell::default(),
            whole_due: Cell::default(),
            stream_due: Cell::default(),
            wants_check: Cell::default(),
            check_as: RefCell::default(),
            idle_connections: Cell::default(),
        }
    }

    pub(crate) fn read(&self, now: Now) -> Rc<Observed> {
        if now.ms >= self.copy_lapses.get() {
            self.keep(self.shared.read(&self.key), now);
        }
        self.copy.try_borrow().map(|copy| Rc::clone(&copy)).unwrap_or_default()
    }

    pub(crate) fn update<T>(&self, now: Now, mut change: impl FnMut(&mut Observed) -> T) -> Option<T> {
        let (result, observed) = self.shared.update(&self.key, |it: &mut Observed| (change(it), it.clone()))?;
        self.keep(observed, now);
        Some(result)
    }

    pub(crate) fn note_first_output(&self, is_stream: bool, took: Millis, size: usize, now: Now) {
        if take_turn(if is_stream { &self.stream_due } else { &self.whole_due }, now) {
            self.update(now, |observed| {
                let known = if is_stream { &mut observed.stream } else { &mut observed.whole };
                *known = Some(Latency::learn(*known, took, size, now.ms));
                observed.silence = None;
            });
        }
    }

    pub(crate) fn note_success(&self, source: RequestKey, now: Now) {
        if take_turn(&self.success_due, now) || self.read(now).evidence.would_learn_from(source.caller, now.ms) {
            self.update(now, |observed| observed.evidence.note_success(source, now.ms));
        }
    }

    /// For a failure that the request may have caused.
    pub(crate) fn judge(&self, source: RequestKey, reason: Reason, settings: &BreakerSettings, now: Now) -> Blame {
        let judge = |it: &mut Observed| it.evidence.judge(source, reason, settings.failure_threshold, now.ms);
        self.update(now, judge).unwrap_or(Blame::Request)
    }

    pub(crate) fn keeps_failing(&self, source: RequestKey, settings: &BreakerSettings, now: Now) -> Option<Reason> {
        self.read(now).evidence.keeps_failing(source, settings.failure_threshold, settings.recovery_timeout, now.ms)
    }

    /// A call is being sent. True if it probably gets a connection that was used before.
    pub(crate) fn take_connection(&self) -> bool {
        self.idle_connections.replace(self.idle_connections.get().saturating_sub(1)) > 0
    }

    pub(crate) fn return_connection(&self) {
        self.idle_connections.set(self.idle_connections.get().saturating_add(1));
    }

    pub(crate) fn note_closed_connection(&self) {
        self.idle_connections.set(self.idle_connections.get().min(MOST_CLOSED_CONNECTIONS));
    }

    fn keep(&self, observed: Observed, now: Now) {
        if let Ok(mut copy) = self.copy.try_borrow_mut() {
            *copy = Rc::new(observed);
            self.copy_lapses.set(now.ms + REFRESH_EVERY);
        }
    }
}

fn take_turn(due: &Cell<Millis>, now: Now) -> bool {
    let is_due = now.ms >= due.get();
    if is_due {
        due.set(now.ms + REFRESH_EVERY);
    }
    is_due
}
