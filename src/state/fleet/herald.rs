//! Makes the fleet say each alert once.
//!
//! An incident is on the fleet's board for as long as any instance has its trouble. The instance whose swap puts it
//! there, or marks it resolved, is the one that tells the webhook. Each learns that from the board itself, so a lost
//! reply changes nothing.

use serde::{Deserialize, Serialize};

use super::record::{Board, Posting};
use crate::config::Millis;
use crate::policy::incident::{Incident, Incidents, Kind, MOST_NOTICES, Notice};

const RESOLVED_KEPT: Millis = 60_000;

/// The instance and the moment, on Redis's clock.
#[derive(Clone, Copy)]
pub struct Standpoint<'a> {
    pub instance: &'a str,
    pub epoch: u64,
    pub redis_now: u64,
    pub patience: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Herald {
    /// The record as Redis last gave it, and in which epoch.
    text: String,
    epoch: u64,
    /// The same, except that it outlasts Redis's loss of the record.
    known: Board,
    /// The first and the last answer of the present run of syncs.
    hearing: (u64, u64),
}

impl Herald {
    /// Takes in an answer, with the record if it came. Returns what this instance has won the right to say.
    pub fn hear(&mut self, text: Option<&str>, view: Standpoint) -> Vec<Notice> {
        let (since, last) = self.hearing;
        // Kept coarse, so that most syncs write nothing.
        if view.redis_now > last + view.patience / 4 {
            let is_unbroken = view.redis_now <= last + view.patience && self.epoch == view.epoch;
            self.hearing = (if is_unbroken { since } else { view.redis_now }, view.redis_now);
        }
        if self.epoch != view.epoch {
            (self.text, self.epoch, self.hearing) = (String::new(), view.epoch, (view.redis_now, view.redis_now));
        }
        let Some(text) = text else { return Vec::new() };
        self.text = text.to_owned();
        let Ok(board) = serde_json::from_str::<Board>(text) else { return Vec::new() };
        let before = std::mem::replace(&mut self.known, board);
        let is_new = |key, posting: &Posting| before.get(key).is_none_or(|known| known.at != posting.at);
        let won = self.known.iter().filter(|(key, posting)| posting.by == view.instance && is_new(*key, posting));
        won.filter_map(|(_, posting)| notice(posting)).collect()
    }

    pub fn has_announced(&self, incident: &Incident) -> bool {
        self.known.get(&incident.key()).is_some_and(|posting| !posting.resolved)
    }

    /// The text that Redis should have and the one to put in its place, if there is anything to tell.
    pub fn offer(&self, incidents: &Incidents, view: Standpoint) -> Option<(String, String)> {
        let (now, mut board) = (view.redis_now, self.known.clone());
        // After a start or a break, the instances that still have a trouble need time to say so.
        let unseen_for = |posting: &Posting| now.saturating_sub(posting.seen_at.max(self.hearing.0));
        board.retain(|_, posting| !posting.resolved || now < posting.at.saturating_add(RESOLVED_KEPT));
        for posting in board.values_mut().filter(|posting| !posting.resolved) {
            let Some(kind) = Kind::labelled(&posting.kind) else { continue };
            if incidents.is_troubled(kind, &posting.subject) {
                if now > posting.seen_at.saturating_add(view.patience / 2) {
                    posting.seen_at = now;
                }
            } else if unseen_for(posting) > 2 * view.patience {
                (posting.resolved, posting.at, posting.by) = (true, now, view.instance.to_owned());
            }
        }
        for incident in incidents.open.iter().filter(|incident| !self.has_announced(incident)) {
            if board.len() < MOST_NOTICES {
                // One that this instance announced while it was on its own is for nobody to say again.
                let by = if incidents.was_announced_alone(incident) { "" } else { view.instance };
                board.insert(incident.key(), posting(incident, by, now));
            }
        }
        let is_lost = self.text.is_empty() && !board.is_empty();
        (board != self.known || is_lost).then(|| Some((self.text.clone(), serde_json::to_string(&board).ok()?)))?
    }
}

fn posting(incident: &Incident, by: &str, now: u64) -> Posting {
    Posting {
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

fn notice(posting: &Posting) -> Option<Notice> {
    let incident = Incident {
        kind: Kind::labelled(&posting.kind)?,
        subject: posting.subject.clone(),
        summary: posting.summary.clone(),
        since_unix_ms: posting.since,
    };
    Some(Notice { incident, resolved: posting.resolved, unix_ms: posting.at })
}
