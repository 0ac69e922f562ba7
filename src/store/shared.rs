//! Versioned records in a compare-and-swap store.
//!
//! A record that does not decode, as after a downgrade, is reported and never written over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::lease::WorkerId;
use super::membership::{FleetView, Membership};
use super::record::{FIRST_FORMAT, Record};
use super::stats::{Meter, Stat, StatKind};

const MOST_TRIES: usize = 64;
const MOST_REPORTED: usize = 1_000;

/// Keys can be neither deleted nor expired, so they must come from a finite set.
pub trait Store {
    /// The value and its version.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;
    /// False if the key is no longer at that version; `None` means that it must still be absent.
    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreError {
    /// Every try lost to another worker's write.
    Contended,
    Unreadable,
}

pub struct Shared {
    store: Rc<dyn Store>,
    size: Stat,
    unreadable: Stat,
    /// The unreadable records that this worker has reported.
    reported: RefCell<BTreeSet<String>>,
    failed_reads: Cell<u64>,
    pub(crate) meter: Rc<dyn Meter>,
    pub worker: WorkerId,
    /// `None` without a fleet.
    pub(crate) membership: Cell<Option<Membership>>,
    pub(crate) fleet_view: Cell<FleetView>,
}

impl Shared {
    pub fn new(store: Rc<dyn Store>, meter: Rc<dyn Meter>, worker: WorkerId) -> Self {
        Self {
            store,
            size: Stat::define(&meter, StatKind::Gauge, "shared_data_bytes", &[]),
            unreadable: Stat::define(&meter, StatKind::Counter, "unreadable_records_total", &[]),
            reported: RefCell::default(),
            failed_reads: Cell::default(),
            meter,
            worker,
            membership: Cell::default(),
            fleet_view: Cell::new(FleetView::AT_START),
        }
    }

    /// For a caller that can go on without an unreadable record, as if it were absent.
    pub(crate) fn read<R: Record>(&self, key: &str) -> R {
        self.try_read(key).unwrap_or_default()
    }

    /// An absent record is the default.
    pub(crate) fn try_read<R: Record>(&self, key: &str) -> Result<R, StoreError> {
        match self.store.get(key) {
            Some((bytes, _)) => self.decode(key, &bytes),
            None => Ok(R::default()),
        }
    }

    /// Lends the encoding of a record that has only ever had one format, which spares a large one its copies. `read`
    /// returns `None` if it cannot decode it, and is not called for an absent record.
    pub(crate) fn view(&self, key: &str, read: &mut dyn FnMut(&[u8]) -> Option<()>) -> Result<(), StoreError> {
        let Some((bytes, _)) = self.store.get(key) else { return Ok(()) };
        bytes.strip_prefix(&[FIRST_FORMAT]).and_then(read).ok_or_else(|| self.unreadable_at(key))
    }

    /// For a caller that needs to know only whether the change was made.
    pub(crate) fn update<R: Record, T>(&self, key: &str, change: impl FnMut(&mut R) -> T) -> Option<T> {
        self.try_update(key, change).ok()
    }

    /// Applies `change`, again if another worker wrote first, and writes only if the record changed.
    /// After an error, nothing was written.
    pub fn try_update<R: Record, T>(&self, key: &str, mut change: impl FnMut(&mut R) -> T) -> Result<T, StoreError> {
        for _ in 0..MOST_TRIES {
            let (before, version) = self.store.get(key).unzip();
            let before = before.unwrap_or_default();
            let mut record: R = self.decode(key, &before)?;
            let result = change(&mut record);
            let mut after = Vec::with_capacity(before.len() + 64);
            after.push(R::FORMAT);
            let after = record.encode(after).ok_or(StoreError::Unreadable)?;
            if after == before {
                return Ok(result);
            }
            if self.store.put(key, &after, version) {
                self.size.shift(after.len() as i64 - before.len() as i64);
                return Ok(result);
            }
        }
        log::warn!("shared record {key} lost {MOST_TRIES} write races in a row");
        Err(StoreError::Contended)
    }

    /// How often this worker has met a record that does not decode.
    pub(crate) fn failed_reads(&self) -> u64 {
        self.failed_reads.get()
    }

    /// Logs and counts a record that does not decode, once for each worker. `place` is where the record lies.
    pub(crate) fn report_unreadable(&self, place: &str, name: &str) {
        self.failed_reads.update(|count| count + 1);
        let Ok(mut reported) = self.reported.try_borrow_mut() else { return };
        if reported.len() < MOST_REPORTED && reported.insert(name.to_owned()) {
            self.unreadable.add(1);
            log::error!(
                "the record {name:?} in {place} cannot be read, and is left as it is; a later version may have written it"
            );
        }
    }

    fn decode<R: Record>(&self, key: &str, bytes: &[u8]) -> Result<R, StoreError> {
        let record = match bytes.split_first() {
            None => Some(R::default()),
            Some((format, encoded)) => R::decode(*format, encoded),
        };
        record.ok_or_else(|| self.unreadable_at(key))
    }

    fn unreadable_at(&self, key: &str) -> StoreError {
        self.report_unreadable("shared data", key);
        StoreError::Unreadable
    }
}
