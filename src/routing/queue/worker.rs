//! One worker's side of the queue: its tickets, and the summaries of them in shared data.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::summary::{ByWorker, RouteRecord, RouteSummary, TargetSummary, TenantBucket};
use super::tickets::Tickets;
use super::{QueuePosition, Ticket};
use crate::clock::Now;
use crate::config::Millis;
use crate::store::{RENEW_EVERY, Shared, Tag};

/// Keys cannot come from a request, so a route's tenants share this many records.
const TENANT_BUCKETS: Tag = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Record {
    Target(Tag),
    Route(Tag),
    Tenant { route: Tag, tenant: Tag },
}

impl Record {
    fn key(self) -> String {
        match self {
            Self::Target(target) => format!("fusebox/queue/target/{target}"),
            Self::Route(route) => format!("fusebox/queue/route/{route}"),
            Self::Tenant { route, tenant } => format!("fusebox/queue/route/{route}/{}", tenant % TENANT_BUCKETS),
        }
    }
}

pub struct Queue {
    shared: Rc<Shared>,
    tickets: Tickets,
    /// Requests that have lost their place, and have yet to learn of it.
    pushed_out: BTreeSet<u64>,
    /// The records whose last write lost every race.
    unwritten: BTreeSet<Record>,
    renewed_at: Millis,
}

