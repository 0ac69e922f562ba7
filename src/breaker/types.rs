//! The values that a breaker takes and gives.

use serde::{Deserialize, Serialize};

use crate::config::Millis;
use crate::provider::reason::{Reason, Unavailable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Circuit {
    Closed,
    HalfOpen,
    Open,
}

impl Circuit {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Force {
    Open,
    Closed,
}

/// What a finished call says about its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Good,
    Bad(Reason),
    /// The caller left after `stall_after` without output: bad, unless somebody else got some meanwhile.
    SilentSince(Millis),
    Unknown,
}

/// Why a breaker changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    FailuresInARow(Reason),
    ErrorRate { failed: u64, of: u64 },
    ProbeFailed(Reason),
    Probing,
    Recovered,
    CooldownBegan { reason: Reason, length: Millis },
    Forced(Option<Force>),
    OpenedElsewhere(Reason),
    ClosedElsewhere,
}

impl Change {
    pub(crate) fn describe(self) -> String {
        match self {
            Self::FailuresInARow(reason) => format!("opened: failures in a row, the last one {}", reason.label()),
            Self::ErrorRate { failed, of } => format!("opened: {failed} of the last {of} calls failed"),
            Self::ProbeFailed(reason) => format!("opened again: a probe failed with {}", reason.label()),
            Self::Probing => "half-open: sending probes".to_owned(),
            Self::Recovered => "closed: its probes succeeded".to_owned(),
            Self::CooldownBegan { reason, length } => {
                format!("resting for {}s: {}", length.div_ceil(1000), reason.label())
            }
            Self::Forced(Some(Force::Open)) => "forced open by an operator".to_owned(),
            Self::Forced(Some(Force::Closed)) => "forced closed by an operator".to_owned(),
            Self::Forced(None) => "handed back by an operator".to_owned(),
            Self::OpenedElsewhere(reason) => format!("opened by another instance, after {}", reason.label()),
            Self::ClosedElsewhere => "closed by another instance".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Free,
    /// Only with one of the bounded probes.
    Probe,
    Unavailable(Unavailable),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooldown {
    pub(crate) reason: Reason,
    pub until: Millis,
}

/// The part of a breaker that a fleet keeps alike. It differs after each opening, closing, cooldown and forcing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BreakerSnapshot {
    /// Since when it is not closed, and how many probes have failed.
    pub trip: Option<(Millis, u32)>,
    pub cooldown: Option<Cooldown>,
    pub forced: Option<Force>,
}

/// This instance's part of the fleet's probes: one at a time until `turn_ends`, and then none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProbeLimit {
    pub turn_ends: Millis,
    /// So that an instance which loses the fleet probes by itself again.
    pub lapses: Millis,
}
