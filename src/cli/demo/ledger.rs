//! A demo provider's memory: the script still to play, and what it has been asked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::request::Parts;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::script::{Behaviour, ScriptedUsage};

const MOST_RECORDS: usize = 1000;
const MOST_RECORDED_BYTES: usize = 128 << 20;

/// The script and records for one model, or for all the models that have no ledger of their own.
#[derive(Default)]
pub struct Ledger {
    state: Mutex<State>,
    released: watch::Sender<BTreeSet<String>>,
}

#[derive(Default)]
pub struct State {
    pub default: Arc<Behaviour>,
    pub queue: VecDeque<Arc<Behaviour>>,
    pub counts: Counts,
    records: VecDeque<(Parts, Bytes)>,
    recorded_bytes: usize,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    requests: u64,
    active: u64,
    peak: u64,
    /// Calls whose caller left before the script had ended.
    cancelled: u64,
    tokens: ScriptedUsage,
}

impl Ledger {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(self: Arc<Self>, head: Parts, body: Bytes) -> (CallInFlight, Arc<Behaviour>) {
        let mut state = self.state();
        state.counts.requests += 1;
        state.counts.active += 1;
        state.counts.peak = state.counts.peak.max(state.counts.active);
        state.recorded_bytes += body.len();
        state.records.push_back((head, body));
        while state.records.len() > MOST_RECORDS || state.recorded_bytes > MOST_RECORDED_BYTES {
            state.recorded_bytes -= state.records.pop_front().map_or(0, |(_, body)| body.len());
        }
        let behaviour = state.queue.pop_front().unwrap_or_else(|| Arc::clone(&state.default));
        drop(state);
        (CallInFlight { ledger: self, finished: false }, behaviour)
    }

    pub fn release(&self, gate: &str) {
        self.released.send_modify(|gates| gates.extend([gate.to_owned()]));
    }

    pub fn requests(&self) -> Value {
        let describe = |(head, body): &(Parts, Bytes)| {
            let mut headers = BTreeMap::<&str, Vec<_>>::new();
            for (name, value) in &head.headers {
                headers.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
            }
            let headers: BTreeMap<_, _> = headers.into_iter().map(|(name, all)| (name, all.join(", "))).collect();
            let method = head.method.as_str();
            let path = head.uri.to_string();
            json!({ "method": method, "path": path, "headers": headers, "body_base64": BASE64_STANDARD.encode(body) })
        };
        self.state().records.iter().map(describe).collect()
    }
}

/// A call in flight. Dropping it unfinished counts as a cancellation.
pub struct CallInFlight {
    ledger: Arc<Ledger>,
    finished: bool,
}

impl CallInFlight {
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            self.ledger.state().counts.active -= 1;
        }
    }

    pub fn report(&self, usage: ScriptedUsage) {
        let tokens = &mut self.ledger.state().counts.tokens;
        tokens.input = tokens.input.saturating_add(usage.input);
        tokens.cached_input = tokens.cached_input.saturating_add(usage.cached_input);
        tokens.cache_write = tokens.cache_write.saturating_add(usage.cache_write);
        tokens.output = tokens.output.saturating_add(usage.output);
    }

    pub async fn wait_for(&self, gate: &str) {
        // It fails only once the sender has gone, and this call keeps the sender alive.
        let _ = self.ledger.released.subscribe().wait_for(|gates| gates.contains(gate)).await;
    }
}

impl Drop for CallInFlight {
    fn drop(&mut self) {
        if !self.finished {
            self.ledger.state().counts.cancelled += 1;
            self.finish();
        }
    }
}
