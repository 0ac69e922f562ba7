//! One record's sums: what this instance has reported, what it is reporting, and the fleet's totals as last received.
//!
//! A VM can trap between any two writes, and two VMs can work on one batch, so each step here can be repeated.

use serde::{Deserialize, Serialize};

use super::message::CounterEntry;
use super::record::Sums;
use crate::collect::InsertEach;
use crate::config::{Millis, NanoUsd};

/// This instance's own use since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LocalCounts {
    /// Changes when the count starts again, as when another tenant takes an unlisted one's place.
    pub opened_at: Millis,
    pub sums: Sums,
    pub metered: [i64; 2],
    pub reserved: NanoUsd,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterLedger {
    reported: LocalCounts,
    staged: Option<Staged>,
    /// The last batch that is over.
    settled: u64,
    /// The fleet's sums, `reported` included, and the epoch that they belong to.
    fleet_sums: Sums,
    epoch: u64,
    /// The membership under which `reported.reserved` was sent.
    joined: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Staged {
    batch: u64,
    counts: LocalCounts,
    entry: CounterEntry,
}

fn beyond(more: &Sums, less: &Sums) -> Sums {
    let excess = |(name, amount): (&String, &u64)| (name.clone(), amount.saturating_sub(*less.get(name).unwrap_or(&0)));
    more.iter().map(excess).filter(|(_, amount)| *amount > 0).insert_each()
}

impl CounterLedger {
    pub(crate) fn reported(&self) -> &LocalCounts {
        &self.reported
    }

    /// The other instances' sums.
    pub(crate) fn elsewhere(&self) -> Sums {
        beyond(&self.fleet_sums, &self.reported.sums)
    }

    pub(crate) fn must_restore(&self, epoch: u64) -> bool {
        self.epoch != epoch && !self.fleet_sums.is_empty()
    }

    pub(crate) fn needs_sync(&self, counts: &LocalCounts, epoch: u64, joined: u64) -> bool {
        *counts != self.reported || self.must_restore(epoch) || (counts.reserved > 0 && joined != self.joined)
    }

    pub(crate) fn staged(&self, batch: u64) -> Option<&CounterEntry> {
        self.staged.as_ref().filter(|staged| staged.batch == batch).map(|staged| &staged.entry)
    }

    /// Fixes this batch's entry, unless it has one or is over. `entry` brings the name and the rates.
    pub(crate) fn stage(&mut self, batch: u64, epoch: u64, counts: &LocalCounts, mut entry: CounterEntry) {
        if self.staged.is_some() || self.settled >= batch {
            return;
        }
        self.reopen(counts.opened_at);
        entry.add = beyond(&counts.sums, &self.reported.sums);
        entry.reserved = counts.reserved;
        if self.must_restore(epoch) {
            entry.restore = self.fleet_sums.clone();
        }
        self.staged = Some(Staged { batch, counts: counts.clone(), entry });
    }

    /// Forgets an earlier owner of the same place.
    pub(crate) fn reopen(&mut self, opened_at: Millis) {
        if opened_at != self.reported.opened_at && self.staged.is_none() {
            let reported = LocalCounts { opened_at, ..LocalCounts::default() };
            *self = Self { reported, settled: self.settled, ..Self::default() };
        }
    }

    pub(crate) fn applied(&mut self, batch: u64, epoch: u64, joined: u64) {
        if self.staged(batch).is_some() {
            self.epoch = epoch;
            self.joined = joined;
        }
        self.in_doubt(batch);
    }

    /// Redis lost its data, perhaps after it applied this batch and told others the new sums. Sending the entry again
    /// could count it twice, so it joins what this instance restores.
    pub(crate) fn in_doubt(&mut self, batch: u64) {
        if let Some(Staged { counts, entry, .. }) = self.end(batch) {
            for (name, amount) in entry.add {
                let sum = self.fleet_sums.entry(name).or_default();
                *sum = sum.saturating_add(amount);
            }
            self.reported = counts;
        }
    }

    /// The batch was certainly not applied, so a later one reports the same use.
    pub(crate) fn refused(&mut self, batch: u64) {
        self.end(batch);
    }

    /// False if the sums cannot be taken yet, because the earlier epoch's sums have still to be restored.
    pub(crate) fn receive(&mut self, sums: &Sums, epoch: u64) -> bool {
        let ready = epoch >= self.epoch && !self.must_restore(epoch) && self.staged.is_none();
        if ready {
            self.fleet_sums = sums.clone();
            self.epoch = epoch;
        }
        ready
    }

    fn end(&mut self, batch: u64) -> Option<Staged> {
        self.settled = self.settled.max(batch);
        self.staged.take_if(|staged| staged.batch == batch)
    }
}
