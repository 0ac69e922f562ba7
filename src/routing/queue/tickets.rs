//! One worker's tickets, indexed so that no question about them has to visit them all.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::{RouteSummary, SHOWN, TargetSummary};
use super::{QueuePosition, Ticket};
use crate::store::Tag;

#[derive(Default)]
pub(crate) struct Tickets {
    by_id: BTreeMap<u64, (QueuePosition, Ticket)>,
    by_target: BTreeMap<Tag, BTreeSet<QueuePosition>>,
    by_route: BTreeMap<Tag, RouteTickets>,
}

#[derive(Default)]
struct RouteTickets {
    count: u64,
    by_tenant: BTreeMap<Tag, BTreeSet<QueuePosition>>,
    /// The tenants, by how many tickets they have.
    by_size: BTreeSet<(usize, Tag)>,
}

impl Tickets {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn get(&self, id: u64) -> Option<&(QueuePosition, Ticket)> {
        self.by_id.get(&id)
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = Tag> {
        self.by_target.keys().copied()
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = Tag> {
        self.by_route.keys().copied()
    }

    /// In the order of their turns.
    pub(crate) fn wanting(&self, target: Tag) -> impl Iterator<Item = QueuePosition> {
        self.by_target.get(&target).into_iter().flatten().copied()
    }

    pub(crate) fn of_target(&self, target: Tag) -> Option<TargetSummary> {
        let count = self.by_target.get(&target)?.len() as u64;
        Some(TargetSummary { count, first: self.wanting(target).take(SHOWN).collect() })
    }

    pub(crate) fn of_route(&self, route: Tag) -> Option<RouteSummary> {
        let tickets = self.by_route.get(&route)?;
        Some(RouteSummary { count: tickets.count, largest: tickets.by_size.last()?.1 })
    }

    /// How many it has, and its last position.
    pub(crate) fn of_tenant(&self, route: Tag, tenant: Tag) -> Option<(u64, QueuePosition)> {
        let positions = self.by_route.get(&route)?.by_tenant.get(&tenant)?;
        Some((positions.len() as u64, *positions.last()?))
    }

    pub(crate) fn insert(&mut self, position: QueuePosition, ticket: Ticket) {
        self.index(&ticket, |positions| positions.insert(position));
        self.by_id.insert(ticket.id, (position, ticket));
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<(QueuePosition, Ticket)> {
        let (position, ticket) = self.by_id.remove(&id)?;
        self.index(&ticket, |positions| positions.remove(&position));
        Some((position, ticket))
    }

    /// Applies `change` to each set that the ticket belongs in, and drops those that become empty.
    fn index(&mut self, ticket: &Ticket, change: impl Fn(&mut BTreeSet<QueuePosition>) -> bool) {
        let apply = |sets: &mut BTreeMap<Tag, BTreeSet<QueuePosition>>, key| {
            let positions = sets.entry(key).or_default();
            let before = positions.len();
            change(positions);
            let after = positions.len();
            if after == 0 {
                sets.remove(&key);
            }
            (before, after)
        };
        for target in &ticket.wants {
            apply(&mut self.by_target, *target);
        }
        let route = self.by_route.entry(ticket.route).or_default();
        let (before, after) = apply(&mut route.by_tenant, ticket.tenant);
        route.by_size.remove(&(before, ticket.tenant));
        if after > 0 {
            route.by_size.insert((after, ticket.tenant));
        }
        route.count = (route.count + after as u64).saturating_sub(before as u64);
        if route.count == 0 {
            self.by_route.remove(&ticket.route);
        }
    }
}
