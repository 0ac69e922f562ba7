//! Starts the attempts that follow failures in small batches. When a provider dies, all its requests fail at once, and
//! a worker that started all their next attempts in one go would keep its other clients waiting for seconds.

use std::collections::{BTreeSet, VecDeque};

/// What a worker starts between two of its ticks.
const BATCH: usize = 16;

#[derive(Default)]
pub(crate) struct Batches {
    started: usize,
    /// The ids of the requests that wait, in their order and as a set.
    line: VecDeque<u64>,
    waiting: BTreeSet<u64>,
    called: BTreeSet<u64>,
}

impl Batches {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// False if the request must wait until `next_batch` names it.
    pub(crate) fn admit(&mut self, id: u64) -> bool {
        let has_room = self.waiting.is_empty() && self.started < BATCH;
        if self.called.remove(&id) {
            return true;
        }
        if has_room {
            self.started += 1;
        } else if self.waiting.insert(id) {
            self.line.push_back(id);
        }
        has_room
    }

    /// For each tick.
    pub(crate) fn next_batch(&mut self) -> BTreeSet<u64> {
        self.called = self.line.drain(..self.line.len().min(BATCH)).collect();
        for id in &self.called {
            self.waiting.remove(id);
        }
        self.started = self.called.len();
        self.called.clone()
    }
}
