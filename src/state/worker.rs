//! All that one VM keeps between requests. It outlives each configuration, which is how slots and spend carry over.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::accounts::{AccountState, Accounts};
use super::batching::BatchingMeter;
use super::history::History;
use super::incidents::IncidentLog;
use super::queue::Queue;
use super::shared::{Shared, Store};
use super::stats::{Meter, SummaryStats};
use super::target::TargetState;
use super::target_handle::TargetHandle;
use crate::config::{Millis, Target, Tenant};
use crate::policy::Now;

pub struct Worker {
    pub shared: Rc<Shared>,
    pub rng: fastrand::Rng,
    pub summary: SummaryStats,
    pub queue: Queue,
    pub incidents: IncidentLog,
    /// This VM has had an answer from an internal listener, which the one on Envoy's main thread never does.
    pub(crate) reaches_listeners: bool,
    targets: BTreeMap<String, Rc<TargetState>>,
    accounts: Accounts,
    meter: Rc<BatchingMeter>,
    held_bytes: Rc<Cell<usize>>,
    flush_at: Millis,
}

impl Worker {
    pub const FLUSH_EVERY: Millis = 100;
    /// How soon a slot that another worker gave back is noticed.
    const QUEUE_POLL: Millis = 4;

    pub fn new(store: Rc<dyn Store>, meter: Rc<dyn Meter>, seed: u64, now: Now) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let meter = Rc::new(BatchingMeter::new(meter));
        let shared = Rc::new(Shared::new(store, meter.clone(), rng.u64(..)));
        History::begin(&shared, now);
        Self {
            summary: SummaryStats::define(&shared.meter),
            queue: Queue::new(&shared),
            incidents: IncidentLog::new(&shared),
            reaches_listeners: false,
            targets: BTreeMap::new(),
            accounts: Accounts::default(),
            held_bytes: Rc::default(),
            flush_at: now.ms,
            meter,
            shared,
            rng,
        }
    }

    pub fn register_target(&mut self, target: &Arc<Target>) -> TargetHandle {
        let entry = self.targets.entry(target.name.clone());
        let state = entry.or_insert_with(|| Rc::new(TargetState::new(&self.shared, target)));
        state.reconfigure(target);
        TargetHandle { config: Arc::clone(target), state: Rc::clone(state), keys: None }
    }

    pub fn account(
        &mut self,
        tenant: &Arc<Tenant>,
        name: &str,
        alert_span: Option<Millis>,
        now: Now,
    ) -> Rc<AccountState> {
        self.accounts.open(&self.shared, (tenant, name), alert_span, now)
    }

    pub fn hold_bytes(&self, limit: usize) -> HeldBytes {
        HeldBytes { total: Rc::clone(&self.held_bytes), own: 0, limit }
    }

    pub fn wake_at(&self, now: Now) -> Millis {
        if self.queue.is_empty() { self.flush_at } else { self.flush_at.min(now.ms + Self::QUEUE_POLL) }
    }

    /// Does the periodic work, and returns the waiting requests that should try again.
    pub fn tick(&mut self, now: Now) -> BTreeSet<u64> {
        if now.ms >= self.flush_at {
            self.flush_at = now.ms + Self::FLUSH_EVERY;
            self.meter.flush();
            self.queue.flush(now);
            self.accounts.flush(now);
            self.targets.retain(|_, target| {
                target.flush(now);
                let in_use = Rc::strong_count(target) > 1;
                if !in_use {
                    target.retire();
                }
                in_use
            });
        }
        self.queue.due(self.targets.values(), now)
    }
}

/// One request's part of `limits.max_buffered_bytes`, given back when it is dropped.
pub struct HeldBytes {
    total: Rc<Cell<usize>>,
    own: usize,
    limit: usize,
}

impl HeldBytes {
    pub fn has_room_for(&self, bytes: usize) -> bool {
        bytes <= self.own || self.of_others().saturating_add(bytes) <= self.limit
    }

    /// False, with nothing changed, if the worker has no room.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let fits = self.has_room_for(bytes);
        if fits {
            self.total.set(self.of_others() + bytes);
            self.own = bytes;
        }
        fits
    }

    fn of_others(&self) -> usize {
        self.total.get().saturating_sub(self.own)
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.resize(0);
    }
}
