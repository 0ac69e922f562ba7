//! The job that makes the checks that are due, one at a time.

use super::check::Check;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::syntax::message::{Callout, Reply};

const SCAN_EVERY: Millis = 200;
/// Past its timeout. A check whose end is never reported must not keep its slot.
const LOST_AFTER: Millis = 5_000;

pub(crate) struct Checker {
    /// Whether it may spend a target's whole timeout on one check.
    may_be_patient: bool,
    wake_at: Millis,
    check: Option<Check>,
}

impl Checker {
    pub(crate) fn new(may_be_patient: bool) -> Self {
        Self { may_be_patient, wake_at: 0, check: None }
    }
}

impl Job for Checker {
    fn wake_at(&self) -> Millis {
        self.check.as_ref().map_or(self.wake_at, |check| check.timeout_at() + LOST_AFTER)
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.callout_dropped(gateway, worker, now);
        // On a round time, so that several checkers share one tick.
        self.wake_at = (now.ms + 1).next_multiple_of(SCAN_EVERY);
        if worker.no_check_at.replace(now.ms) == Some(now.ms) {
            return None;
        }
        let begin = |target| Check::begin(target, self.may_be_patient, gateway, worker, now);
        let (check, callout) = gateway.targets.values().find_map(begin)?;
        worker.no_check_at = None;
        self.check = Some(check);
        Some(callout)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        if let Some(check) = self.check.take() {
            check.end(reply, gateway, worker, now);
        }
    }

    fn callout_dropped(&mut self, _: &Gateway, worker: &mut Worker, now: Now) {
        if let Some(check) = self.check.take() {
            check.drop_unanswered(worker, now);
        }
    }
}
