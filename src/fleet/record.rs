//! What is stored in Redis, as JSON. Later releases must open it: add fields with defaults, and change none.
//!
//! Every time is in Unix milliseconds on Redis's clock.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::breaker::{Force, Maintenances};
use crate::clock::DAY;
use crate::config::{NanoUsd, Period};
use crate::provider::reason::Reason;

pub(crate) const FORMAT: &str = "v1";

/// Where the log says that these records lie.
pub(crate) const REDIS: &str = "Redis";

/// The name of the record that `SharedAlerts` keeps.
pub(crate) const ALERTS: &str = "alerts";
pub(crate) const MAINTENANCE: &str = "maintenance";
pub(crate) const TOKENS: &str = "tokens";
pub(crate) const RATES: [&str; 2] = ["requests", TOKENS];

/// Amounts that only grow, by name.
pub type Sums = BTreeMap<String, u64>;

/// Whether a record's text is of this type. That of a missing record is empty, and counts as readable.
pub(crate) fn is_readable<R: DeserializeOwned>(text: &str) -> bool {
    text.is_empty() || serde_json::from_str::<R>(text).is_ok()
}

pub(crate) fn period_name(period: Period, start: u64) -> String {
    format!("{}:{}", period.label(), start / DAY)
}

pub(crate) fn period_named(name: &str) -> Option<(Period, u64)> {
    let (label, day) = name.split_once(':')?;
    let period = Period::ALL.into_iter().find(|period| period.label() == label)?;
    Some((period, day.parse::<u64>().ok()?.checked_mul(DAY)?))
}

/// `tenant:NAME`, `model:NAME`, `unlisted` and `total`. Only the script writes these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct FleetTotals {
    pub since: u64,
    pub at: u64,
    pub sums: Sums,
    /// The part of `sums` that dates from before the current epoch.
    pub base: Sums,
    /// What was used of each rate at the time `at`, in sixty-thousandths.
    pub levels: Sums,
    pub reserved: NanoUsd,
}

/// `target:NAME`, and `target:NAME;MODEL` for a model that the target passes through. Its parts are merged one by one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TargetRecord {
    #[serde(rename = "verdict")]
    pub transition: Transition,
    pub probing: Probing,
    #[serde(rename = "rest")]
    pub cooldown: Option<SharedCooldown>,
    #[serde(rename = "order")]
    pub manual_override: Override,
}

/// `maintenance`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MaintenanceRecord {
    pub entries: Maintenances,
    /// Moved on daily while it has any, so that the record does not expire.
    pub kept_at: u64,
}

/// The last opening or closing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Transition {
    pub at: u64,
    pub by: String,
    pub open: Option<OpenPeriod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OpenPeriod {
    pub until: u64,
    pub failed_probes: u32,
    #[serde(with = "label")]
    pub reason: Reason,
}

/// Who is probing. It starts afresh with each transition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Probing {
    /// The instances that may have a probe in flight, and until when.
    pub turns: BTreeMap<String, u64>,
    pub last_at: u64,
    pub successes: u64,
}

/// Of two, the one with the greater `rank` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SharedCooldown {
    /// Goes up with the first cooldown after a lifted one.
    pub round: u64,
    pub until: u64,
    pub lifted: bool,
    #[serde(with = "label")]
    pub reason: Reason,
}

impl SharedCooldown {
    pub(crate) fn rank(self) -> (u64, u64, bool) {
        (self.round, self.until, self.lifted)
    }
}

/// What an operator last forced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Override {
    pub at: u64,
    pub forced: Option<Force>,
    /// Moved on daily while it is forced, so that the record does not expire.
    pub kept_at: u64,
}

/// A reason that a later release adds must not make the record unreadable.
mod label {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::provider::reason::Reason;

    pub(crate) fn serialize<S: Serializer>(reason: &Reason, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(reason.label())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Reason, D::Error> {
        let label = String::deserialize(input)?;
        Ok(Reason::OF_CALLS.into_iter().find(|reason| reason.label() == label).unwrap_or(Reason::ProviderError))
    }
}
