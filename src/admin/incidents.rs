//! The status report's incidents, each from its start to its end.

use serde::Serialize;

use crate::clock::{Now, utc_text};
use crate::health::{Cause, TimelineEntry};
use crate::routing::RequestCounts;

#[derive(Serialize)]
pub(crate) struct IncidentReport {
    started: String,
    ended: Option<String>,
    /// So far, if it has not ended.
    duration_ms: u64,
    causes: Vec<CauseReport>,
    causes_left_out: u64,
    /// In a sentence, and in figures.
    effect: String,
    requests: RequestCounts,
}

#[derive(Serialize)]
struct CauseReport {
    subject: String,
    text: String,
    words: Option<String>,
    started: String,
    ended: Option<String>,
}

impl IncidentReport {
    pub(crate) fn of(entry: TimelineEntry, is_admin: bool, now: Now) -> Self {
        let cause = |(Cause { subject, text, words, started, .. }, ended): (Cause, Option<u64>)| CauseReport {
            subject,
            text,
            words: words.filter(|_| is_admin),
            started: utc_text(started),
            ended: ended.map(utc_text),
        };
        Self {
            started: utc_text(entry.started),
            ended: entry.ended.map(utc_text),
            duration_ms: entry.ended.unwrap_or(now.unix_ms).saturating_sub(entry.started),
            causes_left_out: entry.cause_count.saturating_sub(entry.causes.len() as u64),
            effect: effect_text(&entry),
            requests: entry.effect,
            causes: entry.causes.into_iter().map(cause).collect(),
        }
    }
}

fn effect_text(TimelineEntry { effect, routes, answered_by, .. }: &TimelineEntry) -> String {
    if routes.is_empty() {
        return "No request failed over or was lost.".to_owned();
    }
    let answerers = if answered_by.is_empty() { String::new() } else { format!(" to {}", answered_by.join(", ")) };
    let parts = [
        (effect.unanswered, "got no answer".to_owned()),
        (effect.refused, "refused for lack of room".to_owned()),
        (effect.abandoned, "given up by their clients".to_owned()),
        (effect.failed_over, format!("failed over{answerers}")),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    format!("Requests on {}: {}.", routes.join(", "), parts.join("; "))
}
