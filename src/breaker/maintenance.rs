//! What an operator has taken out of service for a while. It is apart from the breakers, so it erases nothing of
//! theirs.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::record::{Address, CopiedRecord};
use crate::clock::Now;
use crate::store::Shared;

const MOST_ENTRIES: usize = 1_024;
/// One that has ended is kept this long, so that every instance of a fleet hears of the end.
const ENDED_KEPT: u64 = 7 * 86_400_000;

/// Stored in shared data, Redis and the state file. Its times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Maintenance {
    /// Of two for one subject, the later holds.
    pub(crate) changed_at: u64,
    pub(crate) reason: String,
    pub(crate) since: u64,
    pub(crate) until: Option<u64>,
    pub(crate) is_lifted: bool,
}

/// What is taken out.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'n> {
    Provider(&'n str),
    Target(&'n str),
    /// A target, and one model that it passes through.
    Model(&'n str, &'n str),
}

impl Subject<'_> {
    pub(crate) fn key(self) -> String {
        match self {
            Self::Provider(name) => format!("provider:{name}"),
            Self::Target(name) => format!("target:{name}"),
            Self::Model(target, model) => format!("target:{target};{model}"),
        }
    }
}

impl Maintenance {
    fn is_on(&self, now: Now) -> bool {
        !self.is_lifted && self.until.is_none_or(|until| now.unix_ms < until)
    }

    fn ended_at(&self) -> Option<u64> {
        if self.is_lifted { Some(self.changed_at) } else { self.until }
    }
}

/// By the key of their subject.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenances(BTreeMap<String, Maintenance>);

impl Maintenances {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, subject: Subject, now: Now) -> Option<&Maintenance> {
        self.0.get(&subject.key()).filter(|entry| entry.is_on(now))
    }

    /// The target's models that are out by themselves.
    pub(crate) fn models_of(&self, target: &str, now: Now) -> impl Iterator<Item = &str> {
        let prefix = Subject::Model(target, "").key();
        let from_prefix = self.0.range(prefix.clone()..);
        let own = from_prefix.map_while(move |(key, entry)| Some((key.strip_prefix(&prefix)?, entry)));
        own.filter(move |(_, entry)| entry.is_on(now)).map(|(model, _)| model)
    }

    /// Takes in the other's later changes.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (key, theirs) in &other.0 {
            let has_room = self.0.len() < 2 * MOST_ENTRIES;
            if self.0.get(key).map_or(has_room, |ours| ours < theirs) {
                self.0.insert(key.clone(), theirs.clone());
            }
        }
    }

    pub(crate) fn forget_ended(&mut self, now: Now) {
        self.0.retain(|_, entry| entry.ended_at().is_none_or(|at| now.unix_ms < at.saturating_add(ENDED_KEPT)));
    }

    /// False if there are too many.
    fn begin(&mut self, subject: Subject, reason: &str, until: Option<u64>, now: Now) -> bool {
        self.forget_ended(now);
        let since = self.of(subject, now).map_or(now.unix_ms, |running| running.since);
        let earlier = self.0.get(&subject.key());
        if earlier.is_none() && self.0.len() >= MOST_ENTRIES {
            return false;
        }
        let changed_at = earlier.map_or(0, |earlier| earlier.changed_at.saturating_add(1)).max(now.unix_ms);
        self.0.insert(
            subject.key(),
            Maintenance { changed_at, reason: reason.to_owned(), since, until, is_lifted: false },
        );
        true
    }

    fn lift(&mut self, subject: Subject, now: Now) {
        if let Some(entry) = self.0.get_mut(&subject.key()).filter(|entry| entry.is_on(now)) {
            entry.changed_at = entry.changed_at.saturating_add(1).max(now.unix_ms);
            entry.is_lifted = true;
        }
    }
}

/// One worker's side of the record.
pub(crate) struct MaintenanceLog(CopiedRecord<Maintenances>);

impl MaintenanceLog {
    pub(crate) fn new(shared: &Rc<Shared>) -> Self {
        let address = Address { shared: Rc::clone(shared), path: String::new(), epoch: None };
        Self(CopiedRecord::new(address.record("fusebox/maintenance")))
    }

    /// An operator's next request may reach another worker, so a copy lasts only a millisecond.
    pub(crate) fn read(&self, now: Now) -> Rc<Maintenances> {
        self.0.read_within(1, now.ms)
    }

    /// Of all that cover the target or its model, the one that ends last.
    pub(super) fn covering(&self, provider: &str, target: &str, model: Option<&str>, now: Now) -> Option<Maintenance> {
        let all = Some(self.read(now)).filter(|all| !all.is_empty())?;
        let of_model = model.map(|model| Subject::Model(target, model));
        let subjects = [Subject::Provider(provider), Subject::Target(target)].into_iter().chain(of_model);
        subjects.filter_map(|subject| all.of(subject, now)).max_by_key(|it| it.until.unwrap_or(u64::MAX)).cloned()
    }

    /// False if it could not be written.
    pub(crate) fn begin(&self, subject: Subject, reason: &str, until: Option<u64>, now: Now) -> bool {
        self.0.update(now.ms, |all| all.begin(subject, reason, until, now)) == Some(true)
    }

    /// The same.
    pub(crate) fn lift(&self, subject: Subject, now: Now) -> bool {
        self.0.update(now.ms, |all| all.lift(subject, now)).is_some()
    }

    pub(crate) fn merge(&self, other: &Maintenances, now: Now) {
        self.0.update(now.ms, |all| {
            all.merge(other);
            all.forget_ended(now);
        });
    }
}
