//! One VM's part in the sync: when to call Redis, with which commands, and what to say when it fails.

use super::instance::Instance;
use super::link::{self, Link, LinkState, WATCH_EVERY};
use super::message::{Batch, SyncResult};
use super::record::FORMAT;
use super::resp::{self, Frame};
use crate::clock::Now;
use crate::config::{Fleet, Millis, RedisUrl};
use crate::store::{LeaderLease, Shared, Stat, StatKind};
use crate::syntax::message::{Callout, Outbound, Reply, pair};

pub(crate) const SCRIPT: &str = include_str!("sync.lua");
const CLUSTER: &str = "fusebox_redis";
const LEADER: LeaderLease = LeaderLease("fusebox/fleet/duty");
const LONGEST_BACK_OFF: Millis = 1_000;
/// How soon a batch that should follow at once does.
const SOON: Millis = 20;
const LONGEST_ERROR: usize = 200;
const CLUSTER_ADVICE: &str = "CROSSSLOT: this Redis is a cluster, so put fleet.prefix in braces, as in \"{fusebox}\"";

#[derive(Default)]
pub(crate) struct FleetSync {
    wake_at: Millis,
    call_at: Millis,
    call: Option<RedisCall>,
    /// Whether Redis has ever answered this VM, which shows that it runs on a worker.
    is_worker: bool,
    /// The script's hash. It is loaded again after each failure, so that no batch is put in doubt while Redis is away.
    script: Option<Vec<u8>>,
    failures: u64,
    stats: Option<SyncStats>,
}

enum RedisCall {
    LoadScript,
    Batch(Box<Batch>, Millis),
}

struct SyncStats {
    connected: Stat,
    instances: Stat,
    ok: Stat,
    failed: Stat,
}

impl SyncStats {
    fn define(shared: &Shared) -> Self {
        let gauge = |name| Stat::define(&shared.meter, StatKind::Gauge, name, &[]);
        let syncs =
            |outcome| Stat::define(&shared.meter, StatKind::Counter, "fleet_syncs_total", &[("outcome", outcome)]);
        Self {
            connected: gauge("fleet_connected"),
            instances: gauge("fleet_instances"),
            ok: syncs("ok"),
            failed: syncs("failed"),
        }
    }
}

impl FleetSync {
    /// All that the main thread ever learns, so any other error says more.
    const NO_CONNECTION: &str = "the connection failed or was closed; check the address, and TLS on both sides";

    pub(crate) fn wake_at(&self) -> Millis {
        self.wake_at
    }

    /// Whether this VM makes the syncs, which shows that it can reach Redis.
    pub(crate) fn is_led_here(shared: &Shared, now: Now) -> bool {
        LEADER.is_held_here(shared, now)
    }

    /// For a configuration with no fleet.
    pub(crate) fn disable(&mut self, shared: &Shared, now: Now) {
        self.wake_at = now.ms + LONGEST_BACK_OFF;
        shared.membership.set(None);
        if let Some(stats) = self.stats.take() {
            stats.connected.record(0);
            stats.instances.record(0);
        }
    }

    /// Returns the callout to the redis role, if one is due. `callout_ended` must follow.
    pub(crate) fn tick(&mut self, instance: &Instance, url: &RedisUrl, now: Now) -> Option<Callout> {
        let link = self.watch_link(instance, now);
        let is_leader =
            if self.is_worker { LEADER.hold(instance.shared, now) } else { LEADER.is_vacant(instance.shared, now) };
        let is_due = is_leader && self.call.is_none() && now.ms >= self.call_at;
        let commands = link.filter(|_| is_due).and_then(|link| self.begin_call(instance, &link, url, now));
        self.wake_at = match self.call {
            Some(_) => now.ms + SOON,
            None if is_leader => self.call_at.clamp(now.ms + SOON, now.ms + WATCH_EVERY),
            None => now.ms + WATCH_EVERY,
        };
        commands.map(callout)
    }

    pub(crate) fn callout_ended(&mut self, reply: Option<Reply>, instance: Option<&Instance>, now: Now) {
        let replies = match reply.as_ref().map(|reply| (reply.status, reply.body.as_slice())) {
            Some((200, replies)) => Ok(replies),
            Some((502, [])) => Err("the server does not speak Redis's protocol"),
            Some((504, _)) => Err("no answer in time"),
            _ => Err(Self::NO_CONNECTION),
        };
        let (Some(call), Some(instance)) = (self.call.take(), instance) else { return };
        self.is_worker |= replies.is_ok();
        let outcome = replies.map_err(str::to_owned).and_then(resp::last_reply).and_then(|reply| match (call, reply) {
            (RedisCall::LoadScript, Frame::BulkString(hash)) => {
                self.script = Some(hash);
                self.call_at = now.ms;
                Ok(())
            }
            (RedisCall::LoadScript, _) => Err("the server did not load the script".to_owned()),
            (RedisCall::Batch(batch, sent_at), reply) => {
                let result = SyncResult::parse(reply).ok_or("the script's result cannot be read")?;
                if instance.take(&batch, &result, sent_at, now) == Some(true) {
                    self.call_at = now.ms;
                }
                self.failures = 0;
                if let Some(stats) = &self.stats {
                    stats.ok.add(1);
                }
                Ok(())
            }
        });
        if let Err(error) = outcome {
            self.fail(instance, &error, now);
        }
    }