impl Queue {
    pub(crate) fn new(shared: &Rc<Shared>) -> Self {
        Self {
            shared: Rc::clone(shared),
            tickets: Tickets::default(),
            pushed_out: BTreeSet::new(),
            unwritten: BTreeSet::new(),
            renewed_at: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tickets.is_empty() && self.pushed_out.is_empty()
    }

    /// The requests that wait on a route, across all workers.
    pub fn len_of(&self, route: Tag, now: Now) -> u64 {
        self.route(route).count(now.ms)
    }

    /// How many come before this request for a target: exact near the head of the queue, and never too few.
    pub fn ahead_of(&self, id: u64, target: Tag, now: Now) -> u64 {
        let position = self.tickets.get(id).map(|(position, _)| *position);
        ahead(&self.summaries(target, now), position)
    }

    /// Joins the queue or stays in it. False if it is full, or if this ticket was pushed out.
    pub fn wait(&mut self, ticket: &Ticket, size: usize, now: Now) -> bool {
        if self.pushed_out.remove(&ticket.id) {
            return false;
        }
        if self.tickets.get(ticket.id).is_some_and(|(_, known)| known.wants == ticket.wants) {
            return true;
        }
        let (position, wanted_before) = match self.tickets.remove(ticket.id) {
            Some((position, known)) => (Some(position), known.wants),
            None => (self.join(ticket, size as u64, now), Vec::new()),
        };
        let Some(position) = position else { return false };
        self.tickets.insert(position, ticket.clone());
        let targets = ticket.wants.iter().chain(&wanted_before).map(|target| Record::Target(*target));
        targets.chain([Record::Route(ticket.route)]).for_each(|record| self.publish(record, now));
        true
    }

    pub fn leave(&mut self, id: u64, now: Now) {
        self.pushed_out.remove(&id);
        let Some((_, Ticket { route, tenant, wants, .. })) = self.tickets.remove(id) else { return };
        let records =
            wants.into_iter().map(Record::Target).chain([Record::Tenant { route, tenant }, Record::Route(route)]);
        records.for_each(|record| self.publish(record, now));
    }

    /// This worker's tickets that should try again: their turn has come, or they were pushed out.
    /// `room_at` says how many calls a target can take now.
    pub(crate) fn due(&mut self, room_at: impl Fn(Tag) -> u64, now: Now) -> BTreeSet<u64> {
        for route in Vec::from_iter(self.tickets.routes()) {
            self.route(route).evictions.into_iter().for_each(|tenant| self.evict(route, tenant, now));
        }
        let mut due = self.pushed_out.clone();
        for target in self.tickets.targets() {
            let free = room_at(target);
            if free > 0 {
                let summaries = self.summaries(target, now);
                let turns = self.tickets.wanting(target).take_while(|at| ahead(&summaries, Some(*at)) < free);
                due.extend(turns.map(|position| position.id));
            }
        }
        due
    }

    pub(crate) fn flush(&mut self, now: Now) {
        let mut records = std::mem::take(&mut self.unwritten);
        if now.ms >= self.renewed_at + RENEW_EVERY {
            self.renewed_at = now.ms;
            records.extend(self.tickets.targets().map(Record::Target).chain(self.tickets.routes().map(Record::Route)));
        }
        records.into_iter().for_each(|record| self.publish(record, now));
    }

    /// `None` if the route's queue is full.
    fn join(&mut self, ticket: &Ticket, size: u64, now: Now) -> Option<QueuePosition> {
        let &Ticket { id, route, tenant, .. } = ticket;
        let worker = self.shared.worker;
        let own = self.tickets.of_route(route).unwrap_or(RouteSummary { count: 0, largest: tenant });
        let has_place = self.shared.update(&Record::Route(route).key(), |record: &mut RouteRecord| {
            if record.count(now.ms) >= size {
                let Some(victim) = self.victim(ticket, record, now) else { return false };
                record.evictions.push(victim);
            }
            record.set(worker, Some(RouteSummary { count: own.count + 1, ..own }), now.ms);
            true
        });
        has_place.filter(|has_place| *has_place)?;
        let heads = ticket.wants.iter().flat_map(|target| self.summaries(*target, now));
        let head = heads.filter_map(|summary| Some(summary.first.first()?.round)).min();
        // Never the round being served, or tenants that keep coming back would never let it end.
        let after = |last: Option<u64>| QueuePosition {
            round: last.max(head).map_or(0, |round| round + 1),
            joined: now.ms,
            id,
        };
        let own = self.tickets.of_tenant(route, tenant);
        let leases = self.route(route);
        let record = Record::Tenant { route, tenant };
        let position = self.shared.update(&record.key(), |bucket: &mut TenantBucket| {
            bucket.drop_lapsed(&leases, now.ms);
            let position = after(bucket.last(tenant).map(|summary| summary.last.round));
            bucket.set((tenant, worker), Some((own.map_or(1, |(count, _)| count + 1), position)), now.ms);
            position
        });
        if position.is_none() {
            self.unwritten.insert(record);
        }
        position.or(Some(after(own.map(|(_, last)| last.round))))
    }

    /// A full queue still takes a tenant that has less than its share, at the cost of the tenant that has the most.
    fn victim(&self, ticket: &Ticket, record: &RouteRecord, now: Now) -> Option<Tag> {
        let places = |tenant: Tag| {
            let lost = record.evictions.iter().filter(|evicted| **evicted == tenant).count();
            self.bucket(ticket.route, tenant, record, now).count(tenant).saturating_sub(lost as u64)
        };
        let others = record.workers.live(now.ms).map(|(_, summary)| summary.largest).filter(|it| *it != ticket.tenant);
        let (most, victim) = others.map(|tenant| (places(tenant), tenant)).max()?;
        (most > places(ticket.tenant) + 1).then_some(victim)
    }

    /// Pushes the tenant's last ticket out, if this worker has it.
    fn evict(&mut self, route: Tag, tenant: Tag, now: Now) {
        let worker = self.shared.worker;
        let bucket = self.bucket(route, tenant, &self.route(route), now);
        if bucket.last(tenant).is_some_and(|summary| summary.worker != worker) {
            return;
        }
        let last = self.tickets.of_tenant(route, tenant).map(|(_, last)| last.id);
        let left = self
            .tickets
            .of_route(route)
            .map(|own| RouteSummary { count: own.count - u64::from(last.is_some()), ..own });
        let claimed = self.shared.update(&Record::Route(route).key(), |record: &mut RouteRecord| {
            record.evictions.remove(record.evictions.iter().position(|evicted| *evicted == tenant)?);
            record.set(worker, left, now.ms);
            last
        });
        if let Some(id) = claimed.flatten() {
            self.leave(id, now);
            self.pushed_out.insert(id);
        }
    }

    fn publish(&mut self, record: Record, now: Now) {
        let Self { shared, tickets, .. } = &*self;
        let key = record.key();
        let written = match record {
            Record::Target(target) => shared.update(&key, |workers: &mut ByWorker<TargetSummary>| {
                workers.set(shared.worker, tickets.of_target(target), now.ms);
            }),
            Record::Route(route) => shared.update(&key, |record: &mut RouteRecord| {
                record.set(shared.worker, tickets.of_route(route), now.ms);
            }),
            Record::Tenant { route, tenant } => shared.update(&key, |bucket: &mut TenantBucket| {
                bucket.set((tenant, shared.worker), tickets.of_tenant(route, tenant), now.ms);
            }),
        };
        if written.is_none() {
            self.unwritten.insert(record);
        }
    }

    /// Each worker's, with this one's as it is now.
    fn summaries(&self, target: Tag, now: Now) -> Vec<TargetSummary> {
        let stored: ByWorker<TargetSummary> = self.shared.read(&Record::Target(target).key());
        let others = stored.live(now.ms).filter(|(worker, _)| *worker != self.shared.worker);
        others.map(|(_, summary)| summary.clone()).chain(self.tickets.of_target(target)).collect()
    }

    fn route(&self, route: Tag) -> RouteRecord {
        self.shared.read(&Record::Route(route).key())
    }

    fn bucket(&self, route: Tag, tenant: Tag, leases: &RouteRecord, now: Now) -> TenantBucket {
        let mut bucket: TenantBucket = self.shared.read(&Record::Tenant { route, tenant }.key());
        bucket.drop_lapsed(leases, now.ms);
        bucket
    }
}

fn ahead(summaries: &[TargetSummary], position: Option<QueuePosition>) -> u64 {
    summaries.iter().map(|summary| summary.ahead_of(position)).sum()
}
