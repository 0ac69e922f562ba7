//! Stand-ins for Envoy's shared data and stats.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fusebox::store::{Meter, StatKind, Store};

#[derive(Default)]
pub struct FakeStore {
    records: RefCell<BTreeMap<String, (Vec<u8>, u32)>>,
    /// Draws the writes that lose a race, one in three.
    contention: Option<RefCell<fastrand::Rng>>,
    /// Runs once, between a worker's read and its write.
    pub rival: Cell<Option<Box<dyn FnOnce()>>>,
    /// Makes every write lose.
    pub jammed: Cell<bool>,
    pub writes: Cell<u64>,
    /// The calls that it has had, and the bytes that they moved.
    pub traffic: Cell<(u64, u64)>,
}

impl FakeStore {
    pub fn contended(seed: u64) -> Self {
        Self { contention: Some(RefCell::new(fastrand::Rng::with_seed(seed))), ..Self::default() }
    }

    fn count(&self, bytes: usize) {
        self.traffic.update(|(calls, total)| (calls + 1, total + bytes as u64));
    }

    pub fn records(&self) -> BTreeMap<String, Vec<u8>> {
        self.records.borrow().iter().map(|(key, (value, _))| (key.clone(), value.clone())).collect()
    }
}

impl Store for FakeStore {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let record = self.records.borrow().get(key).cloned();
        self.count(record.as_ref().map_or(0, |(value, _)| value.len()));
        record
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        self.count(value.len());
        if let Some(rival) = self.rival.take() {
            rival();
        }
        let loses = self.jammed.get() || self.contention.as_ref().is_some_and(|rng| rng.borrow_mut().u8(..3) == 0);
        let accepted = !loses && self.records.borrow().get(key).map(|(_, current)| *current) == version;
        if accepted {
            self.writes.set(self.writes.get() + 1);
            self.records.borrow_mut().insert(key.to_owned(), (value.to_vec(), version.unwrap_or(0) + 1));
        }
        accepted
    }
}

#[derive(Default)]
pub struct FakeMeter {
    ids: RefCell<BTreeMap<String, u32>>,
    values: RefCell<Vec<u64>>,
    pub writes: Cell<u64>,
}

impl FakeMeter {
    /// The sum of the stats whose names hold all these parts.
    pub fn sum(&self, parts: &[&str]) -> u64 {
        let ids = self.ids.borrow();
        ids.iter().filter(|(name, _)| parts.iter().all(|part| name.contains(part))).map(|(_, id)| self.read(*id)).sum()
    }

    fn change(&self, id: u32, change: impl FnOnce(u64) -> u64) {
        self.writes.update(|writes| writes + 1);
        if let Some(value) = self.values.borrow_mut().get_mut(id as usize) {
            *value = change(*value);
        }
    }
}

impl Meter for FakeMeter {
    fn define(&self, _: StatKind, name: &str) -> u32 {
        *self.ids.borrow_mut().entry(name.to_owned()).or_insert_with(|| {
            self.values.borrow_mut().push(0);
            self.values.borrow().len() as u32 - 1
        })
    }

    fn add(&self, id: u32, amount: i64) {
        self.change(id, |value| value.wrapping_add_signed(amount));
    }

    fn record(&self, id: u32, value: u64) {
        self.change(id, |_| value);
    }

    fn read(&self, id: u32) -> u64 {
        self.values.borrow().get(id as usize).copied().unwrap_or(0)
    }
}
