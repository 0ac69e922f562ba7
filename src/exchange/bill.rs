//! What a request's attempts used and cost, and the one settlement with its tenant.

use super::context::EventContext;
use super::request::ClientRequest;
use super::request_log::RequestLog;
use crate::config::{NanoUsd, Target};
use crate::policy::{Now, cost};
use crate::state::{Reservation, TargetHandle};
use crate::wire::Usage;

pub struct Bill {
    /// The estimate that the tenant's account holds until the bill is settled.
    reservation: Option<Reservation>,
    tokens: u64,
    /// Of the attempts whose targets have a price.
    cost: NanoUsd,
}

impl Bill {
    pub fn new(reservation: Option<Reservation>) -> Self {
        Self { reservation, tokens: 0, cost: 0 }
    }

    /// Adds one attempt's usage, also to the stats and the log. Returns its cost, if the target has a price.
    pub fn charge(
        &mut self,
        request: &ClientRequest,
        target: &TargetHandle,
        usage: &Usage,
        log: &mut RequestLog,
        cx: &EventContext,
    ) -> Option<NanoUsd> {
        let cost = target.state.stats.charge(&cx.worker.summary, &target.config, usage);
        self.tokens = self.tokens.saturating_add(usage.total());
        self.cost = self.cost.saturating_add(cost.unwrap_or(0));
        log.add_usage(usage, cost);
        let tenant = request.head.tenant.as_ref();
        if let Some(spent) = tenant.and_then(|tenant| request.gateway.tenant_costs.get(&tenant.name)) {
            spent.add(cost.unwrap_or(0));
        }
        cost
    }

    /// Whether the worst case at `target`, on top of what is spent, stays within the request's cost limit.
    pub fn can_afford(&self, request: &ClientRequest, target: &Target) -> bool {
        request.head.max_cost.is_none_or(|most| {
            cost::worst_case(&request.body, target).is_some_and(|worst| worst.saturating_add(self.cost) <= most)
        })
    }

    /// Replaces the tenant's estimate with what was really used. Only the first call has any effect.
    pub fn settle(&mut self, now: Now) {
        if let Some(reservation) = self.reservation.take() {
            reservation.settle(self.tokens, self.cost, now);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.reservation.is_none()
    }
}
