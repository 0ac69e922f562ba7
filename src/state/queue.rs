//! One worker's tickets in the shared queue.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::shared::Shared;
use super::target::TargetState;
use crate::config::Millis;
use crate::policy::Now;
use crate::policy::lease::RENEW_EVERY;
use crate::policy::queue::{Tag, Ticket, WaitQueue};

const KEY: &str = "fusebox/line";

pub struct Queue {
    shared: Rc<Shared>,
    waiting: BTreeSet<u64>,
    /// `None` while the queue may hold a ticket that has left.
    renewed_at: Option<Millis>,
}

impl Queue {
    pub(super) fn new(shared: &Rc<Shared>) -> Self {
        Self { shared: Rc::clone(shared), waiting: BTreeSet::new(), renewed_at: Some(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn snapshot(&self) -> WaitQueue {
        self.shared.read(KEY)
    }

    pub fn ahead_of(&self, id: u64, target: Tag, now: Now) -> u64 {
        self.snapshot().ahead_of(id, target, now.ms)
    }

    /// Joins the queue or stays in it. False if it is full, or if this ticket was pushed out.
    pub fn wait(&mut self, ticket: &Ticket, size: usize, now: Now) -> bool {
        let joined_before = !self.waiting.insert(ticket.id);
        let has_place =
            self.shared.update(
                KEY,
                |queue: &mut WaitQueue| {
                    if joined_before { queue.amend(ticket) } else { queue.join(ticket, size, now.ms) }
                },
            );
        let has_place = has_place.unwrap_or(joined_before);
        if !has_place {
            self.waiting.remove(&ticket.id);
        }
        has_place
    }

    pub fn leave(&mut self, id: u64, now: Now) {
        if self.waiting.remove(&id) {
            self.renew(now);
        }
    }

    /// This worker's tickets that should try again: their turn has come, or they were pushed out.
    pub(super) fn due<'t>(&self, targets: impl Iterator<Item = &'t Rc<TargetState>>, now: Now) -> BTreeSet<u64> {
        if self.waiting.is_empty() {
            return BTreeSet::new();
        }
        let queue = self.snapshot();
        let mut due = self.waiting.clone();
        for ticket in queue.tickets(now.ms) {
            due.remove(&ticket.id);
        }
        for target in targets {
            let mut wanting = queue.tickets(now.ms).filter(|ticket| ticket.wants.contains(&target.tag)).peekable();
            if wanting.peek().is_some() {
                let free = target.free_slots(now).filter(|_| target.is_usable(now));
                let turns = wanting.take(free.and_then(|free| usize::try_from(free).ok()).unwrap_or(usize::MAX));
                due.extend(turns.map(|ticket| ticket.id).filter(|id| self.waiting.contains(id)));
            }
        }
        due
    }

    pub(super) fn flush(&mut self, now: Now) {
        if self.renewed_at.is_none_or(|at| !self.waiting.is_empty() && now.ms >= at + RENEW_EVERY) {
            self.renew(now);
        }
    }

    fn renew(&mut self, now: Now) {
        let written = self.shared.update(KEY, |queue: &mut WaitQueue| {
            queue.keep(self.shared.worker, |id| self.waiting.contains(&id), now.ms);
        });
        self.renewed_at = written.map(|()| now.ms);
    }
}
