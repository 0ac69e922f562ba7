//! Notices two gateways in one Envoy that have no namespaces, and so share their state.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::worker::Worker;
use crate::clock::Now;
use crate::config::{Millis, Mount};

const KEY: &str = "fusebox/configurations";

const MOST_REMEMBERED: usize = 16;

/// Configurations that load within this time of each other, before any request, are taken to start together.
const START_UP: Millis = 60_000;

/// Hashes of a configuration's text, and of its mount.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoadedConfig {
    text: u64,
    mount: u64,
    at: Millis,
}

/// Notes a configuration. True, in only one VM, if it looks like a second gateway rather than a change to the first.
///
/// Envoy does not say which it is. A second gateway has a mount of its own, or starts together with the first.
pub(crate) fn is_second_gateway(text: &[u8], mount: &Mount, worker: &Worker, now: Now) -> bool {
    let text = xxh3_64(text);
    let mount = xxh3_64(format!("{mount:?}").as_bytes());
    let is_unused = worker.summary.requests.read() == 0;
    let is_second = worker.shared.update(KEY, |loaded: &mut Vec<LoadedConfig>| {
        if loaded.iter().any(|known| known.text == text) {
            return false;
        }
        let starts_together = is_unused && loaded.iter().any(|known| known.at + START_UP > now.ms);
        let has_own_mount = !loaded.is_empty() && loaded.iter().all(|known| known.mount != mount);
        loaded.truncate(MOST_REMEMBERED - 1);
        loaded.insert(0, LoadedConfig { text, mount, at: now.ms });
        starts_together || has_own_mount
    });
    is_second == Some(true)
}
