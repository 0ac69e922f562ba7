//! Keeps the history in step with its archive: Redis in a fleet, and otherwise the files of `fusebox run`.

use super::command::{LEADER, call_command};
use crate::clock::Now;
use crate::config::Millis;
use crate::fleet::{FleetSync, RedisArchive, SyncProgress};
use crate::gateway::{Gateway, Job, Worker};
use crate::health::Timeline;
use crate::history::ArchiveRound;
use crate::syntax::message::{Callout, Reply};

const LOOK_EVERY: Millis = 100;
/// Between two rounds that bring the archive news, and between two that only ask for it.
const SEND_EVERY: Millis = 400;
const ASK_EVERY: Millis = 1_000;
/// How soon a round that should follow at once does.
const SOON: Millis = 10;
/// Files lose nothing behind the gateway's back.
const EPOCH_OF_FILES: u64 = 1;

#[derive(Default)]
pub(crate) struct ArchiveJob {
    wake_at: Millis,
    /// When the last call ended. `None` if the next should follow at once.
    called_at: Option<Millis>,
    call: Option<ArchiveCall>,
    redis: RedisArchive,
    /// Redis's last error, so that each is logged once.
    error: Option<String>,
}

enum ArchiveCall {
    LoadScript,
    Redis(ArchiveRound),
    Files(ArchiveRound),
}

impl ArchiveJob {
    fn is_due(&self, worker: &Worker, now: Now) -> bool {
        let Some(since) = self.called_at.map(|at| now.ms.saturating_sub(at)) else { return true };
        since >= ASK_EVERY || (since >= SEND_EVERY && worker.history.has_backlog())
    }

    fn begin_call(&self, gateway: &Gateway, worker: &Worker, now: Now) -> Option<(Callout, ArchiveCall)> {
        let shared = &worker.shared;
        let history = &worker.history;
        let incidents = || Timeline::read(shared).texts();
        let files = gateway.config.kept_state();
        let to_files = |round: ArchiveRound| {
            let body = serde_json::to_vec(&round.request).ok()?;
            Some((call_command("POST", "/", &files?.token, body), ArchiveCall::Files(round)))
        };
        let Some(fleet) = &gateway.config.fleet else {
            return to_files(LEADER.hold(shared, now).then(|| history.begin_round(EPOCH_OF_FILES, &incidents))??);
        };
        let epoch = FleetSync::is_led_here(shared, now).then(|| SyncProgress::epoch(shared))??;
        if files.is_some() && !history.has_imported() {
            return to_files(history.begin_import());
        }
        let url = gateway.secrets.redis.as_ref()?;
        if let Some(callout) = self.redis.load_script(url) {
            return Some((callout, ArchiveCall::LoadScript));
        }
        let round = history.begin_round(epoch, &incidents)?;
        Some((self.redis.call(&round.request, fleet, url)?, ArchiveCall::Redis(round)))
    }

    /// Returns whether the next call should follow at once.
    fn end_call(&mut self, call: ArchiveCall, body: Vec<u8>, worker: &Worker, now: Now) -> Result<bool, String> {
        let (round, json) = match call {
            ArchiveCall::LoadScript => return self.redis.take_script(&body).map(|()| self.error.is_none()),
            ArchiveCall::Redis(round) => (round, self.redis.result(&body)?),
            ArchiveCall::Files(round) => (round, body),
        };
        let answer = serde_json::from_slice(&json).map_err(|_| "the archive's answer cannot be read")?;
        self.error = None;
        Ok(worker.history.end_round(&round, answer, now) == Some(true))
    }
}

impl Job for ArchiveJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + if self.call.is_some() { SOON } else { LOOK_EVERY };
        if !worker.history.is_archived || self.call.is_some() || !self.is_due(worker, now) {
            return None;
        }
        let (callout, call) = self.begin_call(gateway, worker, now)?;
        self.call = Some(call);
        self.wake_at = now.ms + SOON;
        Some(callout)
    }

    /// The fleet's sync, or the command, says so if the archive cannot be reached.
    fn callout_ended(&mut self, reply: Option<Reply>, _: &Gateway, worker: &mut Worker, now: Now) {
        self.called_at = Some(now.ms);
        let (Some(call), Some(reply)) = (self.call.take(), reply.filter(|reply| reply.status == 200)) else { return };
        match self.end_call(call, reply.body, worker, now) {
            Ok(true) => self.called_at = None,
            Ok(false) => {}
            // A Redis that has restarted has forgotten the script.
            Err(error) if error.starts_with("NOSCRIPT") || self.error.as_ref() == Some(&error) => {}
            Err(error) => log::error!("the history is not being kept: {}", self.error.insert(error)),
        }
    }
}
