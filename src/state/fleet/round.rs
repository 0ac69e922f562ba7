//! One round with Redis: making a batch, and taking in its answer. All that it remembers is in shared data, so any
//! worker can carry on where another stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::accord::{Accord, Viewpoint};
use super::books::{self, Book};
use super::herald::{Herald, Standpoint};
use super::ledger::Ledger;
use super::link::{self, Link, LinkState, Seat};
use super::message::{Answer, Batch, Swap};
use crate::config::{Config, Fleet, Millis};
use crate::policy::Now;
use crate::state::incidents::IncidentLog;
use crate::state::{Shared, Stat, Summary, TargetHandle};

const KEY: &str = "fusebox/fleet/progress";
const HERALD_KEY: &str = "fusebox/fleet/alerts";
const ALERTS: &str = "alerts";
/// Of accounts. These keep one sync short, both for Redis and for the worker.
const MOST_ENTRIES: usize = 128;
const SLOW_SWEEP: usize = 16;
const FAST_SWEEP: usize = 512;

/// This process, under the configuration in force.
pub struct Instance<'a> {
    pub config: &'a Config,
    pub fleet: &'a Fleet,
    pub shared: &'a Shared,
    pub summary: &'a Summary,
    pub incidents: &'a IncidentLog,
    pub targets: &'a BTreeMap<String, TargetHandle>,
    pub tenant_costs: &'a BTreeMap<String, Stat>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    finished: u64,
    /// The books of the batch after `finished`, once they are chosen, and how often it was sent.
    books: Option<BTreeSet<Book>>,
    tries: u64,
    /// 0 before the first answer.
    epoch: u64,
    cursor: u64,
    joined: u64,
    /// The sweep goes round the accounts for ever, and hurries through a round that began for a reason.
    swept: u64,
    hurried: bool,
    /// A hash of the names that the cursor was moved on for.
    names: u64,
}

