//! What a request's attempts used and cost, and the one settlement with its tenant and its team.

use std::rc::Rc;
use std::sync::Arc;

use super::attempt::Attempt;
use super::charges::Charge;
use super::context::EventContext;
use super::request::ClientRequest;
use super::request_log::RequestLog;
use super::trace;
use crate::billing::{AccountState, Demand, Reservation};
use crate::clock::Now;
use crate::config::NanoUsd;
use crate::gateway::Refusal;
use crate::provider::usage::Usage;

pub(crate) struct Bill {
    /// What the rates of the tenant and of its team hold until the bill is settled.
    reservations: Vec<Reservation>,
    tokens: u64,
    /// Of the attempts whose targets have a price.
    cost: NanoUsd,
    /// What the calls whose usage is estimated or unknown may have cost beyond that.
    doubt: NanoUsd,
    has_unpriced_call: bool,
}

impl Bill {
    pub(crate) fn new(reservations: Vec<Reservation>) -> Self {
        Self { reservations, tokens: 0, cost: 0, doubt: 0, has_unpriced_call: false }
    }

    /// What the providers may have billed so far.
    pub(crate) fn most_cost(&self) -> NanoUsd {
        self.cost.saturating_add(self.doubt)
    }

    /// What the client is told. `None` if any attempt has no price.
    pub(crate) fn whole_cost(&self) -> Option<NanoUsd> {
        (!self.has_unpriced_call).then_some(self.cost)
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Rc<AccountState>> {
        self.reservations.iter().map(Reservation::account)
    }

    /// Adds one attempt's usage, also to the stats and the log.
    pub(crate) fn charge(
        &mut self,
        request: &ClientRequest,
        attempt: &mut Attempt,
        usage: &Usage,
        log: &mut RequestLog,
        cx: &mut EventContext,
    ) {
        let costs = &attempt.handle().state.costs;
        let cost = costs.charge(&cx.worker.summary, attempt.target(), usage, attempt.decoder.extras());
        // Where a provider does not say how much it bills for, a budget keeps what the call had reserved.
        let debit = cost.unwrap_or(attempt.funding.most_cost);
        for reservation in &self.reservations {
            reservation.pay(debit);
        }
        attempt.funding.settle(usage.total(), debit, cx.now);
        let doubt = if usage.estimated { attempt.funding.doubt } else { 0 };
        self.doubt = self.doubt.saturating_add(if cost.is_some() { doubt } else { debit });
        self.has_unpriced_call |= cost.is_none();
        self.tokens = self.tokens.saturating_add(usage.total());
        self.cost = self.cost.saturating_add(cost.unwrap_or(0));
        cx.actions.extend(attempt.span.map(|lane| trace::attempt_used(lane, usage, cost)));
        let target = Arc::clone(&attempt.handle().config);
        log.add_charge(Charge { target, usage: *usage, units: attempt.decoder.extras().units, cost });
        log.is_price_estimated |= attempt.target().is_price_estimated;
        let tenant = request.head.tenant.as_ref();
        if let Some(spent) = tenant.and_then(|tenant| request.gateway.tenant_costs.get(&tenant.name)) {
            spent.add(cost.unwrap_or(0));
        }
    }

    /// The same for a call that outlives its client. If its request has been logged already, it gets a line of its own.
    pub(crate) fn charge_late(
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

    /// Reserves each token rate for one more `call`, on top of what is used and of a `rival` that is under way.
    pub(crate) fn reserve_tokens(&mut self, call: Demand, rival: Demand, now: Now) -> Result<(), Refusal> {
        for reservation in &mut self.reservations {
            let limits = reservation.account().limits();
            // As on admission, only the new call's prompt must fit.
            let needed = self.tokens.saturating_add(rival.tokens_to_hold(limits)).saturating_add(call.input_tokens);
            let total = self.tokens.saturating_add(call.plus(rival).tokens_to_hold(limits));
            if !reservation.raise(needed, total, now) {
                return Err(Refusal::lacks_tokens(reservation.account()));
            }
        }
        Ok(())
    }

    /// Replaces the estimate with what was really used. Only the first call has any effect.
    pub(crate) fn settle(&mut self, now: Now) {
        for reservation in self.reservations.drain(..) {
            reservation.settle(self.tokens, 0, now);
        }
    }
}
