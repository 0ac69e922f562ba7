//! One round with Redis: making a batch, and taking in its answer. All that it remembers is in shared data, so any
//! worker can carry on where another stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::counters::CounterSet;
use super::instance::{Instance, Round};
use super::ledger::CounterLedger;
use super::link::{self, Link};
use super::message::{Batch, Swap, SyncResult};
use super::record::{ALERTS, MAINTENANCE, MaintenanceRecord, REDIS, TargetRecord, is_readable};
use crate::billing::changed_accounts;
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::config::{Fleet, Millis};
use crate::store::{Membership, Shared, StoreError};

const KEY: &str = "fusebox/fleet/progress";
/// Of accounts. These keep one sync short, both for Redis and for the worker.
const MOST_ENTRIES: usize = 128;
const SLOW_SWEEP: usize = 16;
const FAST_SWEEP: usize = 512;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncProgress {
    finished: u64,
    /// The counter sets of the batch after `finished`, once they are chosen, and how often it was sent.
    sets: Option<BTreeSet<CounterSet>>,
    tries: u64,
    /// 0 before the first answer.
    epoch: u64,
    cursor: u64,
    joined: u64,
    /// The sweep visits the accounts in turn, for ever. After a new epoch or a new join, one pass of it is fast.
    swept: u64,
    fast_sweep: bool,
    /// A hash of the names that the cursor was moved on for.
    names: u64,
}

impl SyncProgress {
    /// It moves on when Redis has lost data. `None` before the first answer.
    pub(crate) fn epoch(shared: &Shared) -> Option<u64> {
        Some(shared.read::<Self>(KEY).epoch).filter(|epoch| *epoch > 0)
    }

    /// Whether Redis has been told of every account since this instance joined.
    pub(crate) fn has_reported_all(shared: &Shared) -> bool {
        let progress: Self = shared.read(KEY);
        progress.epoch > 0 && !progress.fast_sweep && progress.sets.is_none()
    }
}

