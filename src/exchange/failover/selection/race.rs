//! The targets that a race in mid-stream has used up, which come back if the stream's own source goes on.

use super::Selection;
use crate::exchange::failover::candidate::Candidate;
use crate::exchange::failover::retries::Retries;

/// What was left to try when the race began.
pub(super) struct BeforeRace {
    candidates: Vec<Candidate>,
    targets_tried: usize,
    retries: Retries,
}

impl Selection {
    /// Only the first call for a race counts.
    pub(crate) fn begin_race(&mut self) {
        self.before_race.get_or_insert_with(|| {
            let (candidates, retries) = (self.candidates.clone(), self.retries.clone());
            Box::new(BeforeRace { candidates, targets_tried: self.targets_tried, retries })
        });
    }

    /// A rival that could not continue the text as it was may well continue it after a later break.
    pub(crate) fn call_off_race(&mut self) {
        if let Some(before) = self.before_race.take() {
            BeforeRace { candidates: self.candidates, targets_tried: self.targets_tried, retries: self.retries } =
                *before;
        }
    }

    /// The request has output, so any later search begins anew.
    pub(crate) fn forget_search(&mut self) {
        self.before_race = None;
        self.shut_out_at = None;
        self.is_rival_unpaid = false;
    }
}
