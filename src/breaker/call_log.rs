//! One worker's side of the record of a target's calls. Failures are written at once, and answers in batches.

use std::cell::Cell;
use std::rc::Rc;

use super::calls::{Calls, LastError};
use crate::config::Millis;
use crate::store::Shared;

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
    shared: Rc<Shared>,
    key: String,
    /// How many, and the time of the last.
    unwritten_answers: Cell<Option<(u64, Millis)>>,
    next_line_at: Cell<Millis>,
}

impl CallLog {
    pub(crate) fn new(shared: &Rc<Shared>, target: &str) -> Self {
        Self {
            shared: Rc::clone(shared),
            key: format!("fusebox/calls/{target}"),
            unwritten_answers: Cell::default(),
            next_line_at: Cell::default(),
        }
    }

    pub(crate) fn read(&self) -> Calls {
        self.shared.read(&self.key)
    }

    pub(crate) fn note_answer(&self, now: Millis) {
        self.unwritten_answers.update(|earlier| Some((earlier.map_or(0, |(count, _)| count) + 1, now)));
    }

    pub(crate) fn note_failure(&self, target: &str, error: &LastError, weight: FailureWeight, now: Millis) {
        self.write(|calls| {
            calls.last_error = Some(error.clone());
            if weight != FailureWeight::None {
                calls.add_failure(weight == FailureWeight::Confirmed, now);
            }
        });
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
        self.shared.update(&self.key, |calls: &mut Calls| {
            if let Some((count, latest)) = answers {
                calls.add_answers(count, latest);
            }
            change(calls);
        });
    }
}