    fn begin_call(&mut self, instance: &Instance, link: &Link, url: &RedisUrl, now: Now) -> Option<Vec<u8>> {
        self.call_at = now.ms + instance.fleet.sync_interval;
        let mut pipeline = signed_in(url);
        let Some(script) = &self.script else {
            if self.is_worker {
                instance.note_breaker_changes(link, now);
            }
            resp::push_command(&mut pipeline, &[b"SCRIPT", b"LOAD", SCRIPT.as_bytes()]);
            self.call = Some(RedisCall::LoadScript);
            return Some(pipeline);
        };
        let batch = instance.batch(link, now)?;
        let keys = ["records", "changes", "instances", "leases", &format!("batch:{}", link.instance)]
            .map(|key| format!("{}:{FORMAT}:{key}", instance.fleet.prefix));
        let count = keys.len().to_string();
        let arguments = [url.database.to_string(), serde_json::to_string(&batch).ok()?];
        let mut words: Vec<&[u8]> = vec![b"EVALSHA", script, count.as_bytes()];
        words.extend(keys.iter().chain(&arguments).map(String::as_bytes));
        resp::push_command(&mut pipeline, &words);
        self.call = Some(RedisCall::Batch(Box::new(batch), now.ms));
        Some(pipeline)
    }

    fn fail(&mut self, instance: &Instance, error: &str, now: Now) {
        self.script = None;
        self.failures += 1;
        self.call_at = now.ms + instance.fleet.sync_interval.saturating_mul(self.failures).min(LONGEST_BACK_OFF);
        let error = plain_error(error);
        // The main thread's calls always fail, which means nothing while a worker may yet get through.
        let counts = instance.shared.update(link::KEY, |link: &mut Link| {
            if self.is_worker || link.error.is_none() || error != Self::NO_CONNECTION {
                link.error = Some(error.clone());
            }
            self.is_worker || link.logged == LinkState::Disconnected
        });
        if let Some(stats) = &self.stats {
            stats.failed.add((counts == Some(true)).into());
        }
    }

    /// Every VM does this, so a lost link is reported even when none is the leader.
    fn watch_link(&mut self, instance: &Instance, now: Now) -> Option<Link> {
        let shared = instance.shared;
        let (link, before) = shared.update(link::KEY, |link: &mut Link| {
            if link.instance.is_empty() {
                link.instance = format!("{:016x}", shared.worker);
                link.began_at = now.ms;
            }
            let state = link.state(instance.fleet, now);
            let before = std::mem::replace(&mut link.logged, state);
            (link.clone(), before)
        })?;
        link.publish(shared, instance.fleet);
        let stats = self.stats.get_or_insert_with(|| SyncStats::define(shared));
        stats.connected.record((link.logged == LinkState::Connected).into());
        stats.instances.record(link.membership.instances);
        match link.logged {
            state if state == before => {}
            LinkState::Connected => log::info!("fleet: connected to Redis as instance {}", link.instance),
            LinkState::Disconnected => {
                log::error!("fleet: disconnected from Redis ({}); serving on local state", link.problem())
            }
            LinkState::Connecting => {}
        }
        Some(link)
    }
}

/// Redis's error, fit for a log.
pub(super) fn plain_error(error: &str) -> String {
    // A server that does not know a command repeats its arguments, and one of them is the password.
    let error = error.split(", with args beginning with").next().unwrap_or_default();
    let error = if error.starts_with("CROSSSLOT") { CLUSTER_ADVICE } else { error };
    error.chars().filter(|letter| !letter.is_control()).take(LONGEST_ERROR).collect()
}

/// The start of a pipeline.
pub(super) fn signed_in(url: &RedisUrl) -> Vec<u8> {
    let mut pipeline = Vec::new();
    if !url.credentials.is_empty() {
        let words = [b"AUTH".as_slice()].into_iter().chain(url.credentials.iter().map(Vec::as_slice));
        resp::push_command(&mut pipeline, &words.collect::<Vec<_>>());
    }
    pipeline
}

pub(super) fn callout(pipeline: Vec<u8>) -> Callout {
    let headers = vec![pair(":method", "POST"), pair(":path", "/"), pair(":authority", CLUSTER)];
    Callout { cluster: CLUSTER.to_owned(), request: Outbound { headers, body: pipeline }, timeout: Fleet::TIMEOUT }
}
