//! An attempt is one call to one target. It stays in its exchange's table, with its slot, until its carrier closes.

mod cancelled;
mod key;
mod packing;
mod progress;
mod report;
mod state;
mod watch;

pub(crate) use self::report::ReplyFacts;
pub(crate) use self::state::{Attempt, AttemptId, AttemptState};
use super::carrier::{Carrier, Transport};
use super::context::EventContext;

/// The table. It holds the attempts that race each other, and a few that are over but not yet closed.
#[derive(Default)]
pub(crate) struct Attempts(Vec<Attempt>);

impl Attempts {
    pub(crate) fn add(&mut self, attempt: Attempt) {
        self.0.reserve_exact(1);
        self.0.push(attempt);
    }

    pub(crate) fn get(&self, id: AttemptId) -> Option<&Attempt> {
        self.0.iter().find(|attempt| attempt.id == id)
    }

    pub(crate) fn get_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.find_mut(|attempt| attempt.id == id)
    }

    pub(crate) fn on_carrier(&mut self, carrier: Carrier) -> Option<&mut Attempt> {
        self.find_mut(|attempt| attempt.carrier() == Some(carrier))
    }

    pub(crate) fn find_mut(&mut self, wanted: impl Fn(&Attempt) -> bool) -> Option<&mut Attempt> {
        self.0.iter_mut().find(|attempt| wanted(attempt))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.0.iter()
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Attempt> {
        self.0.iter().filter(|attempt| attempt.is_pending())
    }

    /// For a loop that changes the table as it goes.
    pub(crate) fn ids(&self, wanted: impl Fn(&Attempt) -> bool) -> Vec<AttemptId> {
        self.0.iter().filter(|attempt| wanted(attempt)).map(|attempt| attempt.id).collect()
    }

    /// Whether any may still use tokens that are not on the bill.
    pub(crate) fn may_cost_more(&self) -> bool {
        !self.0.iter().all(|attempt| matches!(attempt.state(), AttemptState::Draining { .. } | AttemptState::Closed))
    }

    /// Removes the closed ones, ends their carriers and gives their slots back.
    pub(crate) fn remove_closed(&mut self, cx: &mut EventContext) {
        for attempt in self.0.extract_if(.., |attempt| matches!(attempt.state(), AttemptState::Closed)) {
            cx.actions.extend(attempt.carrier().and_then(Transport::close));
            attempt.release_slot(cx.now);
        }
    }
}
