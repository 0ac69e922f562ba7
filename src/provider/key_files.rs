//! Follows the files that hold secrets. A module has no file system, so a Lua filter on an internal listener reads them.
//!
//! Envoy's own watcher sees only renames. Reading every second also follows a file that is written in place.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use strip_bom::StripBom;

use super::secret::SecretSlot;
use super::tokens::ServiceAccount;
use crate::clock::Now;
use crate::config::{Config, Millis};
use crate::store::{LeaderLease, Shared};
use crate::syntax::message::{Callout, Outbound, Reply, pair};

const CLUSTER: &str = "fusebox_files";
const LEADER: LeaderLease = LeaderLease("fusebox/duty/files");
const TICK: Millis = 100;
const READ_EVERY: Millis = 1_000;
const TIMEOUT: Millis = 5_000;
/// The main thread's VM never gets an answer, so its tries grow rare.
const LONGEST_BACK_OFF: Millis = 10_000;
/// The Lua filter reads one byte more than this.
const LARGEST_FILE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct FileJob {
    wake_at: Millis,
    read_at: Millis,
    back_off: Millis,
    is_calling: bool,
}

impl FileJob {
    pub(crate) fn wake_at(&self) -> Millis {
        self.wake_at
    }

    /// `reaches_listeners` says that this VM has had an answer from an internal listener.
    pub(crate) fn tick(
        &mut self,
        config: &Config,
        shared: &Shared,
        reaches_listeners: bool,
        now: Now,
    ) -> Option<Callout> {
        self.wake_at = now.ms + TICK;
        if !config.needs_files_listener() || (reaches_listeners && !LEADER.hold(shared, now)) || self.is_calling {
            return None;
        }
        let has_new_file =
            || config.secret_files().any(|(_, path)| SecretSlot::of_file(path).read(shared).is_awaited());
        if now.ms < self.read_at && !(reaches_listeners && has_new_file()) {
            return None;
        }
        self.is_calling = true;
        // The listener requires this header. Every route that takes its cluster from it also removes it, so no request
        // that came through one can get the files.
        let mark = pair("x-fusebox-cluster", CLUSTER);
        let headers = vec![pair(":method", "GET"), pair(":path", "/"), pair(":authority", CLUSTER), mark];
        Some(Callout { cluster: CLUSTER.to_owned(), request: Outbound { headers, body: Vec::new() }, timeout: TIMEOUT })
    }

    /// Returns whether the listener answered.
    pub(crate) fn callout_ended(&mut self, reply: Option<Reply>, config: &Config, shared: &Shared, now: Now) -> bool {
        self.is_calling = false;
        let Some(reply) = reply.filter(|reply| reply.status == 200) else {
            self.back_off = (self.back_off * 2).clamp(TICK, LONGEST_BACK_OFF);
            self.read_at = now.ms + self.back_off;
            return false;
        };
        self.read_at = now.ms + READ_EVERY;
        self.back_off = 0;
        if LEADER.hold(shared, now) {
            record_files(&reply, config, shared, now);
        }
        true
    }
}

fn record_files(reply: &Reply, config: &Config, shared: &Shared, now: Now) {
    for [path, content, error] in reply.body.split(|byte| *byte == b'\n').filter_map(fields_of) {
        if let Some((field, path)) = config.secret_files().find(|(_, named)| named.as_bytes() == path) {
            let read = match String::from_utf8_lossy(&error) {
                error if !error.is_empty() => Err(error.into_owned()),
                _ => secret_in(&content, config.is_service_account_file(path)).map_err(str::to_owned),
            };
            record(shared, field, path, read, now);
        }
    }
}

/// A line of the reply holds a file's path, its content and any error, each in base64.
fn fields_of(line: &[u8]) -> Option<[Vec<u8>; 3]> {
    let fields = line.split(|byte| *byte == b' ').map(|field| STANDARD.decode(field).ok());
    fields.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn secret_in(content: &[u8], is_service_account: bool) -> Result<&str, &'static str> {
    let text = str::from_utf8(content).map_err(|_| "it is not UTF-8")?.strip_bom().trim();
    match text {
        "" => Err("it is empty"),
        _ if content.len() > LARGEST_FILE => Err("it is larger than 16 KiB"),
        _ if is_service_account => ServiceAccount::parse(text).map(|_| text),
        _ if text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') => Ok(text),
        _ => Err("it holds a line break or a character that is not ASCII"),
    }
}

fn record(shared: &Shared, field: &str, path: &str, read: Result<&str, String>, now: Now) {
    let slot = SecretSlot::of_file(path);
    match read {
        Ok(value) if slot.store(shared, value, None) => log::info!("{field}: now using the new content of {path}"),
        Ok(_) => {}
        Err(cause) => {
            // Lua puts the path before the system's words.
            let problem = format!("cannot use {path}: {}", cause.trim_start_matches(&format!("{path}: ")));
            if slot.note_problem(shared, &problem) {
                let has_last = slot.read(shared).value(now.ms).is_some();
                log::warn!("{field}: {problem}{}", if has_last { "; keeping its last content" } else { "" });
            }
        }
    }
}
