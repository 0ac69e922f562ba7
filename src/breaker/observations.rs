//! What the workers have seen of one scope: its speed, who it answers, and whether it has fallen silent.
//!
//! A healthy call costs no shared read or write of its own: a worker keeps a copy for 100 ms, and writes one sample of
//! each kind in that time.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::evidence::{Blame, Evidence, RequestKey};
use super::latency::Latency;
use super::record::{CopiedRecord, REFRESH_EVERY, Record};
use super::silence::Silence;
use crate::clock::Now;
use crate::config::{BreakerSettings, Millis};
use crate::provider::reason::Reason;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    whole: Option<Latency>,
    stream: Option<Latency>,
    pub(super) evidence: Evidence,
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
    /// How many were rejected as invalid, or perhaps for their API. Each moves on to the next form of check.
    pub rejections: u32,
    pub last_was_rejected: bool,
}

impl Observed {
    pub(crate) fn latency(&self, is_stream: bool) -> Option<Latency> {
        if is_stream { self.stream } else { self.whole }
    }
}

pub(crate) struct Observations {
    record: CopiedRecord<Observed>,
    /// When this worker may next write a success, a whole reply's time and a stream's.
    success_due: Cell<Millis>,
    whole_due: Cell<Millis>,
    stream_due: Cell<Millis>,
}

impl Observations {
    pub(super) fn new(record: Record<Observed>) -> Self {
        Self {
            record: CopiedRecord::new(record),
            success_due: Cell::default(),
            whole_due: Cell::default(),
            stream_due: Cell::default(),
        }
    }

    pub(crate) fn read(&self, now: Now) -> Rc<Observed> {
        self.record.read(now.ms)
    }

    pub(crate) fn update<T>(&self, now: Now, change: impl FnMut(&mut Observed) -> T) -> Option<T> {
        self.record.update(now.ms, change)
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
}

fn take_turn(due: &Cell<Millis>, now: Now) -> bool {
    let is_due = now.ms >= due.get();
    if is_due {
        due.set(now.ms + REFRESH_EVERY);
    }
    is_due
}
