//! Keeps the shared data and the stats of two gateways in one Envoy apart.

use std::rc::Rc;

use super::shared::Store;
use super::stats::{Meter, StatKind};

/// A store whose keys have a prefix, and a meter whose stats have a label.
pub(crate) struct Namespace {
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
