//! The calls of one worker that wait for others to give back what they have reserved of a budget.
//!
//! A call may need several budgets, and moves between their lines. All lines have one order, so the call that has waited
//! longest never yields to another.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::config::Millis;

/// How many are asked to try again at a time.
const WOKEN_AT_ONCE: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    /// When it began to wait for any budget.
    pub since: Millis,
    pub exchange: u64,
}

#[derive(Clone, Default)]
pub(super) struct Waiters(Rc<RefCell<BTreeSet<Turn>>>);

/// One exchange's place among the waiters, which it leaves when this is dropped.
pub(crate) struct Place {
    waiters: Waiters,
    turn: Turn,
}

impl Waiters {
    pub(super) fn first(&self) -> Option<Turn> {
        self.0.try_borrow().ok()?.first().copied()
    }

    pub(super) fn to_wake(&self) -> Vec<u64> {
        let Ok(turns) = self.0.try_borrow() else { return Vec::new() };
        turns.iter().take(WOKEN_AT_ONCE).map(|turn| turn.exchange).collect()
    }

    /// `None` if `most` are waiting already.
    pub(super) fn join(&self, turn: Turn, most: usize) -> Option<Place> {
        self.0.try_borrow_mut().ok().filter(|turns| turns.len() < most)?.insert(turn);
        Some(Place { waiters: self.clone(), turn })
    }
}

impl Place {
    pub(crate) fn is_first(&self) -> bool {
        self.waiters.first() == Some(self.turn)
    }

    pub(super) fn is_among(&self, waiters: &Waiters) -> bool {
        Rc::ptr_eq(&self.waiters.0, &waiters.0)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Ok(mut turns) = self.waiters.0.try_borrow_mut() {
            turns.remove(&self.turn);
        }
    }
}
