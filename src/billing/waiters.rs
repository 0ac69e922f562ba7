//! The calls of one worker that wait for others to give back what they have reserved of a budget.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many are asked to try again at a time.
const WOKEN_AT_ONCE: usize = 32;

/// Exchanges by their ids, the earliest first.
#[derive(Clone, Default)]
pub(super) struct Waiters(Rc<RefCell<VecDeque<u64>>>);

/// One exchange's place among the waiters, which it leaves when this is dropped.
pub(crate) struct Place {
    waiters: Waiters,
    id: u64,
}

impl Waiters {
    pub(super) fn first(&self) -> Option<u64> {
        self.0.try_borrow().ok()?.front().copied()
    }

    pub(super) fn to_wake(&self) -> Vec<u64> {
        self.0.try_borrow().map(|ids| ids.iter().take(WOKEN_AT_ONCE).copied().collect()).unwrap_or_default()
    }

    /// `None` if `most` are waiting already.
    pub(super) fn join(&self, id: u64, most: usize) -> Option<Place> {
        self.0.try_borrow_mut().ok().filter(|ids| ids.len() < most)?.push_back(id);
        Some(Place { waiters: self.clone(), id })
    }
}

impl Place {
    pub(crate) fn is_first(&self) -> bool {
        self.waiters.first() == Some(self.id)
    }

    pub(super) fn is_among(&self, waiters: &Waiters) -> bool {
        Rc::ptr_eq(&self.waiters.0, &waiters.0)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Ok(mut ids) = self.waiters.0.try_borrow_mut()
            && let Some(position) = ids.iter().position(|id| *id == self.id)
        {
            ids.remove(position);
        }
    }
}
