//! Deals with failures in small batches. When a provider dies, all its requests fail at once, and a worker that settled
//! them all and began their next attempts in one go would keep its other clients waiting for seconds.

use std::collections::{BTreeSet, VecDeque};

use crate::collect::InsertEach;

/// The requests that a worker takes on between two of its ticks.
const BATCH: usize = 16;

#[derive(Default)]
pub(crate) struct Batches {
    /// The ids of the requests that wait, in their order and as a set.
    line: VecDeque<u64>,
    waiting: BTreeSet<u64>,
    admitted: BTreeSet<u64>,
}

impl Batches {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// False if the request must wait until `next_batch` names it. An admission lasts until the next tick.
    pub(crate) fn admit(&mut self, id: u64) -> bool {
        if self.line.is_empty() && self.admitted.len() < BATCH {
            self.admitted.insert(id);
        }
        let is_admitted = self.admitted.contains(&id);
        if !is_admitted && self.waiting.insert(id) {
            self.line.push_back(id);
        }
        is_admitted
    }

    /// For each tick.
    pub(crate) fn next_batch(&mut self) -> BTreeSet<u64> {
        self.admitted = self.line.drain(..self.line.len().min(BATCH)).insert_each();
        for id in &self.admitted {
            self.waiting.remove(id);
        }
        self.admitted.clone()
    }
}
