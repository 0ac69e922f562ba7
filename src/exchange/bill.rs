//! What a request's attempts used and cost, and the one settlement with its tenant.

use super::attempt::Attempt;
use super::context::EventContext;
use super::request::ClientRequest;
use super::request_log::RequestLog;
use super::trace;
use crate::billing::{Demand, Estimate, Reservation};
use crate::clock::Now;
use crate::config::{NanoUsd, Target};
use crate::provider::usage::Usage;
use crate::translate::sent::Sent;

pub(crate) struct Bill {
    /// The estimate that the tenant's account holds until the bill is settled.
    reservation: Option<Reservation>,
    tokens: u64,
    /// Of the attempts whose targets have a price.
    cost: NanoUsd,
}

impl Bill {
    pub(crate) fn new(reservation: Option<Reservation>) -> Self {
        Self { reservation, tokens: 0, cost: 0 }
    }

    /// Adds one attempt's usage, also to the stats and the log. Returns its cost, if the target has a price.
    pub(crate) fn charge(
        &mut self,
        request: &ClientRequest,
        attempt: &mut Attempt,
        usage: &Usage,
        log: &mut RequestLog,
        cx: &mut EventContext,
    ) -> Option<NanoUsd> {
        let costs = &attempt.handle().state.costs;
        let cost = costs.charge(&cx.worker.summary, attempt.target(), usage, attempt.decoder.extras());
        attempt.settle_limits(usage.total(), cost.unwrap_or(0), cx.now);
        self.tokens = self.tokens.saturating_add(usage.total());
        self.cost = self.cost.saturating_add(cost.unwrap_or(0));
        cx.actions.extend(attempt.span.map(|lane| trace::attempt_used(lane, usage, cost)));
        log.add_usage(usage, cost);
        log.is_price_estimated |= attempt.target().is_price_estimated;
        let tenant = request.head.tenant.as_ref();
        if let Some(spent) = tenant.and_then(|tenant| request.gateway.tenant_costs.get(&tenant.name)) {
            spent.add(cost.unwrap_or(0));
        }
        cost
    }

    /// The same for a call that could not be cancelled. If its request has been logged already, it gets a line of its own.
    pub(crate) fn charge_abandoned(
        &mut self,
        request: &ClientRequest,
        attempt: &mut Attempt,
        usage: &Usage,
        log: &mut RequestLog,
        cx: &mut EventContext,
    ) {
        let mut late = log.is_written.then(|| log.for_late_usage(attempt, cx.now));
        self.charge(request, attempt, usage, late.as_mut().unwrap_or(log), cx);
        if let Some(late) = late {
            late.write_late(&request.gateway, cx.worker, cx.now);
        }
    }

    /// Whether the request's cost limit and its tenant's limits can pay for a call to `target`, on top of what is spent
    /// and of a `rival` call that is under way. If they can, that much is reserved. With `sent`, it is a continuation.
    pub(crate) fn reserve_for(
        &mut self,
        request: &ClientRequest,
        (target, rival): (&Target, Option<&Target>),
        sent: Option<&Sent>,
        now: Now,
    ) -> bool {
        let tenant = request
            .head
            .tenant
            .as_deref()
            .filter(|tenant| tenant.budget.is_some() || tenant.tokens_per_minute.is_some());
        if tenant.is_none() && request.head.max_cost.is_none() {
            return true;
        }
        let written = sent.map(|sent| Usage { input: sent.input_tokens(), output: sent.tokens(), ..Usage::default() });
        let call = Demand::of(&request.body, target, &written.unwrap_or_default());
        let rival = rival.map(|rival| Demand::of(&request.body, rival, &Usage::default())).unwrap_or_default();
        let demand = call.plus(rival);
        if request.head.max_cost.is_some_and(|most| demand.worst_cost.saturating_add(self.cost) > most) {
            return false;
        }
        let (Some(tenant), Some(reservation)) = (tenant, &mut self.reservation) else { return true };
        let Estimate { tokens, cost, .. } = demand.to_hold(tenant);
        let total = Estimate {
            // As on admission, only the new call's prompt must fit.
            input_tokens: self.tokens.saturating_add(rival.to_hold(tenant).tokens).saturating_add(call.input_tokens),
            tokens: self.tokens.saturating_add(tokens),
            cost: self.cost.saturating_add(cost),
        };
        reservation.raise(demand.likely_cost.saturating_add(self.cost), total, now)
    }

    /// Replaces the tenant's estimate with what was really used. Only the first call has any effect.
    pub(crate) fn settle(&mut self, now: Now) {
        if let Some(reservation) = self.reservation.take() {
            reservation.settle(self.tokens, self.cost, now);
        }
    }
}
