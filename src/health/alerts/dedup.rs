//! Makes the fleet say each alert once.
//!
//! An incident is in the fleet's `alerts` record for as long as any instance has its condition. The instance whose swap
//! puts it there, or marks it resolved, is the one that tells the webhook. Each learns that from the record itself, so
//! a lost reply changes nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::incident::{Incident, IncidentKind, Incidents, MOST_NOTICES, Notice};
use crate::config::Millis;
use crate::fleet::is_readable;

const RESOLVED_KEPT: Millis = 60_000;

/// The fleet's incidents, by their keys. Redis stores this as JSON: add fields with defaults, and change none.
pub(crate) type AlertRecord = BTreeMap<String, AlertEntry>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AlertEntry {
    pub kind: String,
    pub subject: String,
    pub summary: String,
    pub since: u64,
    pub resolved: bool,
    /// The instance that is to tell the webhook, and when it was chosen.
    pub by: String,
    pub at: u64,
    /// When some instance last had the condition.
    pub seen_at: u64,
}

/// The instance and the moment, on Redis's clock.
#[derive(Clone, Copy)]
pub(crate) struct AlertDedupContext<'a> {
    pub instance: &'a str,
    pub epoch: u64,
    pub redis_now: u64,
    /// How long an instance may go without a sync.
    pub disconnect_after: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertDedup {
    /// The record as Redis last gave it, and in which epoch.
    text: String,
    epoch: u64,
    /// The same, except that it outlasts Redis's loss of the record.
    known: AlertRecord,
    /// The first and the last answer of the present run of syncs.
    synced_span: (u64, u64),
}

impl AlertDedup {
    /// Takes in an answer, with the record if it came. Returns the notices that this instance is to send.
    pub(crate) fn receive(&mut self, text: Option<&str>, context: AlertDedupContext) -> Vec<Notice> {
        let (since, last) = self.synced_span;
        // Kept coarse, so that most syncs write nothing.
        if context.redis_now > last + context.disconnect_after / 4 {
            let is_continuous = context.redis_now <= last + context.disconnect_after && self.epoch == context.epoch;
            self.synced_span = (if is_continuous { since } else { context.redis_now }, context.redis_now);
        }
        if self.epoch != context.epoch {
            self.text = String::new();
            self.epoch = context.epoch;
            self.synced_span = (context.redis_now, context.redis_now);
        }
        let Some(text) = text else { return Vec::new() };
        self.text = text.to_owned();
        let Ok(record) = serde_json::from_str::<AlertRecord>(text) else { return Vec::new() };
        let before = std::mem::replace(&mut self.known, record);
        let is_new = |key, entry: &AlertEntry| before.get(key).is_none_or(|known| known.at != entry.at);
        let won = self.known.iter().filter(|(key, entry)| entry.by == context.instance && is_new(*key, entry));
        won.filter_map(|(_, entry)| notice(entry)).collect()
    }

    /// Whether Redis holds a record that does not decode. The fleet can then decide nothing.
    pub(crate) fn is_unreadable(&self) -> bool {
        !is_readable::<AlertRecord>(&self.text)
    }

    pub(crate) fn has_announced(&self, incident: &Incident) -> bool {
        self.known.get(&incident.key()).is_some_and(|entry| !entry.resolved)
    }

    /// Whether the fleet's alert for the same condition has another start.
    pub(crate) fn began_elsewhere(&self, incident: &Incident) -> bool {
        self.known.get(&incident.key()).is_some_and(|entry| entry.since != incident.since_unix_ms)
    }

    /// Whether the fleet has yet to learn of an alert that this instance sent alone. It is true only for a short time
    /// after a break, so that a record which is full or contended cannot hold up the rest of the sync.
    pub(crate) fn is_catching_up(&self, incidents: &Incidents, context: AlertDedupContext) -> bool {
        let is_unshared = |incident| incidents.was_announced_alone(incident) && !self.has_announced(incident);
        context.redis_now < self.synced_span.0.saturating_add(context.disconnect_after)
            && incidents.open.iter().any(is_unshared)
    }

    /// The text that Redis should have and the one to put in its place, if there is anything to tell.
    pub(crate) fn offer(&self, incidents: &Incidents, context: AlertDedupContext) -> Option<(String, String)> {
        let now = context.redis_now;
        let mut record = self.known.clone();
        // After a start or a break, the instances that still have a condition need time to say so.
        let unseen_for = |entry: &AlertEntry| now.saturating_sub(entry.seen_at.max(self.synced_span.0));
        record.retain(|_, entry| !entry.resolved || now < entry.at.saturating_add(RESOLVED_KEPT));
        for entry in record.values_mut().filter(|entry| !entry.resolved) {
            let Some(kind) = IncidentKind::labelled(&entry.kind) else { continue };
            if incidents.has_condition(kind, &entry.subject) {
                if now > entry.seen_at.saturating_add(context.disconnect_after / 2) {
                    entry.seen_at = now;
                }
            } else if unseen_for(entry) > 2 * context.disconnect_after {
                entry.resolved = true;
                entry.at = now;
                entry.by = context.instance.to_owned();
            }
        }
        for incident in incidents.open.iter().filter(|incident| !self.has_announced(incident)) {
            if record.len() < MOST_NOTICES {
                // One that this instance announced while it was on its own is for nobody to say again.
                let by = if incidents.was_announced_alone(incident) { "" } else { context.instance };
                record.insert(incident.key(), firing_entry(incident, by, now));
            }
        }
        let is_lost = self.text.is_empty() && !record.is_empty();
        if (record == self.known && !is_lost) || self.is_unreadable() {
            return None;
        }
        Some((self.text.clone(), serde_json::to_string(&record).ok()?))
    }
}

fn firing_entry(incident: &Incident, by: &str, now: u64) -> AlertEntry {
    AlertEntry {
        kind: incident.kind.label().to_owned(),
        subject: incident.subject.clone(),
        summary: incident.summary.clone(),
        since: incident.since_unix_ms,
        resolved: false,
        by: by.to_owned(),
        at: now,
        seen_at: now,
    }
}

fn notice(entry: &AlertEntry) -> Option<Notice> {
    let incident = Incident {
        kind: IncidentKind::labelled(&entry.kind)?,
        subject: entry.subject.clone(),
        summary: entry.summary.clone(),
        since_unix_ms: entry.since,
    };
    Some(Notice { incident, resolved: entry.resolved, unix_ms: entry.at })
}
