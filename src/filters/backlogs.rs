//! What this VM's slow clients have yet to read. It may take the bytes that requests leave free, and a small reserve.

use std::collections::BTreeMap;

use crate::gateway::Worker;

/// A fast provider can get ahead of a healthy client for a moment, even while requests fill the worker.
const RESERVE: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Backlogs {
    /// By exchange, as of its last event. A client's reading only lowers them.
    known: BTreeMap<u64, u64>,
    total: u64,
    /// `limits.max_buffered_bytes` of the latest exchange that fell behind.
    limit: usize,
}

impl Backlogs {
    pub(crate) fn note(&mut self, exchange: u64, backlog: u64, limit: usize) {
        let before = if backlog > 0 {
            self.limit = limit;
            self.known.insert(exchange, backlog)
        } else {
            self.known.remove(&exchange)
        };
        self.total = self.total - before.unwrap_or(0) + backlog;
    }

    /// The exchange whose client is furthest behind, if the worker has no room for them all. `current` gives a backlog.
    pub(crate) fn furthest_behind(&mut self, worker: &Worker, current: impl Fn(u64) -> u64) -> Option<u64> {
        if self.fit(worker) {
            return None;
        }
        self.known.retain(|exchange, backlog| {
            *backlog = current(*exchange);
            *backlog > 0
        });
        self.total = self.known.values().sum();
        self.known.iter().max_by_key(|(_, backlog)| **backlog).filter(|_| !self.fit(worker)).map(|(id, _)| *id)
    }

    fn fit(&self, worker: &Worker) -> bool {
        self.total <= RESERVE
            || worker.hold_bytes(self.limit).has_room_for(usize::try_from(self.total).unwrap_or(usize::MAX))
    }
}
