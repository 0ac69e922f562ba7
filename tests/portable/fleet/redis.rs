//! A model of what `sync.lua` does in Redis, without its paging and expiry. A change to the script belongs here too.

use std::collections::BTreeMap;

use fusebox::fleet::{CounterEntry, Sums};
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::encode::encode;
use redis_protocol::resp2::types::{OwnedFrame as Frame, Resp2Frame};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize)]
struct ReceivedBatch {
    instance: String,
    number: u64,
    epoch: u64,
    cursor: u64,
    lease: u64,
    since: u64,
    entries: Vec<CounterEntry>,
    swaps: Vec<ReceivedSwap>,
}

#[derive(Deserialize)]
struct ReceivedSwap {
    name: String,
    expected: String,
    text: String,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredTotals {
    since: u64,
    at: u64,
    epoch: u64,
    reserved: u64,
    sums: Sums,
    base: Sums,
    levels: Sums,
}

#[derive(Clone, Default)]
struct Member {
    joined: u64,
    lease_ends: u64,
    /// Its part of each record's `reserved`.
    held: Sums,
}

/// A clone is a snapshot, and the default is an empty server.
#[derive(Clone, Default)]
pub struct FakeRedis {
    /// The record on which every swap loses, as if other instances always wrote first.
    pub contended: Option<&'static str>,
    /// Each record's text, and the version of its last change.
    records: BTreeMap<String, (String, u64)>,
    members: BTreeMap<String, Member>,
    last_batches: BTreeMap<String, u64>,
    version: u64,
    epoch: u64,
    since: Option<u64>,
    now: u64,
}

fn bulk(text: &str) -> Frame {
    Frame::BulkString(text.into())
}

impl FakeRedis {
    /// Answers one command, in RESP.
    pub fn serve(&mut self, command: &[u8], now: u64) -> Vec<u8> {
        self.now = now;
        let Ok(Some((Frame::Array(words), _))) = decode(command) else { panic!("not a command") };
        let reply = match words[0].as_str().unwrap() {
            "SCRIPT" => bulk("hash"),
            "EVALSHA" => self.sync(&serde_json::from_str(words.last().unwrap().as_str().unwrap()).unwrap()),
            other => panic!("unknown command {other}"),
        };
        let mut bytes = vec![0; reply.encode_len(false)];
        encode(&mut bytes, &reply, false).unwrap();
        bytes
    }

    fn sync(&mut self, batch: &ReceivedBatch) -> Frame {
        let (me, now) = (&batch.instance, self.now);
        let applied = self.last_batches.get(me).copied().unwrap_or(0);
        if self.epoch == 0 || batch.epoch > self.epoch || (batch.epoch == self.epoch && applied + 1 < batch.number) {
            self.epoch = now.max(self.epoch + 1).max(batch.epoch + 1);
        }
        self.since = Some(self.since.unwrap_or(now).min(if batch.since > 0 { batch.since } else { now }));
        self.last_batches.insert(me.clone(), applied.max(batch.number));
        let member = self.members.entry(me.clone()).or_insert(Member { joined: now, ..Member::default() });
        member.lease_ends = now + batch.lease;
        self.release_dead_members();

        let (mut names, mut cursor) = (Vec::new(), 0);
        if batch.epoch == self.epoch {
            for entry in &batch.entries {
                if batch.number > applied {
                    self.add(me, entry);
                }
                names.push(entry.name.clone());
            }
            for swap in &batch.swaps {
                if self.text(&swap.name) == swap.expected && self.contended != Some(&swap.name) {
                    self.write(&swap.name, swap.text.clone());
                }
                names.push(swap.name.clone());
            }
            let changed = self.records.iter().filter(|(_, (_, version))| *version > batch.cursor);
            names.extend(changed.map(|(name, _)| name.clone()));
            cursor = self.version;
        }
        let joined = self.members[me].joined;
        let rank = self.members.iter().filter(|(id, member)| (member.joined, *id) < (joined, me)).count();
        let status = json!({
            "now": now, "epoch": self.epoch, "cursor": cursor, "left": 0, "rank": rank,
            "instances": self.members.len(), "joined": joined, "since": self.since,
        });
        Frame::Array(vec![
            bulk(&status.to_string()),
            Frame::Array(names.iter().map(|name| bulk(name)).collect()),
            Frame::Array(names.iter().map(|name| bulk(self.text(name))).collect()),
        ])
    }

    fn release_dead_members(&mut self) {
        let now = self.now;
        let dead: Vec<_> = self.members.extract_if(.., |_, member| member.lease_ends <= now).collect();
        for (name, amount) in dead.into_iter().flat_map(|(_, member)| member.held).filter(|(_, amount)| *amount > 0) {
            self.change_totals(&name, |totals| totals.reserved = totals.reserved.saturating_sub(amount));
        }
    }

    fn add(&mut self, instance: &str, entry: &CounterEntry) {
        let held = self.members.get_mut(instance).unwrap().held.insert(entry.name.clone(), entry.reserved);
        let now = self.now;
        self.change_totals(&entry.name, |totals| {
            for (sum, amount) in &entry.restore {
                let base = totals.base.entry(sum.clone()).or_default();
                *totals.sums.entry(sum.clone()).or_default() += amount.saturating_sub(*base);
                *base = *amount.max(base);
            }
            for (sum, amount) in &entry.add {
                *totals.sums.entry(sum.clone()).or_default() += amount;
            }
            for (rate, used) in &entry.rates {
                let level = totals.levels.entry(rate.clone()).or_default();
                let drained = level.saturating_sub((now - totals.at) * used.limit);
                *level = drained.saturating_add_signed(used.add * 60_000).max(used.at_least);
            }
            totals.at = now;
            totals.reserved = (totals.reserved + entry.reserved).saturating_sub(held.unwrap_or(0));
        });
    }

    fn change_totals(&mut self, name: &str, change: impl FnOnce(&mut StoredTotals)) {
        let new = StoredTotals { since: self.now, at: self.now, ..StoredTotals::default() };
        let stored = if self.text(name).is_empty() { Ok(new) } else { serde_json::from_str(self.text(name)) };
        let Ok(mut totals) = stored else { return };
        if totals.epoch != self.epoch {
            (totals.epoch, totals.base) = (self.epoch, totals.sums.clone());
        }
        change(&mut totals);
        self.write(name, serde_json::to_string(&totals).unwrap());
    }

    pub fn text(&self, name: &str) -> &str {
        self.records.get(name).map_or("", |(text, _)| text)
    }

    pub fn write(&mut self, name: &str, text: String) {
        self.version = (self.version + 1).max(self.now * 1000);
        self.records.insert(name.to_owned(), (text, self.version));
    }
}
