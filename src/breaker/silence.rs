//! A target that gives nobody output: when to check it, when to send requests elsewhere, and when to call it hung.
//!
//! Overdue calls only raise the question, since their callers may be impatient or their answers long. The gateway's own
//! check settles it.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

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
        self.slow.map_or(3_000, |slow| slow.saturating_mul(2).max(5_000))
    }

    /// From the start of the first check.
    pub(super) fn until_avoided(self) -> Millis {
        self.slow.map_or(8_500, |slow| slow.saturating_mul(2).max(4_000)).min(self.longest)
    }

    /// For a first output. A whole reply may well be a long one.
    pub(crate) fn until_stalled(self, is_stream: bool) -> Millis {
        let (shortest, unknown) = if is_stream { (15_000, 30_000) } else { (30_000, 120_000) };
        self.slow.map_or(unknown, |slow| slow.saturating_mul(4).max(shortest))
    }

    /// For a stream that has had output.
    pub(crate) fn longest_pause(self) -> Millis {
        self.slow.unwrap_or(0).saturating_mul(4).max(15_000)
    }

    pub(super) fn longest(self) -> Millis {
        self.longest
    }

    /// For the checks that follow the patient one.
    pub(super) fn check_timeout(self) -> Millis {
        self.slow.unwrap_or(0).saturating_mul(4).max(10_000).min(self.longest)
    }

    /// A standby may have to load its model first.
    pub(super) fn scheduled_check_timeout(self) -> Millis {
        self.check_timeout().max(30_000).min(self.longest)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Silence {
    /// The start of the first overdue call. Any output after it ends the silence.
    pub since: Millis,
    /// Of the latest overdue call, since a provider can hang for streams alone.
    pub is_stream: bool,
    pub waits: Waits,
    /// Only the stored format has a use for it.
    overdue_calls: u32,
    first_check: Option<Millis>,
}

impl Silence {
    pub(crate) fn add_overdue_call(known: Option<Self>, began: Millis, is_stream: bool, waits: Waits) -> Self {
        match known {
            Some(known) if known.first_check.is_some() => known,
            Some(known) => Self { is_stream, waits, ..known },
            None => Self { since: began, is_stream, waits, overdue_calls: 1, first_check: None },
        }
    }

    pub(super) fn check_at(&self) -> Millis {
        self.since + self.waits.until_check()
    }

    /// True for its first.
    pub(super) fn note_check(&mut self, now: Millis) -> bool {
        let is_first = self.first_check.is_none();
        self.first_check.get_or_insert(now);
        is_first
    }

    /// Whether requests should go elsewhere.
    pub(super) fn is_avoided(&self, now: Millis) -> bool {
        self.first_check.is_some_and(|began| now >= began + self.waits.until_avoided())
    }

    /// Whether it has outlasted the target's own limit. Until then, the target may only be busy or slow.
    pub(super) fn is_a_fault(&self, now: Millis) -> bool {
        now >= self.since + self.waits.longest
    }
}
