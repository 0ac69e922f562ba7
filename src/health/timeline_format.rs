//! The timeline in shared data. Format 1 has no tenants and no cost, and counts no requests by name.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::summary::{Cause, Impact, IncidentSummary};
use super::timeline::{Timeline, TimelineEntry};
use crate::collect::InsertEach;
use crate::routing::RequestCounts;
use crate::store::{Record, Tag};

#[derive(Deserialize)]
struct FirstEntry {
    started: u64,
    ended: Option<u64>,
    /// Each with its end.
    causes: Vec<(FirstCause, Option<u64>)>,
    subjects: u64,
    requests: RequestCounts,
    routes: Vec<String>,
    answered_by: Vec<String>,
    members: BTreeMap<Tag, Option<u64>>,
    _routes_totals: Vec<(Tag, RequestCounts)>,
}

#[derive(Deserialize)]
struct FirstCause {
    subject: String,
    text: String,
    words: Option<String>,
    started: u64,
    has_tripped: bool,
}

impl From<FirstEntry> for TimelineEntry {
    fn from(entry: FirstEntry) -> Self {
        let FirstEntry { started, ended, causes, subjects, requests, routes, answered_by, members, .. } = entry;
        let cause = |(FirstCause { subject, text, words, started, has_tripped }, ended)| Cause {
            subject,
            reason: None,
            text,
            words,
            gravity: has_tripped.into(),
            started,
            ended,
        };
        let uncounted = |names: Vec<String>| names.into_iter().map(|name| (name, (0, 0))).insert_each();
        let impact = Impact {
            requests,
            routes: uncounted(routes),
            answered_by: uncounted(answered_by),
            unpriced: requests.failed_over,
            ..Impact::default()
        };
        let causes = causes.into_iter().map(cause).collect();
        let summary = IncidentSummary { started, ended, seen_at: started, causes, subjects, impact };
        Self { id: started, summary, counts_from: started, members }
    }
}

impl Record for Timeline {
    const FORMAT: u8 = 2;

    fn decode(format: u8, bytes: &[u8]) -> Option<Self> {
        let entries = match format {
            1 => postcard::from_bytes::<Vec<FirstEntry>>(bytes).ok()?.into_iter().map(TimelineEntry::from).collect(),
            2 => postcard::from_bytes(bytes).ok()?,
            _ => return None,
        };
        Some(Self { entries })
    }

    fn encode(&self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        postcard::to_extend(&self.entries, bytes).ok()
    }
}
