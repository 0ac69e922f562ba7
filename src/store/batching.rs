//! A meter for a busy worker. A request adds to ten counters, and each call to Envoy costs more than reading its JSON.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::stats::{Meter, StatKind};

/// Additions between two flushes, which is about 500 requests a second. Below that, each is written at once.
const BUSY: u64 = 500;

pub(crate) struct BatchingMeter {
    host: Rc<dyn Meter>,
    additions: Cell<u64>,
    was_busy: Cell<bool>,
    unwritten: RefCell<BTreeMap<u32, i64>>,
}

impl BatchingMeter {
    pub(crate) fn new(host: Rc<dyn Meter>) -> Self {
        Self { host, additions: Cell::default(), was_busy: Cell::default(), unwritten: RefCell::default() }
    }

    pub(crate) fn flush(&self) {
        self.was_busy.set(self.additions.take() > BUSY);
        for (id, amount) in self.unwritten.take().into_iter().filter(|(_, amount)| *amount != 0) {
            self.host.add(id, amount);
        }
    }
}

impl Meter for BatchingMeter {
    fn define(&self, kind: StatKind, name: &str) -> u32 {
        self.host.define(kind, name)
    }

    fn add(&self, id: u32, amount: i64) {
        self.additions.set(self.additions.get() + 1);
        match self.unwritten.try_borrow_mut() {
            Ok(mut unwritten) if self.was_busy.get() => {
                let sum = unwritten.entry(id).or_default();
                *sum = sum.saturating_add(amount);
            }
            _ => self.host.add(id, amount),
        }
    }

    fn record(&self, id: u32, value: u64) {
        self.host.record(id, value);
    }

    fn read(&self, id: u32) -> u64 {
        self.host.read(id)
    }
}
