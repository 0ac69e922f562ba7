//! The incidents of this process, of earlier runs and of the rest of a fleet, with each outage told once.

use std::collections::BTreeMap;

use super::summary::IncidentSummary;
use super::timeline::{MOST_ENTRIES, RELAPSE, SEEN_EVERY, Timeline};
use crate::clock::Now;
use crate::gateway::{Gateway, Worker};

/// Another gateway that has not marked its incident as seen for this long has stopped.
const GONE_AFTER: u64 = 6 * SEEN_EVERY;

/// Newest first.
pub(crate) fn all_incidents(gateway: &Gateway, worker: &Worker, now: Now) -> Vec<IncidentSummary> {
    let own = Timeline::read(&worker.shared).entries.into_iter().map(|entry| entry.summary);
    let mut all: Vec<_> = own.collect();
    for (name, text) in worker.history.other_incidents() {
        let Ok(mut other) = serde_json::from_str::<IncidentSummary>(&text) else {
            worker.shared.report_unreadable("the history's archive", &name);
            continue;
        };
        if gateway.config.fleet.is_none() || other.seen_at.saturating_add(GONE_AFTER) < now.unix_ms {
            let ended = *other.ended.get_or_insert(other.seen_at.max(other.started));
            other.end_causes(|_| true, ended);
        }
        while let Some(position) = all.iter().position(|known| known.is_same_trouble(&other, RELAPSE)) {
            other.merge(&all.remove(position));
        }
        all.push(other);
    }
    let mut by_age = BTreeMap::new();
    for (position, incident) in all.into_iter().enumerate() {
        by_age.insert((incident.started, position), incident);
    }
    let newest_first = by_age.into_values().rev().enumerate();
    newest_first.filter(|(position, it)| *position < MOST_ENTRIES || it.ended.is_none()).map(|(_, it)| it).collect()
}
