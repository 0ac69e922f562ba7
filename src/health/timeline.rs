//! This process's incidents: problems that came together, as one entry from their start to their end.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::summary::{Cause, IncidentSummary};
use crate::collect::InsertEach;
use crate::gateway::Worker;
use crate::history::AffectedRequest;
use crate::routing::RECENT;
use crate::store::{Shared, Tag, tag};

const KEY: &str = "fusebox/timeline";

pub(super) const MOST_ENTRIES: usize = 50;
/// Problems that begin within this time of an entry's start belong to it.
const TOGETHER: u64 = 120_000;
/// A problem that is back within this time goes on in its old entry.
pub(super) const RELAPSE: u64 = 60_000;
/// A request can outlast its incident, or come before that is seen, by this long and still be counted.
pub(super) const COUNTS_FOR: u64 = 3_600_000;
/// The call that fails first has begun a little before.
const LEAD: u64 = 1_000;
/// How often an entry that lasts is marked as seen. Each mark goes to the archive.
pub(super) const SEEN_EVERY: u64 = 5_000;

/// Something that is wrong at this moment. All times here are Unix milliseconds.
pub(super) struct ActiveCause {
    pub cause: Cause,
    /// It was found from the last minute's figures, so its own start is unknown.
    pub is_from_figures: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TimelineEntry {
    /// When it was made, which tells it from the others.
    pub id: u64,
    pub summary: IncidentSummary,
    /// The requests that ended before this are not its own.
    pub counts_from: u64,
    /// Each subject, and when its problem ended. They are dropped once no request can be counted any more.
    pub members: BTreeMap<Tag, Option<u64>>,
}

/// `timeline_format` stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// Newest first.
    pub(super) entries: Vec<TimelineEntry>,
}

impl Timeline {
    pub(crate) fn read(shared: &Shared) -> Self {
        shared.read(KEY)
    }

    pub(super) fn update<T>(worker: &Worker, mut change: impl FnMut(&mut Self) -> T) -> Option<T> {
        let (result, has_changed) = worker.shared.update(KEY, |timeline: &mut Self| {
            let before = timeline.clone();
            let result = change(timeline);
            (result, *timeline != before)
        })?;
        if has_changed {
            worker.history.note_incidents_changed();
        }
        Some(result)
    }

    /// Each entry's id, and its JSON for the archive.
    pub(crate) fn texts(self) -> Vec<(u64, String)> {
        let text = |TimelineEntry { id, mut summary, .. }| {
            summary.causes.iter_mut().for_each(|cause| cause.words = None);
            Some((id, serde_json::to_string(&summary).ok()?))
        };
        self.entries.into_iter().filter_map(text).collect()
    }

    /// `active` is all that is wrong now.
    pub(super) fn review(&mut self, active: &[ActiveCause], now: u64) {
        for cause in active {
            self.place(cause, now);
        }
        let subjects: BTreeSet<Tag> = active.iter().map(|it| tag(&it.cause.subject)).insert_each();
        for entry in &mut self.entries {
            match entry.summary.ended {
                None => entry.follow(&subjects, now),
                Some(ended) if ended + COUNTS_FOR <= now => entry.members.clear(),
                Some(_) => {}
            }
        }
        while self.entries.len() > MOST_ENTRIES {
            let oldest_ended = self.entries.iter().rposition(|entry| entry.summary.ended.is_some());
            self.entries.remove(oldest_ended.unwrap_or(MOST_ENTRIES));
        }
    }

    fn place(&mut self, ActiveCause { cause, is_from_figures }: &ActiveCause, now: u64) {
        let subject = tag(&cause.subject);
        let has_it = |entry: &TimelineEntry| {
            entry.members.get(&subject).is_some_and(|end| end.is_none_or(|at| now < at + RELAPSE))
        };
        let began_with_it = |TimelineEntry { summary, .. }: &TimelineEntry| {
            summary.ended.is_none() && summary.started.abs_diff(cause.started) <= TOGETHER
        };
        let position = self.entries.iter().position(has_it).or_else(|| self.entries.iter().position(began_with_it));
        if position.is_none() {
            let entry = TimelineEntry {
                id: self.entries.first().map_or(now, |newest| now.max(newest.id + 1)),
                summary: IncidentSummary { started: cause.started, ..IncidentSummary::default() },
                counts_from: cause.started.saturating_sub(if *is_from_figures { RECENT } else { LEAD }),
                members: BTreeMap::new(),
            };
            self.entries.insert(0, entry);
        }
        let Some(entry) = self.entries.get_mut(position.unwrap_or(0)) else { return };
        entry.summary.ended = None;
        if entry.members.insert(subject, None).is_none() {
            entry.summary.started = entry.summary.started.min(cause.started);
            entry.summary.subjects += 1;
            entry.counts_from = entry.counts_from.min(cause.started.saturating_sub(LEAD));
        }
        entry.summary.note(cause, now);
    }

    /// The position of the one entry that a request belongs to: that of the first of its `subjects` to have had a problem
    /// while it was under way.
    pub(super) fn owner_of(&self, request: &AffectedRequest, subjects: &[Tag]) -> Option<usize> {
        let overlaps = |entry: &TimelineEntry| {
            request.ended >= entry.counts_from && entry.summary.ended.is_none_or(|ended| request.began <= ended)
        };
        let with = |subject| self.entries.iter().position(|it| overlaps(it) && it.members.contains_key(subject));
        subjects.iter().find_map(with)
    }

    /// False if the request belongs to no entry, or not yet.
    pub(super) fn count(&mut self, request: &AffectedRequest, subjects: &[Tag]) -> bool {
        let owner = self.owner_of(request, subjects).and_then(|position| self.entries.get_mut(position));
        let Some(TimelineEntry { summary, counts_from, .. }) = owner else { return false };
        summary.started = summary.started.min(request.began.max(*counts_from));
        summary.seen_at = summary.seen_at.max(request.ended);
        summary.impact.count(request);
        true
    }
}

impl TimelineEntry {
    fn follow(&mut self, active: &BTreeSet<Tag>, now: u64) {
        for (_, ended) in self.members.iter_mut().filter(|(subject, _)| !active.contains(subject)) {
            ended.get_or_insert(now);
        }
        let summary = &mut self.summary;
        summary.end_causes(|subject| self.members.get(&tag(subject)).is_some_and(Option::is_some), now);
        summary.ended = self.members.values().all(Option::is_some).then_some(now);
        if now >= summary.seen_at + SEEN_EVERY {
            summary.seen_at = now;
        }
    }
}
