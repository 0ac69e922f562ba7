//! A request's wait for a budget that other calls have reserved.

use crate::billing::{AccountState, Place, Turn};
use crate::config::Millis;
use crate::exchange::context::EventContext;

#[derive(Default)]
pub(super) struct BudgetWait {
    place: Option<Place>,
    /// Both are set from the first wait until an attempt is paid for.
    pub turn: Option<Turn>,
    ends_at: Option<Millis>,
}

impl BudgetWait {
    pub(super) fn is_waiting(&self) -> bool {
        self.place.is_some()
    }

    pub(super) fn is_over(&self, now: Millis) -> bool {
        self.ends_at.is_some_and(|end| end <= now)
    }

    /// When the wait ends, if another request is ahead and this one need not try yet.
    pub(super) fn behind_others_until(&self, now: Millis) -> Option<Millis> {
        self.ends_at.filter(|end| now < *end && self.place.as_ref().is_some_and(|place| !place.is_first()))
    }

    /// Returns when the wait ends, which leaves half the time until `deadline` for the answer. With `most` requests waiting
    /// already, it is over at once.
    pub(super) fn join(
        &mut self,
        account: &AccountState,
        (id, most): (u64, usize),
        deadline: Millis,
        cx: &mut EventContext,
    ) -> Millis {
        let now = cx.now.ms;
        let turn = *self.turn.get_or_insert(Turn { since: now, exchange: id });
        self.place = account.wait(turn, self.place.take(), most);
        cx.worker.poll_budgets(cx.now);
        let ends_at = self.ends_at.unwrap_or(now + deadline.saturating_sub(now) / 2);
        *self.ends_at.insert(if self.place.is_some() { ends_at } else { now })
    }

    /// The request waits for something else, or for nothing. The time that it has waited still counts.
    pub(super) fn leave(&mut self) {
        self.place = None;
    }
}