impl Instance<'_> {
    /// `None` if shared data is too contended just now.
    pub(super) fn batch(&self, link: &Link, now: Now) -> Option<Batch> {
        let progress = self.shared.update(KEY, |progress: &mut Progress| {
            if progress.books.is_none() {
                progress.books = Some(self.choose_books(progress, now));
            }
            progress.tries += 1;
            progress.clone()
        })?;
        let (number, books) = (progress.finished + 1, progress.books.unwrap_or_default());
        if progress.tries == 1 {
            books::forget_changes(self.shared, &books);
        }
        let entries = books.iter().map(|book| self.stage(book, number, progress.epoch, now));
        let mut swaps = self.merge_breakers(link, progress.epoch, &BTreeMap::new(), now);
        swaps.extend(self.offer_alerts(link, progress.epoch, now));
        Some(Batch {
            instance: link.instance.clone(),
            number,
            epoch: progress.epoch,
            cursor: progress.cursor,
            lease: self.fleet.patience() + Fleet::TIMEOUT,
            since: link.since,
            entries: entries.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect(),
            swaps,
        })
    }

    /// While there is no answer, notes when each breaker changed.
    pub(super) fn keep_time(&self, link: &Link, now: Now) {
        self.merge_breakers(link, self.shared.read::<Progress>(KEY).epoch, &BTreeMap::new(), now);
    }

    /// Returns whether the next batch should follow at once.
    pub(super) fn take(&self, batch: &Batch, answer: &Answer, sent_at: Millis, now: Now) -> Option<bool> {
        let (status, progress) = (&answer.status, self.shared.read::<Progress>(KEY));
        if progress.finished >= batch.number {
            return Some(false);
        }
        let applied = status.epoch == batch.epoch;
        for book in progress.books.iter().flatten() {
            self.shared.update(&book.ledger_key(), |ledger: &mut Ledger| match progress.tries {
                _ if applied => ledger.applied(batch.number, status.epoch, status.joined),
                1 => ledger.refused(batch.number),
                _ => ledger.in_doubt(batch.number),
            })?;
        }
        for (name, text) in answer.records.iter().filter(|(name, _)| !name.starts_with("target:") && *name != ALERTS) {
            if let Ok(totals) = serde_json::from_str(text) {
                self.hear_totals(name, &totals, status.epoch, status.now, now);
            }
        }
        let before = self.shared.update(link::KEY, |link: &mut Link| {
            link.offset = status.now.wrapping_sub(sent_at.midpoint(now.ms));
            link.seat = Seat { rank: status.rank, instances: status.instances };
            link.since = status.since;
            let before = link.clone();
            (link.synced_at, link.error) = (Some(now.ms), None);
            before
        })?;
        let offers = self.merge_breakers(&before, status.epoch, &answer.records, now);
        self.hear_alerts(&before, status.epoch, answer.records.get(ALERTS), now);
        if !applied && batch.epoch > 0 {
            log::warn!("fleet: Redis has lost data; restoring what this instance knows");
        }
        let hurried = self.shared.update(KEY, |progress: &mut Progress| {
            if progress.finished < batch.number {
                if (status.epoch, status.joined) != (progress.epoch, progress.joined) {
                    (progress.swept, progress.hurried) = (0, true);
                }
                (progress.finished, progress.books, progress.tries) = (batch.number, None, 0);
                (progress.epoch, progress.cursor, progress.joined) = (status.epoch, status.cursor, status.joined);
            }
            progress.hurried
        })?;
        let backlog = progress.books.is_some_and(|books| books.len() >= MOST_ENTRIES);
        Some(hurried || backlog || status.left > 0 || !offers.is_empty())
    }

    fn choose_books(&self, progress: &mut Progress, now: Now) -> BTreeSet<Book> {
        let mut names = Xxh3Default::new();
        self.config.tenants.keys().chain(self.targets.keys()).for_each(|name| name.hash(&mut names));
        if std::mem::replace(&mut progress.names, names.finish()) != progress.names {
            progress.cursor = 0;
        }
        if progress.epoch == 0 {
            return BTreeSet::new();
        }
        let (epoch, joined) = (progress.epoch, progress.joined);
        let has_news = |book: &Book| self.has_news(book, epoch, joined, now);
        let changed = books::changed_accounts(self.shared).into_iter().take(MOST_ENTRIES);
        let mut books: BTreeSet<Book> = changed.map(Book::Account).collect();
        let mut sweep = self.account_books(progress.swept);
        for _ in 0..if progress.hurried { FAST_SWEEP } else { SLOW_SWEEP } {
            if books.len() >= 2 * MOST_ENTRIES {
                break;
            }
            let Some(book) = sweep.next() else {
                (progress.swept, progress.hurried) = (0, false);
                break;
            };
            progress.swept += 1;
            books.extend(Some(book).filter(has_news));
        }
        books.extend(self.cost_books().filter(has_news));
        books
    }

    /// `None` where this instance has no webhook to tell, or does not yet know Redis's clock.
    fn standpoint<'a>(&self, link: &'a Link, epoch: u64, now: Now) -> Option<Standpoint<'a>> {
        let (redis_now, patience) = (now.ms.wrapping_add(link.offset), self.fleet.patience());
        let takes_part = self.config.alerts.webhook_url_env.is_some() && epoch > 0;
        takes_part.then_some(Standpoint { instance: &link.instance, epoch, redis_now, patience })
    }

    fn offer_alerts(&self, link: &Link, epoch: u64, now: Now) -> Option<Swap> {
        let view = self.standpoint(link, epoch, now).filter(|_| link.state(self.fleet, now) == LinkState::Connected)?;
        let (expected, text) = self.shared.read::<Herald>(HERALD_KEY).offer(&self.incidents.read(), view)?;
        Some(Swap { name: ALERTS.to_owned(), expected, text })
    }

    fn hear_alerts(&self, link: &Link, epoch: u64, record: Option<&String>, now: Now) -> Option<()> {
        let view = self.standpoint(link, epoch, now)?;
        let hear = |herald: &mut Herald| (herald.hear(record.map(String::as_str), view), herald.clone());
        let (won, herald) = self.shared.update(HERALD_KEY, hear)?;
        self.incidents.post(|incidents| {
            [incidents.follow_fleet(|incident| herald.has_announced(incident), now), won.clone()].concat()
        });
        Some(())
    }

    /// Returns what there is to tell Redis afterwards.
    fn merge_breakers(&self, link: &Link, epoch: u64, records: &BTreeMap<String, String>, now: Now) -> Vec<Swap> {
        let merge = |target: &TargetHandle| {
            let view = Viewpoint {
                instance: &link.instance,
                instances: link.seat.instances,
                connected: link.state(self.fleet, now) == LinkState::Connected,
                epoch,
                now: now.ms,
                redis_now: now.ms.wrapping_add(link.offset),
                patience: self.fleet.patience(),
                settings: target.config.breaker,
            };
            let name = format!("target:{}", target.config.name);
            let key = format!("fusebox/fleet/{name}");
            let before: Accord = self.shared.read(&key);
            let (accord, offer) = target.state.amend_breaker(now, |breaker| {
                let mut accord = before.clone();
                let changes = accord.merge(breaker, records.get(&name).map(String::as_str), &view);
                let offer = accord.offer(breaker, &view);
                ((accord, offer), changes)
            })?;
            if accord != before {
                self.shared.update(&key, |stored: &mut Accord| stored.clone_from(&accord));
            }
            offer.map(|(expected, text)| Swap { name, expected, text })
        };
        // Before the first answer, Redis's clock is unknown.
        self.targets.values().filter(|_| epoch > 0).filter_map(merge).collect()
    }
}
