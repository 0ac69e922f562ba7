//! A target that gives nobody output: when to check it, when to send requests elsewhere, and when to call it hung.
//!
//! Overdue calls only raise the question, since their callers may be impatient or their answers long. The gateway's own
//! check settles it.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

const OVERDUE_CALLS_FOR_A_CHECK: u32 = 2;

/// The waits for one call, which follow from what is slow for its target. `slow` is `None` without a history.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Waits {
    slow: Option<Millis>,
    /// The target's own limit for a first output.
    longest: Millis,
}

impl Waits {
    pub(crate) fn new(slow: Option<Millis>, longest: Millis) -> Self {
        Self { slow, longest }
    }

    pub(crate) fn until_overdue(self) -> Millis {
        self.slow.unwrap_or(0).max(2_000)
    }

    /// From the start of the silence.
    fn until_check(self) -> Millis {
        self.slow.map_or(10_000, |slow| slow.saturating_mul(2).max(5_000))
    }

    /// From the start of the first check.
    fn until_avoided(self) -> Millis {
        self.slow.map_or(20_000, |slow| slow.saturating_mul(2).max(4_000))
    }

    pub(crate) fn check_timeout(self) -> Millis {
        self.slow.map_or(30_000, |slow| slow.saturating_mul(4).max(10_000)).min(self.longest)
    }

    /// A standby has no history, and may just be slow.
    pub(crate) fn scheduled_check_timeout(self) -> Millis {
        if self.slow.is_some() { self.check_timeout() } else { self.longest }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Silence {
    /// The start of the first overdue call. Any output after it ends the silence.
    pub since: Millis,
    /// Of the latest overdue call, since a provider can hang for streams alone.
    pub is_stream: bool,
    pub waits: Waits,
    overdue_calls: u32,
    first_check: Option<Millis>,
}

impl Silence {
    pub(crate) fn add_overdue_call(known: Option<Self>, began: Millis, is_stream: bool, waits: Waits) -> Self {
        match known {
            Some(known) if known.first_check.is_some() => known,
            Some(known) => Self { is_stream, waits, overdue_calls: known.overdue_calls.saturating_add(1), ..known },
            None => Self { since: began, is_stream, waits, overdue_calls: 1, first_check: None },
        }
    }

    pub(crate) fn needs_check(&self, now: Millis) -> bool {
        self.overdue_calls >= OVERDUE_CALLS_FOR_A_CHECK && now >= self.since + self.waits.until_check()
    }

    pub(crate) fn note_check(&mut self, now: Millis) {
        self.first_check.get_or_insert(now);
    }

    /// Whether new requests should go elsewhere.
    pub(crate) fn is_avoided(&self, now: Millis) -> bool {
        self.first_check.is_some_and(|began| now >= began + self.waits.until_avoided().min(self.waits.longest))
    }

    /// Whether a check that timed out proves a hang. A target with no history may just be slow, up to its own limit.
    pub(crate) fn is_proven_by_a_timeout(&self, now: Millis) -> bool {
        self.waits.slow.is_some() || now >= self.since + self.waits.longest
    }
}
