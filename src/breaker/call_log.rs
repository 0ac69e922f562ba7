//! One worker's side of the record of a target's calls. Failures are written at once, and answers in batches.

use std::cell::Cell;

use super::calls::{Calls, LastError};
use super::record::Record;
use crate::config::Millis;

/// For each target and worker. The access log has every failure.
const LOG_EVERY: Millis = 1_000;

/// What a failure says about its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureWeight {
    /// Nothing, as in a drill.
    None,
    /// Its request may be the cause.
    Doubtful,
    Confirmed,
}

pub(crate) struct CallLog {
    record: Record<Calls>,
    /// How many, and the time of the last.
    unwritten_answers: Cell<Option<(u64, Millis)>>,
    next_line_at: Cell<Millis>,
}

impl CallLog {
    pub(super) fn new(record: Record<Calls>) -> Self {
        Self { record, unwritten_answers: Cell::default(), next_line_at: Cell::default() }
    }

    pub(crate) fn read(&self) -> Calls {
        self.record.read()
    }

    pub(crate) fn note_answer(&self, now: Millis) {
        self.unwritten_answers.update(|earlier| Some((earlier.map_or(0, |(count, _)| count) + 1, now)));
    }

    pub(super) fn note_failure(&self, error: &LastError, weight: FailureWeight, now: Millis) {
        self.write(|calls| {
            calls.last_error = Some(error.clone());
            if weight != FailureWeight::None {
                calls.add_failure(weight == FailureWeight::Confirmed, now);
            }
        });
    }

    pub(super) fn log_failure(&self, target: &str, error: &LastError, now: Millis) {
        if now >= self.next_line_at.get() {
            self.next_line_at.set(now + LOG_EVERY);
            let ours = error.gateway_request_id.as_ref().map_or("a check".to_owned(), |id| format!("request {id:?}"));
            let theirs = error.request_id.as_ref().map(|id| format!(", the provider's request {id:?}"));
            log::warn!("target {target} failed ({}): {ours}{}", error.brief(), theirs.unwrap_or_default());
        }
    }

    pub(crate) fn forget_failures(&self, now: Millis) {
        self.write(|calls| calls.forget_failures(now));
    }

    pub(crate) fn flush(&self) {
        if self.unwritten_answers.get().is_some() {
            self.write(|_| {});
        }
    }

    fn write(&self, change: impl Fn(&mut Calls)) {
        let answers = self.unwritten_answers.take();
        self.record.update(|calls| {
            if let Some((count, latest)) = answers {
                calls.add_answers(count, latest);
            }
            change(calls);
        });
    }
}
