//! Stand-ins for Envoy's shared data and stats.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fusebox::state::{Meter, StatKind, Store};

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
}

impl FakeStore {
    pub fn contended(seed: u64) -> Self {
        Self { contention: Some(RefCell::new(fastrand::Rng::with_seed(seed))), ..Self::default() }
    }

    pub fn records(&self) -> BTreeMap<String, Vec<u8>> {
        self.records.borrow().iter().map(|(key, (value, _))| (key.clone(), value.clone())).collect()
    }
}

impl Store for FakeStore {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.records.borrow().get(key).cloned()
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        if let Some(rival) = self.rival.take() {
            rival();
        }
        let loses = self.jammed.get() || self.contention.as_ref().is_some_and(|rng| rng.borrow_mut().u8(..3) == 0);
        let accepted = !loses && self.get(key).map(|(_, current)| current) == version;
        if accepted {
            self.writes.set(self.writes.get() + 1);
            self.records.borrow_mut().insert(key.to_owned(), (value.to_vec(), version.unwrap_or(0) + 1));
        }
        accepted
    }
}

#[derive(Default)]
pub struct FakeMeter(RefCell<Vec<(String, u64)>>);

impl FakeMeter {
    /// The sum of the stats whose names hold all these parts.
    pub fn sum(&self, parts: &[&str]) -> u64 {
        let stats = self.0.borrow();
        stats.iter().filter(|(name, _)| parts.iter().all(|part| name.contains(part))).map(|(_, value)| value).sum()
    }

    fn change(&self, id: u32, change: impl FnOnce(u64) -> u64) {
        if let Some((_, value)) = self.0.borrow_mut().get_mut(id as usize) {
            *value = change(*value);
        }
    }
}

impl Meter for FakeMeter {
    fn define(&self, _: StatKind, name: &str) -> u32 {
        let mut stats = self.0.borrow_mut();
        let known = stats.iter().position(|(known, _)| known == name);
        known.unwrap_or_else(|| {
            stats.push((name.to_owned(), 0));
            stats.len() - 1
        }) as u32
    }

    fn add(&self, id: u32, amount: i64) {
        self.change(id, |value| value.wrapping_add_signed(amount));
    }

    fn record(&self, id: u32, value: u64) {
        self.change(id, |_| value);
    }

    fn read(&self, id: u32) -> u64 {
        self.0.borrow().get(id as usize).map_or(0, |(_, value)| *value)
    }
}
