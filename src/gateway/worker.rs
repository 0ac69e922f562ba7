//! All that one VM keeps between requests. It outlives each configuration, which is how slots and spend carry over.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::held_bytes::{ByteTotals, HeldBytes};
use super::late_lines::LateLines;
use super::{setup, unreadable};
use crate::billing::{AccountState, Accounts};
use crate::breaker::{BreakerHistory, MaintenanceLog, TargetHandle, TargetState};
use crate::clock::Now;
use crate::config::{Millis, Target, Tenant};
use crate::conversations::Mailbox;
use crate::history::HistoryLog;
use crate::routing::{Batches, Queue, RouteTraffic};
use crate::store::{BatchingMeter, Meter, Shared, Store, SummaryStats, Tag, tag};

/// How many of the targets that have had no calls each flush visits, to keep their gauges current.
const IDLE_TARGETS_PER_FLUSH: usize = 16;

pub struct Worker {
    pub shared: Rc<Shared>,
    pub rng: fastrand::Rng,
    pub summary: SummaryStats,
    pub queue: Queue,
    pub(crate) batches: Batches,
    pub(crate) maintenance: Rc<MaintenanceLog>,
    /// No target was found due a check at this time, so the other checkers need not look.
    pub(crate) no_check_at: Option<Millis>,
    /// This VM has had an answer from an internal listener, which the one on Envoy's main thread never does.
    pub(crate) reaches_listeners: bool,
    pub(crate) late_lines: LateLines,
    pub(crate) history: HistoryLog,
    pub(crate) mailbox: Rc<RefCell<Mailbox>>,
    pub(crate) are_stats_dropped: bool,
    routes: BTreeMap<String, Rc<RouteTraffic>>,
    /// The tag comes first, since the queue knows targets only by that.
    targets: BTreeMap<(Tag, String), Rc<TargetState>>,
    accounts: Accounts,
    meter: Rc<BatchingMeter>,
    held_bytes: Rc<ByteTotals>,
    flush_at: Millis,
    /// Set while any exchange may be waiting for a budget.
    poll_budgets_at: Option<Millis>,
    flushes: usize,
    /// `Shared::failed_reads` at the last flush.
    failed_reads: u64,
}

impl Worker {
    pub const FLUSH_EVERY: Millis = 100;
    /// How soon a slot that another worker gave back is noticed.
    const QUEUE_POLL: Millis = 4;

    /// The same for a part of a budget.
    const BUDGET_POLL: Millis = 20;

    pub fn new(store: Rc<dyn Store>, meter: Rc<dyn Meter>, seed: u64, now: Now) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let meter = Rc::new(BatchingMeter::new(meter));
        let shared = Rc::new(Shared::new(store, meter.clone(), rng.u64(..)));
        BreakerHistory::begin(&shared, now);
        Self {
            summary: SummaryStats::define(&shared.meter),
            queue: Queue::new(&shared),
            batches: Batches::default(),
            maintenance: Rc::new(MaintenanceLog::new(&shared)),
            no_check_at: None,
            reaches_listeners: false,
            late_lines: LateLines::new(&shared),
            history: HistoryLog::new(&shared),
            mailbox: Rc::default(),
            are_stats_dropped: setup::are_stats_dropped(&shared),
            routes: BTreeMap::new(),
            targets: BTreeMap::new(),
            accounts: Accounts::default(),
            held_bytes: Rc::default(),
            flush_at: now.ms,
            poll_budgets_at: None,
            flushes: 0,
            failed_reads: 0,
            meter,
            shared,
            rng,
        }
    }

    pub fn register_target(&mut self, target: &Arc<Target>, now: Now) -> TargetHandle {
        let entry = self.targets.entry((tag(&target.name), target.name.clone()));
        let state = entry.or_insert_with(|| Rc::new(TargetState::new(&self.shared, &self.maintenance, target)));
        state.reconfigure(target, now);
        TargetHandle::new(target, state)
    }

    pub(crate) fn register_route(&mut self, name: &str) -> Rc<RouteTraffic> {
        Rc::clone(self.routes.entry(name.to_owned()).or_insert_with(|| Rc::new(RouteTraffic::new(&self.shared, name))))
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
        HeldBytes::new(&self.held_bytes, limit)
    }

    pub(crate) fn wake_at(&self, now: Now) -> Millis {
        let poll_queue_at = (!self.queue.is_empty()).then_some(now.ms + Self::QUEUE_POLL);
        let next_batch_at = (!self.batches.is_empty()).then_some(now.ms);
        let call_redis_at = self.mailbox.try_borrow().ok().and_then(|mailbox| mailbox.call_at());
        [poll_queue_at, next_batch_at, self.poll_budgets_at, call_redis_at]
            .into_iter()
            .flatten()
            .fold(self.flush_at, Millis::min)
    }

    pub(crate) fn poll_budgets(&mut self, now: Now) {
        self.poll_budgets_at.get_or_insert(now.ms + Self::BUDGET_POLL);
    }

    /// The exchanges that should try again for a part of a budget, in order.
    pub(crate) fn budget_waiters(&mut self, now: Now) -> Vec<u64> {
        let waiters =
            self.poll_budgets_at.take_if(|due| *due <= now.ms).map(|_| self.accounts.waiters()).unwrap_or_default();
        if !waiters.is_empty() {
            self.poll_budgets(now);
        }
        waiters
    }

    /// Does the periodic work, and returns the waiting requests that should try again.
    pub fn tick(&mut self, now: Now) -> BTreeSet<u64> {
        if now.ms >= self.flush_at {
            self.flush_at = now.ms + Self::FLUSH_EVERY;
            self.meter.flush();
            self.queue.flush(now);
            self.accounts.flush(now);
            self.history.flush();
            self.late_lines.refresh();
            self.flush_targets(now);
            self.routes.retain(|_, route| {
                route.flush(now.ms);
                Rc::strong_count(route) > 1
            });
            if self.shared.failed_reads() > self.failed_reads {
                unreadable::note(&self.shared, now);
                self.failed_reads = self.shared.failed_reads();
            }
        }
        // Requests stop waiting for a target that has no cap any more, or that cannot be called at all.
        let room =
            |target: &Rc<TargetState>| target.slots.free(now).filter(|_| target.is_usable(now)).unwrap_or(u64::MAX);
        let room_at = |tag| {
            let from_tag = self.targets.range((tag, String::new())..).map(|(_, target)| target);
            from_tag.take_while(|target| target.tag == tag).map(room).max().unwrap_or(0)
        };
        let mut due = self.queue.due(room_at, now);
        due.append(&mut self.batches.next_batch());
        due
    }

    fn flush_targets(&mut self, now: Now) {
        self.flushes = self.flushes.wrapping_add(1);
        let mut turn = self.flushes;
        let every = self.targets.len().div_ceil(IDLE_TARGETS_PER_FLUSH);
        self.targets.retain(|_, target| {
            turn = turn.wrapping_add(1);
            let in_use = Rc::strong_count(target) > 1;
            if target.slots.were_used() || turn.is_multiple_of(every) || !in_use {
                target.flush(now);
            }
            if !in_use {
                target.retire();
            }
            in_use
        });
    }
}
