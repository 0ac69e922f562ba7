//! Versioned records in a compare-and-swap store.
//!
//! A record is one format byte and a `postcard` encoding. It outlives the module that wrote it, so any change to a
//! stored type needs a new format byte and a reader for the old one.

use std::cell::Cell;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lease::WorkerId;
use super::membership::Membership;
use super::stats::{Meter, Stat, StatKind};

const FORMAT: u8 = 1;
const MOST_TRIES: usize = 64;

/// Keys can be neither deleted nor expired, so they must come from a finite set.
pub trait Store {
    /// The value and its version.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;
    /// False if the key is no longer at that version; `None` means that it must still be absent.
    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;
}

pub struct Shared {
    store: Rc<dyn Store>,
    size: Stat,
    pub meter: Rc<dyn Meter>,
    pub worker: WorkerId,
    /// `None` without a fleet.
    pub membership: Cell<Option<Membership>>,
}

impl Shared {
    pub fn new(store: Rc<dyn Store>, meter: Rc<dyn Meter>, worker: WorkerId) -> Self {
        Self {
            store,
            size: Stat::define(&meter, StatKind::Gauge, "shared_data_bytes", &[]),
            meter,
            worker,
            membership: Cell::default(),
        }
    }

    pub fn read<R: DeserializeOwned + Default>(&self, key: &str) -> R {
        self.store.get(key).map(|(bytes, _)| decode(&bytes)).unwrap_or_default()
    }

    /// Applies `change`, again if another worker wrote first, and writes only if the record changed.
    /// `None` if every try lost; nothing was written then.
    pub fn update<R, T>(&self, key: &str, mut change: impl FnMut(&mut R) -> T) -> Option<T>
    where
        R: Serialize + DeserializeOwned + Default,
    {
        for _ in 0..MOST_TRIES {
            let (before, version) = self.store.get(key).unzip();
            let before = before.unwrap_or_default();
            let mut record: R = decode(&before);
            let result = change(&mut record);
            let mut after = Vec::with_capacity(before.len() + 64);
            after.push(FORMAT);
            let after = postcard::to_extend(&record, after).ok()?;
            if after == before {
                return Some(result);
            }
            if self.store.put(key, &after, version) {
                self.size.shift(after.len() as i64 - before.len() as i64);
                return Some(result);
            }
        }
        log::warn!("shared record {key} lost {MOST_TRIES} write races in a row");
        None
    }
}

/// A record that cannot be read, as after a downgrade, starts afresh rather than stopping traffic.
fn decode<R: DeserializeOwned + Default>(bytes: &[u8]) -> R {
    match bytes.split_first() {
        Some((&FORMAT, record)) => postcard::from_bytes(record).unwrap_or_default(),
        _ => R::default(),
    }
}
