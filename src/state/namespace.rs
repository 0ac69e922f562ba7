//! Keeps the shared data and the stats of two gateways in one Envoy apart, or notices that they are not.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::shared::Store;
use super::stats::{Meter, StatKind};
use super::worker::Worker;
use crate::config::{Millis, Mount};
use crate::policy::Now;

const KEY: &str = "fusebox/configurations";
const MOST_REMEMBERED: usize = 16;
/// Configurations that load within this time of each other, before any request, are taken to start together.
const START_UP: Millis = 60_000;

/// A store whose keys have a prefix, and a meter whose stats have a label.
pub struct Namespace {
    pub name: String,
    pub store: Rc<dyn Store>,
    pub meter: Rc<dyn Meter>,
}

impl Store for Namespace {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.store.get(&format!("{}:{key}", self.name))
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        self.store.put(&format!("{}:{key}", self.name), value, version)
    }
}

impl Meter for Namespace {
    fn define(&self, kind: StatKind, name: &str) -> u32 {
        self.meter.define(kind, &format!("{name};namespace={};", self.name))
    }

    fn add(&self, id: u32, amount: i64) {
        self.meter.add(id, amount);
    }

    fn record(&self, id: u32, value: u64) {
        self.meter.record(id, value);
    }

    fn read(&self, id: u32) -> u64 {
        self.meter.read(id)
    }
}

/// Hashes of a configuration's text, and of its mount.
#[derive(Serialize, Deserialize)]
struct Loaded {
    text: u64,
    mount: u64,
    at: Millis,
}

/// Notes a configuration. True, in only one VM, if it looks like a second gateway rather than a change to the first.
///
/// Envoy does not say which it is. A second gateway has a mount of its own, or starts together with the first.
pub fn is_second_gateway(text: &[u8], mount: &Mount, worker: &Worker, now: Now) -> bool {
    let (text, mount) = (xxh3_64(text), xxh3_64(format!("{mount:?}").as_bytes()));
    let is_unused = worker.summary.requests.read() == 0;
    let is_second = worker.shared.update(KEY, |loaded: &mut Vec<Loaded>| {
        if loaded.iter().any(|known| known.text == text) {
            return false;
        }
        let starts_together = is_unused && loaded.iter().any(|known| known.at + START_UP > now.ms);
        let has_own_mount = !loaded.is_empty() && loaded.iter().all(|known| known.mount != mount);
        loaded.truncate(MOST_REMEMBERED - 1);
        loaded.insert(0, Loaded { text, mount, at: now.ms });
        starts_together || has_own_mount
    });
    is_second == Some(true)
}
