//! The gateway's own small request to a target, which has no client and no failover.

use std::sync::Arc;

use super::attempt::ReplyFacts;
use super::carrier::{Origin, ProviderRequest, TIMER_SLACK};
use super::request_log::RequestLog;
use crate::api::request::Request;
use crate::billing::{Estimate, Reservation};
use crate::breaker::{AttemptError, CheckResult, CheckTicket, FailureWeight, TargetHandle};
use crate::clock::Now;
use crate::config::{Fault, Route};
use crate::fit::check::{apis_to_check, check_request, plain_request};
use crate::fit::plan::Plan;
use crate::gateway::{Gateway, Worker};
use crate::provider::key_ring::Key;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::stream::decoder::{Decoder, Verdict};
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Reply};

pub(crate) struct Check {
    target: TargetHandle,
    ticket: CheckTicket,
    /// Callers' requests have been rejected, and this one decides whether the target is down.
    is_deciding: bool,
    key: Option<Key>,
    /// In the target's own limits.
    reservation: Option<Reservation>,
    request: Request,
    plan: Plan,
    began: Now,
}

impl Check {
    /// `None` unless the target is due a check, and this worker has claimed it.
    pub(crate) fn begin(
        target: &TargetHandle,
        gateway: &Gateway,
        worker: &mut Worker,
        now: Now,
    ) -> Option<(Self, Callout)> {
        let provider = &target.config.provider;
        // A proxy's tunnel is an internal listener.
        if !target.may_need_check() || (provider.proxy.is_some() && !worker.reaches_listeners) {
            return None;
        }
        let key =
            target.choose_key(worker.rng.u64(..), &[], now.ms).ok().filter(|_| target.limit_reached(now).is_none())?;
        let deciding = target.claim_deciding_check(now);
        let is_deciding = deciding.is_some();
        let (target, ticket, planned) = match deciding {
            Some((target, api)) => {
                let planned = plain_request(api, &target.config);
                let ticket = CheckTicket::deciding(&target, now);
                (target, ticket, planned)
            }
            None => {
                let target = target.to_check()?;
                let ticket = target.claim_check(&mut worker.rng, now)?;
                let apis = apis_to_check(&target.config);
                let api = apis.get(ticket.api_number as usize % apis.len().max(1));
                let planned = api.and_then(|api| check_request(*api, ticket.is_stream, &target.config));
                (target, ticket, planned)
            }
        };
        let config = &target.config;
        let Some((request, mut plan)) = planned else {
            target.end_check(ticket, CheckResult::Rejected, false, &mut worker.rng, now);
            return None;
        };
        let mut body = plan.check_body(&request, config);
        let path = plan.path(&request, config, None, None);
        let mut headers = plan.headers(&Headers::new(), provider, gateway.key_text(provider, key.as_ref()));
        gateway.add_secret_headers(provider, &mut headers);
        plan.adapt_to_cloud(&request, config, &mut body, &mut headers);
        let account = config.limits.as_ref().map(|limits| worker.account(limits, &limits.name, None, now));
        let reservation = account.and_then(|account| account.admit(Estimate::default(), now).ok()?.0.ok());
        let timeout = ticket.timeout;
        let outbound =
            ProviderRequest { provider, path, headers, body: body.into(), timeout }.into_outbound(None, &request);
        let check = Self { target: target.clone(), ticket, is_deciding, key, reservation, request, plan, began: now };
        Some((check, Callout { cluster: provider.cluster.clone(), request: outbound, timeout }))
    }

    pub(crate) fn end(self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        let state = &self.target.state;
        let mut tokens = 0;
        let mut cost = 0;
        let mut decoder = self.plan.decoder(&self.request, now.unix_ms);
        let mut read = self.read(&mut decoder, reply.as_ref(), now);
        if self.is_deciding && read.as_ref().is_err_and(|error| !error.reason.is_outage()) {
            self.target.note_rejected_check(self.plan.api(), &mut worker.rng, now);
            read = Err(AttemptError { is_doubtful: false, ..AttemptError::new(Reason::ProviderError) });
        }
        self.report(read.as_ref().err(), reply.as_ref(), gateway, now);
        let (outcome, result) = match read {
            Ok(usage) => {
                let mut log = RequestLog::for_check(self.plan.api(), &state.name, self.began);
                let paid = state.costs.charge(&worker.summary, &self.target.config, &usage, decoder.extras());
                log.add_usage(&usage, paid);
                log.write_late(gateway, worker, now);
                tokens = usage.total();
                cost = log.cost;
                self.target.note_answer_with(self.key.as_ref(), now.ms);
                ("ok", CheckResult::Answered)
            }
            Err(error) if error.reason == Reason::Timeout => ("failed", CheckResult::TimedOut),
            Err(error) if !error.reason.is_outage() => ("rejected", CheckResult::Rejected),
            Err(error) => {
                let mut error = error.of_a_check();
                error.penalize_key(&self.target, self.key.as_ref(), now);
                ("failed", CheckResult::Failed(error.penalize(&self.target, &gateway.targets, now)))
            }
        };
        if let Some(reservation) = self.reservation {
            reservation.settle(tokens, cost, now);
        }
        state.check_stats.cost.add(cost);
        state.check_stats.outcomes.add(outcome, 1);
        if self.is_deciding {
            return;
        }
        let is_only_target =
            |route: &Arc<Route>| route.targets.iter().all(|listed| listed.target.name == self.target.config.name);
        let is_indispensable = gateway.config.routes.values().any(is_only_target);
        self.target.end_check(self.ticket, result, is_indispensable, &mut worker.rng, now);
    }

    fn report(&self, error: Option<&AttemptError>, reply: Option<&Reply>, gateway: &Gateway, now: Now) {
        let Some(error) = error else { return self.target.state.calls.note_answer(now.ms) };
        let provider = &self.target.config.provider;
        let mut facts = ReplyFacts::default();
        if let Some(reply) = reply.filter(|_| error.reason != Reason::Timeout) {
            facts = ReplyFacts::of_head(
                reply.status,
                Origin::of_callout(&reply.headers),
                &reply.headers,
                gateway.key_text(provider, self.key.as_ref()),
            );
            facts.read_error(gateway, (provider, self.key.as_ref()), &reply.headers, &reply.body);
        }
        if error.reason.is_outage() {
            facts.report(&self.target, (error, FailureWeight::Confirmed), None, now);
        }
    }

    fn read(&self, decoder: &mut Decoder, reply: Option<&Reply>, now: Now) -> Result<Usage, AttemptError> {
        let is_late = now.ms + TIMER_SLACK >= self.began.ms + self.ticket.timeout;
        let Some(&Reply { status, ref headers, ref body }) = reply.filter(|reply| reply.status == 200 || !is_late)
        else {
            return Err(AttemptError::new(if is_late { Reason::Timeout } else { Reason::Reset }));
        };
        if let Some(error) =
            AttemptError::from_envoy_reply(status, body).filter(|_| Origin::of_callout(headers) == Origin::Envoy)
        {
            return Err(error);
        }
        let provider = &self.target.config.provider;
        match decoder.read_check(&self.request, provider, status, headers, body, now.unix_ms) {
            Verdict::Answer(usage) => Ok(usage),
            Verdict::Failed(failure) if failure.fault == Fault::OverRateLimit && !self.is_deciding => {
                Err(AttemptError::new(Reason::CallerError))
            }
            Verdict::Failed(failure) => {
                Err(AttemptError::from_refusal(failure, &self.target.config, status, headers, body))
            }
        }
    }
}
