//! Checks of targets that have fallen silent, or that have `check_every`. One job makes one check at a time.

use super::check::Check;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::syntax::message::{Callout, Reply};

const SCAN_EVERY: Millis = 200;

#[derive(Default)]
pub(crate) struct Checker {
    wake_at: Millis,
    check: Option<Check>,
}

impl Job for Checker {
    fn wake_at(&self) -> Millis {
        if self.check.is_some() { Millis::MAX } else { self.wake_at }
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        // On a round time, so that several checkers share one tick.
        self.wake_at = (now.ms + 1).next_multiple_of(SCAN_EVERY);
        let (check, callout) =
            gateway.targets.values().find_map(|target| Check::begin(target, gateway, worker, now))?;
        self.check = Some(check);
        Some(callout)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        if let Some(check) = self.check.take() {
            check.end(reply, gateway, worker, now);
        }
    }
}
