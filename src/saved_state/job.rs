//! Sends spend and forced breakers to `fusebox run`, which writes them to disk. A module has no file system.

use super::format::SavedState;
use super::snapshot;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::store::LeaderLease;
use crate::syntax::message::{Callout, Outbound, Reply, pair};

const CLUSTER: &str = "fusebox_state";
const LEADER: LeaderLease = LeaderLease("fusebox/duty/save");
const SAVE_EVERY: Millis = 500;
const TIMEOUT: Millis = 5_000;

#[derive(Default)]
pub(crate) struct SaveJob {
    wake_at: Millis,
    is_calling: bool,
}

impl Job for SaveJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + SAVE_EVERY;
        let token = gateway.config.kept_state()?.token.as_str();
        if !LEADER.hold(&worker.shared, now) || self.is_calling {
            return None;
        }
        let failed_reads = worker.shared.failed_reads();
        let body = serde_json::to_vec(&snapshot::take(gateway, worker, now)).ok()?;
        self.is_calling = true;
        // The path tells the command when the state was taken, so that it can wait for one that has the last request.
        let path = pair(":path", format!("/{}", now.unix_ms));
        let mut headers = vec![pair(":method", "PUT"), path, pair(":authority", CLUSTER), pair("authorization", token)];
        if worker.shared.failed_reads() > failed_reads {
            headers.push(pair(SavedState::INCOMPLETE_HEADER, "true"));
        }
        Some(Callout { cluster: CLUSTER.to_owned(), request: Outbound { headers, body }, timeout: TIMEOUT })
    }

    /// Each call has the whole state, so the next one makes up for a failure.
    fn callout_ended(&mut self, _: Option<Reply>, _: &Gateway, _: &mut Worker, _: Now) {
        self.is_calling = false;
    }
}
