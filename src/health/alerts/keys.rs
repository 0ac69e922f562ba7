//! What is wrong with the keys of a provider that has a ring of them.

use super::incident::{AlertCondition, IncidentKind};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::key_ring::{KeyRing, KeyStatus};

/// The main thread checks for alerts before any worker has started, and only a worker can read a key.
const SLOWEST_START: Millis = 60_000;

/// At most one condition of each kind, which names every key concerned.
pub(crate) fn of_ring(provider: &str, ring: &KeyRing, grace: Millis, now: Now) -> Vec<AlertCondition> {
    let mut found: Vec<AlertCondition> = Vec::new();
    for (position, status) in ring.statuses(None, now.ms).enumerate() {
        let Some((kind, state, after)) = problem(&status, grace) else { continue };
        let summary = format!("{} of provider {provider} is {state}.", ring.name_of(position));
        match found.iter_mut().find(|condition| condition.kind == kind) {
            Some(condition) => {
                condition.summary = format!("{} {summary}", condition.summary);
                condition.opens_after = condition.opens_after.min(Some(after));
            }
            None => {
                found.push(AlertCondition { kind, subject: provider.to_owned(), summary, opens_after: Some(after) })
            }
        }
    }
    found
}

/// A key that cannot be read or renewed, but still has its last value, raises an alert only after `grace`.
fn problem(status: &KeyStatus, grace: Millis) -> Option<(IncidentKind, String, Millis)> {
    Some(match (status.refusal(), &status.problem) {
        (Some(reason), _) => (IncidentKind::of_key(reason), reason.key_state().to_owned(), 0),
        (None, Some(problem)) if status.has_value() => (IncidentKind::BadKey, format!("out of date: {problem}"), grace),
        (None, Some(problem)) => {
            (IncidentKind::BadKey, format!("missing: {problem}"), if status.is_unread { SLOWEST_START } else { 0 })
        }
        (None, None) => return None,
    })
}
