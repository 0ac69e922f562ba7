//! Keeps maintenance alike across the fleet. For each subject, the latest change holds.

use serde::{Deserialize, Serialize};

use super::instance::{Instance, Round};
use super::message::Swap;
use super::record::{MAINTENANCE, MaintenanceRecord};
use crate::clock::DAY;

const KEY: &str = "fusebox/fleet/maintenance";

/// The record as Redis last gave it, and in which epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MaintenanceSync {
    text: String,
    epoch: u64,
}

impl Instance<'_> {
    /// `received` is the record, if Redis has just given it. Returns what there is to tell Redis.
    pub(super) fn merge_maintenance(&self, received: Option<&str>, round: &Round) -> Option<Swap> {
        let expected = self.shared.update(KEY, |sync: &mut MaintenanceSync| {
            if received.is_some() || sync.epoch != round.epoch {
                *sync = MaintenanceSync { text: received.unwrap_or_default().to_owned(), epoch: round.epoch };
            }
            sync.text.clone()
        })?;
        let stored: MaintenanceRecord =
            if expected.is_empty() { MaintenanceRecord::default() } else { serde_json::from_str(&expected).ok()? };
        if received.is_some() {
            self.maintenance.merge(&stored.entries, round.now);
        }
        let mut entries = stored.entries.clone();
        entries.merge(&self.maintenance.read(round.now));
        entries.forget_ended(round.now);
        let is_due =
            entries != stored.entries || (!entries.is_empty() && round.redis_now > stored.kept_at.saturating_add(DAY));
        let record =
            Some(MaintenanceRecord { entries, kept_at: round.redis_now }).filter(|_| is_due && round.epoch > 0)?;
        Some(Swap { name: MAINTENANCE.to_owned(), expected, text: serde_json::to_string(&record).ok()? })
    }
}
