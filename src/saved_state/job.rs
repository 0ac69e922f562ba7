//! Sends spend and forced breakers to `fusebox run`, which writes them to disk.

use super::command::{LEADER, call_command};
use super::format::SavedState;
use super::snapshot;
use crate::clock::Now;
use crate::config::Millis;
use crate::fleet::SyncProgress;
use crate::gateway::{Gateway, Job, Worker};
use crate::syntax::message::{Callout, Reply, pair};

const SAVE_EVERY: Millis = 500;
/// Out of step with the fleet's syncs, so that some tick falls between two.
const WATCH_FLEET_EVERY: Millis = 70;

#[derive(Default)]
pub(crate) struct SaveJob {
    wake_at: Millis,
    is_calling: bool,
    /// How many of the two, the saved spend and then the history, the command knows to be with the fleet.
    handed_over: u8,
}

impl SaveJob {
    fn call(&mut self, method: &str, path: &str, token: &str, body: Vec<u8>) -> Callout {
        self.is_calling = true;
        call_command(method, path, token, body)
    }

    /// Tells the command once Redis has the saved spend, and once it has the history, so that no later start adds them again.
    fn hand_over(&mut self, token: &str, worker: &Worker, now: Now) -> Option<Callout> {
        if self.handed_over >= 2 || self.is_calling {
            return None;
        }
        self.wake_at = now.ms + WATCH_FLEET_EVERY;
        let path = match self.handed_over {
            0 => SyncProgress::has_reported_all(&worker.shared).then_some("/"),
            _ => worker.history.has_handed_over().then_some("/history"),
        };
        path.map(|path| self.call("DELETE", path, token, Vec::new()))
    }
}

impl Job for SaveJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + SAVE_EVERY;
        let token = gateway.config.kept_state()?.token.as_str();
        if gateway.config.fleet.is_some() {
            return self.hand_over(token, worker, now);
        }
        if !LEADER.hold(&worker.shared, now) || self.is_calling {
            return None;
        }
        let failed_reads = worker.shared.failed_reads();
        let body = serde_json::to_vec(&snapshot::take(gateway, worker, now)).ok()?;
        // The path tells the command when the state was taken, so that it can wait for one that has the last request.
        let mut callout = self.call("PUT", &format!("/{}", now.unix_ms), token, body);
        if worker.shared.failed_reads() > failed_reads {
            callout.request.headers.push(pair(SavedState::INCOMPLETE_HEADER, "true"));
        }
        Some(callout)
    }

    /// Each call has the whole state, so the next one makes up for a failure.
    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, _: &mut Worker, _: Now) {
        self.is_calling = false;
        self.handed_over += u8::from(gateway.config.fleet.is_some() && reply.is_some_and(|reply| reply.status == 200));
    }
}
