//! The status report's incidents, each from its start to its end.

use serde::Serialize;

use super::money::Dollars;
use crate::clock::{Now, utc_text};
use crate::health::{Cause, Impact, IncidentSummary, Touched, listed};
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
    saved: u64,
    lost: u64,
    routes: Vec<TouchedReport>,
    tenants: Vec<TouchedReport>,
    /// `None` if no saved request has a known cost.
    extra_cost_usd: Option<Dollars>,
    unpriced_requests: u64,
}

#[derive(Serialize)]
struct CauseReport {
    subject: String,
    text: String,
    words: Option<String>,
    started: String,
    ended: Option<String>,
}

#[derive(Serialize)]
struct TouchedReport {
    name: String,
    saved: u64,
    lost: u64,
}

impl IncidentReport {
    pub(crate) fn of(incident: IncidentSummary, is_admin: bool, now: Now) -> Self {
        let cause = |Cause { subject, text, words, started, ended, .. }| CauseReport {
            subject,
            text,
            words: words.filter(|_| is_admin),
            started: utc_text(started),
            ended: ended.map(utc_text),
        };
        let reported = |touched: Touched| {
            touched.into_iter().map(|(name, (saved, lost))| TouchedReport { name, saved, lost }).collect()
        };
        let causes_left_out = incident.subjects_left_out();
        let IncidentSummary { started, ended, causes, impact, .. } = incident;
        let saved = impact.requests.failed_over;
        Self {
            started: utc_text(started),
            ended: ended.map(utc_text),
            duration_ms: ended.unwrap_or(now.unix_ms).saturating_sub(started),
            causes: causes.into_iter().map(cause).collect(),
            causes_left_out,
            effect: effect_text(&impact),
            requests: impact.requests,
            saved,
            lost: impact.requests.lost(),
            extra_cost_usd: (saved == 0 || impact.unpriced < saved).then(|| Dollars::signed(impact.extra_cost)),
            unpriced_requests: impact.unpriced,
            routes: reported(impact.routes),
            tenants: reported(impact.tenants),
        }
    }
}

fn effect_text(Impact { requests, routes, answered_by, .. }: &Impact) -> String {
    if routes.is_empty() {
        return "No request failed over or was lost.".to_owned();
    }
    let names = |touched: &Touched| listed(&Vec::from_iter(touched.keys()));
    let answerers = if answered_by.is_empty() { String::new() } else { format!(" to {}", names(answered_by)) };
    let parts = [
        (requests.unanswered, "got no answer".to_owned()),
        (requests.refused, "refused for lack of room".to_owned()),
        (requests.abandoned, "given up by their clients".to_owned()),
        (requests.failed_over, format!("failed over{answerers}")),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    format!("Requests on {}: {}.", names(routes), parts.join("; "))
}
