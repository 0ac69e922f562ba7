//! The queue as release 0.1 stored it, in one record. The crate itself no longer uses it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Tag, Ticket};
use crate::config::Millis;
use crate::policy::lease::{LEASE, WorkerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct QueuedTicket {
    /// A tenant has at most one ticket in each round.
    round: u64,
    expires: Millis,
    ticket: Ticket,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitQueue(Vec<QueuedTicket>);

impl WaitQueue {
    /// `tickets` are in the order of their turns, each with its round.
    pub(crate) fn of<'t>(tickets: impl Iterator<Item = (u64, &'t Ticket)>) -> Self {
        Self(
            tickets
                .map(|(round, ticket)| QueuedTicket { round, expires: Millis::MAX, ticket: ticket.clone() })
                .collect(),
        )
    }

    /// In the order of their turns.
    pub fn tickets(&self, now: Millis) -> impl Iterator<Item = &Ticket> {
        self.0.iter().filter(move |queued| queued.expires > now).map(|queued| &queued.ticket)
    }

    /// How many come before this ticket for a target. A request without a ticket comes last.
    pub fn ahead_of(&self, id: u64, target: Tag, now: Millis) -> u64 {
        let earlier = self.tickets(now).take_while(|ticket| ticket.id != id);
        earlier.filter(|ticket| ticket.wants.contains(&target)).count() as u64
    }

    /// Changes what a ticket waits for; false if it has lost its place.
    pub fn amend(&mut self, ticket: &Ticket) -> bool {
        let queued = self.0.iter_mut().find(|queued| queued.ticket.id == ticket.id);
        queued.map(|queued| queued.ticket.wants.clone_from(&ticket.wants)).is_some()
    }

    /// False if the route's queue is full. A full queue still takes a tenant that has less than its share,
    /// at the cost of the last ticket of the tenant that has the most.
    pub fn join(&mut self, ticket: &Ticket, size: usize, now: Millis) -> bool {
        self.0.retain(|queued| queued.expires > now);
        let mut counts: BTreeMap<Tag, usize> = BTreeMap::new();
        for waiting in self.tickets(now).filter(|waiting| waiting.route == ticket.route) {
            *counts.entry(waiting.tenant).or_default() += 1;
        }
        if counts.values().sum::<usize>() >= size {
            let own = counts.get(&ticket.tenant).copied().unwrap_or(0);
            let largest = counts.into_iter().max_by_key(|(_, count)| *count).filter(|(_, count)| *count > own + 1);
            let Some((tenant, _)) = largest else { return false };
            let last =
                self.0.iter().rposition(|queued| (queued.ticket.route, queued.ticket.tenant) == (ticket.route, tenant));
            last.map(|position| self.0.remove(position));
        }
        let mut competing =
            self.0.iter().filter(|queued| queued.ticket.wants.iter().any(|want| ticket.wants.contains(want)));
        // Never the round being served, or tenants that keep coming back would never let it end.
        let head = competing.clone().next();
        let last_own = competing.rfind(|queued| queued.ticket.tenant == ticket.tenant);
        let round = last_own.or(head).map_or(0, |queued| queued.round + 1);
        let position = self.0.partition_point(|queued| queued.round <= round);
        self.0.insert(position, QueuedTicket { round, expires: now + LEASE, ticket: ticket.clone() });
        true
    }

    /// Renews the tickets that a worker still has, and drops its others.
    pub fn keep(&mut self, worker: WorkerId, still_waits: impl Fn(u64) -> bool, now: Millis) {
        self.0.retain_mut(|queued| {
            if queued.ticket.worker == worker {
                queued.expires = if still_waits(queued.ticket.id) { now + LEASE } else { now };
            }
            queued.expires > now
        });
    }
}
