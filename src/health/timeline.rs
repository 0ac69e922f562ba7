//! The incidents that the status page lists: problems that came together, as one entry from their start to their end.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::collect::InsertEach;
use crate::routing::RequestCounts;
use crate::store::{Shared, Tag, tag};

const KEY: &str = "fusebox/timeline";

const MOST_ENTRIES: usize = 50;
/// Of causes, routes and answering targets, in one entry.
const MOST_NAMED: usize = 10;
/// Problems that begin within this time of an entry's start belong to it.
const TOGETHER: u64 = 120_000;
/// A problem that is back within this time goes on in its old entry.
const RELAPSE: u64 = 60_000;

/// Something that is wrong at this moment. All times here are Unix milliseconds.
pub(crate) struct ActiveCause<'n> {
    pub cause: Cause,
    pub routes: Vec<&'n str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cause {
    /// Such as `Target a`.
    pub subject: String,
    pub text: String,
    /// The provider's, for the admin only.
    pub words: Option<String>,
    pub started: u64,
    /// The target's breaker has opened, which says more than its first failures did.
    pub has_tripped: bool,
}

/// One route's requests, in all APIs.
#[derive(Default)]
pub(crate) struct RouteFigures<'n> {
    pub total: RequestCounts,
    pub recent: RequestCounts,
    pub answered_by: Vec<&'n str>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TimelineEntry {
    pub started: u64,
    pub ended: Option<u64>,
    /// The first few, as each was first seen or when it tripped, and when it ended.
    pub causes: Vec<(Cause, Option<u64>)>,
    pub cause_count: u64,
    /// What became of the requests on the routes concerned.
    pub effect: RequestCounts,
    pub routes: Vec<String>,
    pub answered_by: Vec<String>,
    /// Each subject, and when its problem ended. Like `counted`, it is dropped once the entry cannot reopen.
    members: BTreeMap<Tag, Option<u64>>,
    /// Each route's total, as far as `effect` has it.
    counted: BTreeMap<Tag, RequestCounts>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Newest first.
    pub(crate) entries: Vec<TimelineEntry>,
}

impl Timeline {
    pub(crate) fn read(shared: &Shared) -> Self {
        shared.read(KEY)
    }

    pub(crate) fn update(shared: &Shared, change: impl FnMut(&mut Self)) {
        shared.update(KEY, change);
    }

    /// `active` is all that is wrong now.
    pub(crate) fn review(&mut self, active: &[ActiveCause], figures: &BTreeMap<&str, RouteFigures>, now: u64) {
        for ActiveCause { cause, .. } in active {
            self.place(cause, now);
        }
        let by_subject: BTreeMap<Tag, &ActiveCause> =
            active.iter().map(|it| (tag(&it.cause.subject), it)).insert_each();
        for entry in &mut self.entries {
            match entry.ended {
                None => entry.follow(&by_subject, figures, now),
                Some(ended) if ended + RELAPSE <= now => {
                    entry.members.clear();
                    entry.counted.clear();
                }
                Some(_) => {}
            }
        }
        while self.entries.len() > MOST_ENTRIES {
            let oldest_ended = self.entries.iter().rposition(|entry| entry.ended.is_some());
            self.entries.remove(oldest_ended.unwrap_or(MOST_ENTRIES));
        }
    }

    fn place(&mut self, cause: &Cause, now: u64) {
        let subject = tag(&cause.subject);
        let has_it = |entry: &TimelineEntry| {
            entry.members.get(&subject).is_some_and(|end| end.is_none_or(|at| now < at + RELAPSE))
        };
        let began_with_it =
            |entry: &TimelineEntry| entry.ended.is_none() && entry.started.abs_diff(cause.started) <= TOGETHER;
        let position = self.entries.iter().position(has_it).or_else(|| self.entries.iter().position(began_with_it));
        if position.is_none() {
            self.entries.insert(0, TimelineEntry { started: cause.started, ..TimelineEntry::default() });
        }
        let Some(entry) = self.entries.get_mut(position.unwrap_or(0)) else { return };
        entry.ended = None;
        if entry.members.insert(subject, None).is_none() {
            entry.started = entry.started.min(cause.started);
            entry.cause_count += 1;
            if entry.causes.len() < MOST_NAMED {
                entry.causes.push((cause.clone(), None));
            }
        }
    }
}

impl TimelineEntry {
    fn follow(&mut self, active: &BTreeMap<Tag, &ActiveCause>, figures: &BTreeMap<&str, RouteFigures>, now: u64) {
        let mut routes = BTreeSet::new();
        for (subject, ended) in self.members.iter_mut().filter(|(_, ended)| ended.is_none()) {
            match active.get(subject) {
                Some(problem) => routes.extend(problem.routes.iter().copied()),
                None => *ended = Some(now),
            }
        }
        for (cause, ended) in &mut self.causes {
            let worse = active.get(&tag(&cause.subject)).filter(|now| now.cause.has_tripped && !cause.has_tripped);
            if let Some(worse) = worse.filter(|_| ended.is_none()) {
                *cause = Cause { started: cause.started, ..worse.cause.clone() };
            }
            *ended = self.members.get(&tag(&cause.subject)).copied().flatten();
        }
        self.ended = self.members.values().all(Option::is_some).then_some(now);
        for (name, route) in routes.into_iter().filter_map(|name| Some((name, figures.get(name)?))) {
            // The recent requests count too, since the first failures come before the problem is seen.
            let counted = self.counted.insert(tag(name), route.total).unwrap_or_default();
            let new = route.total.minus(counted).combine(route.recent, u64::min);
            self.effect = self.effect.plus(new);
            if new.failed_over + new.lost() > 0 {
                add_name(&mut self.routes, name);
            }
            for target in route.answered_by.iter().filter(|_| new.failed_over > 0) {
                add_name(&mut self.answered_by, target);
            }
        }
    }
}

fn add_name(names: &mut Vec<String>, name: &str) {
    if names.len() < MOST_NAMED && !names.iter().any(|known| known == name) {
        names.push(name.to_owned());
    }
}