impl Instance<'_> {
    /// `None` if shared data is too contended just now.
    pub(crate) fn batch(&self, link: &Link, now: Now) -> Option<Batch> {
        let alerts_only = self.alerts.go_first(&self.round(link, self.shared.read::<SyncProgress>(KEY).epoch, now));
        let progress = self.shared.update(KEY, |progress: &mut SyncProgress| {
            if progress.sets.is_none() {
                progress.sets = Some(if alerts_only { BTreeSet::new() } else { self.choose_sets(progress, now) });
            }
            progress.tries += 1;
            progress.clone()
        })?;
        let number = progress.finished + 1;
        let sets = progress.sets.unwrap_or_default();
        if progress.tries == 1 {
            changed_accounts::remove(self.shared, |key| sets.contains(&CounterSet::Account(key.to_owned())));
        }
        let mut swaps = self.merge_states(link, progress.epoch, &BTreeMap::new(), now);
        if alerts_only {
            swaps.clear();
        }
        swaps.extend(self.alerts.offer(&self.round(link, progress.epoch, now)));
        let mut entries = Vec::new();
        for set in &sets {
            match self.stage(set, number, progress.epoch, now) {
                Ok(entry) => entries.extend(entry),
                // One such record must not hold up all the others.
                Err(StoreError::Unreadable) => {}
                Err(StoreError::Contended) => return None,
            }
        }
        Some(Batch {
            instance: link.instance.clone(),
            number,
            epoch: progress.epoch,
            cursor: progress.cursor,
            lease: self.fleet.disconnect_after() + Fleet::TIMEOUT,
            since: link.since,
            entries,
            swaps,
        })
    }

    /// While there is no answer, notes when each breaker changed.
    pub(crate) fn note_breaker_changes(&self, link: &Link, now: Now) {
        self.merge_states(link, self.shared.read::<SyncProgress>(KEY).epoch, &BTreeMap::new(), now);
    }

    /// Returns whether the next batch should follow at once.
    pub(crate) fn take(&self, batch: &Batch, result: &SyncResult, sent_at: Millis, now: Now) -> Option<bool> {
        let status = &result.status;
        let progress = self.shared.read::<SyncProgress>(KEY);
        if progress.finished >= batch.number {
            return Some(false);
        }
        let applied = status.epoch == batch.epoch;
        for set in progress.sets.iter().flatten() {
            let ended = self.shared.try_update(&set.ledger_key(), |ledger: &mut CounterLedger| match progress.tries {
                _ if applied => ledger.applied(batch.number, status.epoch, status.joined),
                1 => ledger.refused(batch.number),
                _ => ledger.in_doubt(batch.number),
            });
            if ended == Err(StoreError::Contended) {
                return None;
            }
        }
        for (name, text) in result.records.iter().filter(|(name, text)| *name != ALERTS && !text.is_empty()) {
            let is_read = if name.starts_with("target:") {
                is_readable::<TargetRecord>(text)
            } else if name == MAINTENANCE {
                is_readable::<MaintenanceRecord>(text)
            } else {
                let totals = serde_json::from_str(text);
                totals.map(|totals| self.receive_totals(name, &totals, status.epoch, status.now, now)).is_ok()
            };
            if !is_read {
                self.shared.report_unreadable(REDIS, name);
            }
        }
        let before = self.shared.update(link::KEY, |link: &mut Link| {
            link.offset = status.now.wrapping_sub(sent_at.midpoint(now.ms));
            link.membership = Membership { rank: status.rank, instances: status.instances };
            link.since = status.since;
            let before = link.clone();
            link.synced_at = Some(now.ms);
            link.error = None;
            before
        })?;
        if applied && status.left == 0 && !self.shared.fleet_view.get().knows_spend {
            Link::note_caught_up(self.shared, now);
        }
        let offers = self.merge_states(&before, status.epoch, &result.records, now);
        let round = self.round(&before, status.epoch, now);
        self.alerts.receive(result.records.get(ALERTS).map(String::as_str), &round);
        if !applied && batch.epoch > 0 {
            log::warn!("fleet: Redis has lost data; restoring what this instance knows");
        }
        let fast_sweep = self.shared.update(KEY, |progress: &mut SyncProgress| {
            if progress.finished < batch.number {
                if (status.epoch, status.joined) != (progress.epoch, progress.joined) {
                    progress.swept = 0;
                    progress.fast_sweep = true;
                }
                progress.finished = batch.number;
                progress.sets = None;
                progress.tries = 0;
                progress.epoch = status.epoch;
                progress.cursor = status.cursor;
                progress.joined = status.joined;
            }
            progress.fast_sweep
        })?;
        let backlog = progress.sets.is_some_and(|sets| sets.len() >= MOST_ENTRIES);
        let has_withheld = self.alerts.go_first(&round);
        Some(fast_sweep || backlog || has_withheld || status.left > 0 || !offers.is_empty())
    }

    fn choose_sets(&self, progress: &mut SyncProgress, now: Now) -> BTreeSet<CounterSet> {
        let mut names = Xxh3Default::new();
        let accounts = self.config.listed_accounts().map(|account| &account.name);
        accounts.chain(self.targets.keys()).for_each(|name| name.hash(&mut names));
        if std::mem::replace(&mut progress.names, names.finish()) != progress.names {
            progress.cursor = 0;
        }
        if progress.epoch == 0 {
            return BTreeSet::new();
        }
        let epoch = progress.epoch;
        let joined = progress.joined;
        let needs_sync = |set: &CounterSet| self.needs_sync(set, epoch, joined, now);
        let changed = changed_accounts::read(self.shared).into_iter().take(MOST_ENTRIES);
        let mut sets: BTreeSet<CounterSet> = changed.map(CounterSet::Account).insert_each();
        let mut sweep = self.account_sets(progress.swept);
        for _ in 0..if progress.fast_sweep { FAST_SWEEP } else { SLOW_SWEEP } {
            if sets.len() >= 2 * MOST_ENTRIES {
                break;
            }
            let Some(set) = sweep.next() else {
                progress.swept = 0;
                progress.fast_sweep = false;
                break;
            };
            progress.swept += 1;
            sets.extend(Some(set).filter(needs_sync));
        }
        sets.extend(self.cost_sets().filter(needs_sync));
        sets
    }

    fn round<'r>(&'r self, link: &'r Link, epoch: u64, now: Now) -> Round<'r> {
        Round {
            config: self.config,
            instance: &link.instance,
            link_state: link.state(self.fleet, now),
            epoch,
            now,
            redis_now: now.ms.wrapping_add(link.offset),
            disconnect_after: self.fleet.disconnect_after(),
        }
    }

    /// Merges breakers and maintenance, and returns what there is to tell Redis afterwards.
    fn merge_states(&self, link: &Link, epoch: u64, records: &BTreeMap<String, String>, now: Now) -> Vec<Swap> {
        let round = self.round(link, epoch, now);
        let mut swaps = self.merge_breakers(records, link.membership.instances, &round);
        swaps.extend(self.merge_maintenance(records.get(MAINTENANCE).map(String::as_str), &round));
        swaps
    }
}
