//! The shared records in which workers tell each other about their tickets.

use serde::{Deserialize, Serialize};

use super::QueuePosition;
use crate::config::Millis;
use crate::store::{LEASE, Tag, WorkerId};

/// How many of its positions for one target a worker shows.
pub(crate) const SHOWN: usize = 16;

/// One value for each worker, which lapses unless it is renewed.
#[derive(Debug, Serialize, Deserialize)]
pub struct ByWorker<T>(Vec<(WorkerId, Millis, T)>);

impl<T> Default for ByWorker<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByWorker<T> {
    pub(crate) fn set(&mut self, worker: WorkerId, value: Option<T>, now: Millis) {
        self.0.retain(|(other, expires, _)| *other != worker && *expires > now);
        self.0.extend(value.map(|value| (worker, now + LEASE, value)));
    }

    pub(crate) fn live(&self, now: Millis) -> impl Iterator<Item = (WorkerId, &T)> {
        self.0.iter().filter(move |(_, expires, _)| *expires > now).map(|(worker, _, value)| (*worker, value))
    }
}

/// One worker's tickets for one target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetSummary {
    pub(crate) count: u64,
    /// At most `SHOWN`, in order.
    pub(crate) first: Vec<QueuePosition>,
}

impl TargetSummary {
    /// How many come before this position. Past those that are shown it counts them all, which only makes a ticket wait
    /// until the first ones have left. A request without a position comes last.
    pub(crate) fn ahead_of(&self, position: Option<QueuePosition>) -> u64 {
        let earlier = self.first.partition_point(|shown| position.is_none_or(|position| *shown < position));
        if earlier < self.first.len() { earlier as u64 } else { self.count }
    }
}

/// One worker's tickets on one route.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RouteSummary {
    pub count: u64,
    /// The tenant that has the most of them.
    pub largest: Tag,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RouteRecord {
    pub(crate) workers: ByWorker<RouteSummary>,
    /// Tenants whose last place has been given to another. The worker that has that ticket has yet to push it out.
    pub(crate) evictions: Vec<Tag>,
}

impl RouteRecord {
    pub(crate) fn count(&self, now: Millis) -> u64 {
        let tickets: u64 = self.workers.live(now).map(|(_, summary)| summary.count).sum();
        tickets.saturating_sub(self.evictions.len() as u64)
    }

    pub(crate) fn set(&mut self, worker: WorkerId, summary: Option<RouteSummary>, now: Millis) {
        self.workers.set(worker, summary, now);
        if self.workers.live(now).next().is_none() {
            self.evictions.clear();
        }
    }
}

/// One worker's tickets of one tenant on one route.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TenantSummary {
    pub tenant: Tag,
    pub worker: WorkerId,
    pub count: u64,
    pub last: QueuePosition,
    pub written_at: Millis,
}

/// The tenants of one route whose tags fall into one bucket.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TenantBucket(Vec<TenantSummary>);

impl TenantBucket {
    /// A summary lasts for as long as its worker has a lease on the route, so that thousands need not be renewed.
    pub(crate) fn drop_lapsed(&mut self, route: &RouteRecord, now: Millis) {
        let has_lease = |worker| route.workers.live(now).any(|(live, _)| live == worker);
        self.0.retain(|summary| summary.written_at + LEASE > now || has_lease(summary.worker));
    }

    pub(crate) fn set(
        &mut self,
        (tenant, worker): (Tag, WorkerId),
        tickets: Option<(u64, QueuePosition)>,
        now: Millis,
    ) {
        self.0.retain(|summary| (summary.tenant, summary.worker) != (tenant, worker));
        self.0.extend(tickets.map(|(count, last)| TenantSummary { tenant, worker, count, last, written_at: now }));
    }

    pub(crate) fn count(&self, tenant: Tag) -> u64 {
        self.of(tenant).map(|summary| summary.count).sum()
    }

    /// The summary that has the tenant's last ticket.
    pub(crate) fn last(&self, tenant: Tag) -> Option<&TenantSummary> {
        self.of(tenant).max_by_key(|summary| summary.last)
    }

    fn of(&self, tenant: Tag) -> impl Iterator<Item = &TenantSummary> {
        self.0.iter().filter(move |summary| summary.tenant == tenant)
    }
}
