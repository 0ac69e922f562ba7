//! The gateway's own small request to a target, which has no client and no failover.

mod listing;

use super::attempt::ReplyFacts;
use super::carrier::{Origin, ProviderRequest, TIMER_SLACK};
use super::charges::Charge;
use super::request_log::RequestLog;
use crate::api::request::Request;
use crate::billing::{Estimate, Reservation};
use crate::breaker::{AttemptError, CheckResult, CheckTicket, FailureWeight, TargetHandle};
use crate::clock::Now;
use crate::config::{Api, Fault, Millis};
use crate::fit::check::{apis_to_check, check_request, has_check_request, plain_request};
use crate::fit::plan::Plan;
use crate::gateway::{Gateway, Worker};
use crate::provider::key_ring::Key;
use crate::provider::reason::Reason;
use crate::stream::decoder::Verdict;
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Reply};

pub(crate) struct Check {
    target: TargetHandle,
    ticket: CheckTicket,
    form: Form,
    key: Option<Key>,
    /// In the target's own limits.
    reservation: Option<Reservation>,
    /// `None` for a listing.
    asked: Option<(Request, Plan)>,
    began: Now,
}

/// A model may take only some of its provider's APIs, or refuse a limit of one token. So checks try each API in turn,
/// and last a plain request, before they blame the target for a refusal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Short,
    /// The same in an API that has never answered.
    Guess,
    Plain,
    /// Callers' requests have been rejected, and this plain one decides whether the target is down.
    Deciding,
    /// In place of any of these, in an API that has no request for a check.
    Listing,
}

impl Check {
    /// `None` unless the target or one of its models is due a check, and this worker has claimed it.
    pub(crate) fn begin(
        target: &TargetHandle,
        may_be_patient: bool,
        gateway: &Gateway,
        worker: &mut Worker,
        now: Now,
    ) -> Option<(Self, Callout)> {
        // A proxy's tunnel is an internal listener.
        if target.config.provider.proxy.is_some() && !worker.reaches_listeners {
            return None;
        }
        let key_for = |target: &TargetHandle, worker: &mut Worker| {
            target.key_to_check(worker.rng.u64(..), now).filter(|_| target.limit_reached(now).is_none())
        };
        if let Some((target, api)) = target.claim_deciding_check(now) {
            let key = key_for(&target, worker)?;
            let ticket = CheckTicket::deciding(&target, now);
            return Self::send(target, (ticket, key), (Form::Deciding, Some(api)), gateway, worker, now);
        }
        target.due_checks(now).find_map(|target| {
            let key = key_for(&target, worker)?;
            let ticket = target.claim_check(may_be_patient, &mut worker.rng, now)?;
            let apis = apis_to_check(&target.config, &gateway.apis_used_at(&target.config));
            let in_turn = apis.get(ticket.form as usize % (apis.len() + 1)).copied();
            let form = match (in_turn, target.answered_api()) {
                (None, answered) => (Form::Plain, answered.or(apis.first().copied())),
                (Some(api), None) => (Form::Guess, Some(api)),
                (Some(_), answered) => (Form::Short, answered),
            };
            Self::send(target, (ticket, key), form, gateway, worker, now)
        })
    }

    fn send(
        target: TargetHandle,
        (ticket, key): (CheckTicket, Option<Key>),
        (form, api): (Form, Option<Api>),
        gateway: &Gateway,
        worker: &mut Worker,
        now: Now,
    ) -> Option<(Self, Callout)> {
        let config = &target.config;
        let provider = &config.provider;
        let timeout = ticket.timeout;
        let callout = |request| Callout { cluster: provider.cluster.clone(), request, timeout };
        if let Some(api) = api.filter(|api| !has_check_request(*api)) {
            let callout = callout(listing::request(config, api, key.as_ref(), gateway));
            let form = Form::Listing;
            return Some((Self { target, ticket, form, key, reservation: None, asked: None, began: now }, callout));
        }
        let planned = api.and_then(|api| match form {
            Form::Short | Form::Guess => check_request(api, ticket.is_stream, config),
            Form::Plain | Form::Deciding | Form::Listing => plain_request(api, config),
        });
        let Some((request, mut plan)) = planned else {
            target.end_check(ticket, CheckResult::Rejected { is_last_form: true }, &mut worker.rng, now);
            return None;
        };
        let mut body = plan.check_body(&request, config);
        let path = plan.path(&request, config, None, None);
        let mut headers = plan.headers(&request, &Headers::new(), provider, gateway.key_text(provider, key.as_ref()));
        gateway.add_secret_headers(provider, &mut headers);
        plan.adapt_to_cloud(&request, config, &mut body, &mut headers);
        let account = config.limits.as_ref().map(|limits| worker.account(limits, &limits.name, None, now));
        let reservation = account.and_then(|account| account.admit(Estimate::default(), now).ok()?.0.ok());
        let outbound =
            ProviderRequest { provider, path, headers, body: body.into(), timeout }.into_outbound(None, &request);
        let asked = Some((request, plan));
        Some((Self { target: target.clone(), ticket, form, key, reservation, asked, began: now }, callout(outbound)))
    }

    pub(crate) fn end(self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        let state = &self.target.state;
        let (result, tokens) = match (&self.asked, self.providers_reply(reply.as_ref(), now)) {
            (Some(asked), Ok(reply)) => self.judge_reply(asked, reply, gateway, worker, now),
            (None, Ok(reply)) => (self.judge_listing(reply, gateway, now), 0),
            (_, Err(error)) => (self.judge(error, reply.as_ref(), gateway, now), 0),
        };
        let cost = if let CheckResult::Answered(cost) = result { cost } else { 0 };
        if let Some(reservation) = self.reservation {
            reservation.settle(tokens, cost, now);
        }
        state.check_stats.cost.add(cost);
        let outcome = match result {
            CheckResult::Answered(_) => "ok",
            CheckResult::Rejected { .. } => "rejected",
            _ => "failed",
        };
        state.check_stats.outcomes.add(outcome, 1);
        if self.form != Form::Deciding {
            self.target.end_check(self.ticket, result, &mut worker.rng, now);
        }
    }

    pub(crate) fn timeout_at(&self) -> Millis {
        self.began.ms + self.ticket.timeout
    }

    /// Envoy has dropped its callout, which says nothing about the target.
    pub(crate) fn drop_unanswered(self, worker: &mut Worker, now: Now) {
        if let Some(reservation) = self.reservation {
            reservation.settle(0, 0, now);
        }
        if self.form != Form::Deciding {
            self.target.end_check(self.ticket, CheckResult::Void, &mut worker.rng, now);
        }
    }

    fn judge(&self, error: AttemptError, reply: Option<&Reply>, gateway: &Gateway, now: Now) -> CheckResult {
        let target = &self.target;
        // A check has no client's key, so its refusal shows all that it can: the provider is there.
        if target.config.provider.takes_clients_key() && reply.is_some_and(|reply| matches!(reply.status, 400..500)) {
            return CheckResult::Rejected { is_last_form: true };
        }
        // One model cannot speak for all that the target passes through.
        let is_of_one_model = target.config.passes_model && target.model().is_none() && !error.covers_provider();
        if error.reason == Reason::Timeout && !is_of_one_model {
            if self.ticket.blames_timeout(target, now) {
                self.report((&error, FailureWeight::Confirmed), None, gateway, now);
            }
            return CheckResult::TimedOut;
        }
        let is_untried = target.breaker(now.ms).last_output().is_none();
        let may_be_form =
            error.is_doubtful && (is_untried || matches!(error.reason, Reason::Auth | Reason::UnknownModel));
        let may_be_for_task = error.reason == Reason::UnknownModel && self.may_be_for_task(&error, gateway);
        if !error.reason.is_outage() || is_of_one_model || may_be_for_task || (may_be_form && self.form == Form::Guess)
        {
            let is_last_form = self.form == Form::Plain;
            if is_last_form {
                self.report((&error, FailureWeight::None), reply, gateway, now);
                target.release_model(now);
            }
            return CheckResult::Rejected { is_last_form };
        }
        let mut error = error.of_a_check();
        let has_other_key = |key: &Key| target.choose_key(0, &[key.id], now.ms).is_ok();
        if error.is_fault_of_key(target) && self.key.as_ref().is_some_and(has_other_key) {
            self.report((&error, FailureWeight::None), reply, gateway, now);
            error.penalize_key(target, self.key.as_ref(), now);
            return CheckResult::Void;
        }
        self.report((&error, FailureWeight::Confirmed), reply, gateway, now);
        error.penalize_key(target, self.key.as_ref(), now);
        let result = error.penalize(target, &gateway.targets, now);
        CheckResult::Failed { result, may_be_form: may_be_form && self.form == Form::Plain }
    }

    /// A model of which nothing is known may be missing from an API of text only because it is for a task.
    fn may_be_for_task(&self, error: &AttemptError, gateway: &Gateway) -> bool {
        let config = &self.target.config;
        let is_text = self.asked.as_ref().is_some_and(|(request, _)| request.task_api().is_none());
        let is_unknown = !config.catalog.is_for_text && self.target.answered_api().is_none();
        if !is_text || !is_unknown {
            return false;
        }
        let used = gateway.apis_used_at(config);
        // Before any request, the provider's word that it lacks the model stands.
        let possible = if used.is_empty() && error.is_doubtful { &config.provider.apis } else { &used };
        possible.iter().any(|api| api.task().is_some() && config.serves(*api))
    }

    fn report(&self, failure: (&AttemptError, FailureWeight), reply: Option<&Reply>, gateway: &Gateway, now: Now) {
        let provider = &self.target.config.provider;
        let mut facts = ReplyFacts::default();
        if let Some(Reply { status, headers, body }) = reply {
            let key = gateway.key_text(provider, self.key.as_ref());
            facts = ReplyFacts::of_head(*status, Origin::of_callout(headers), headers, key);
            facts.read_error(gateway, (provider, self.key.as_ref()), headers, body);
        }
        facts.report(&self.target, failure, None, now);
    }

    /// The error is that of a check which its provider never answered.
    fn providers_reply<'r>(&self, reply: Option<&'r Reply>, now: Now) -> Result<&'r Reply, AttemptError> {
        let is_late = now.ms + TIMER_SLACK >= self.timeout_at();
        let Some(reply) = reply.filter(|reply| reply.status == 200 || !is_late) else {
            return Err(AttemptError::new(if is_late { Reason::Timeout } else { Reason::Reset }));
        };
        let is_envoys = Origin::of_callout(&reply.headers) == Origin::Envoy;
        AttemptError::from_envoy_reply(reply.status, &reply.body).filter(|_| is_envoys).map_or(Ok(reply), Err)
    }

    /// Returns the tokens that it has used too.
    fn judge_reply(
        &self,
        (request, plan): &(Request, Plan),
        reply: &Reply,
        gateway: &Gateway,
        worker: &mut Worker,
        now: Now,
    ) -> (CheckResult, u64) {
        let TargetHandle { config, state, .. } = &self.target;
        let Reply { status, headers, body } = reply;
        let mut decoder = plan.decoder(request, now.unix_ms);
        let mut error = match decoder.read_check(request, &config.provider, *status, headers, body, now.unix_ms) {
            Verdict::Answer(usage) => {
                let mut log = RequestLog::for_check(plan.api(), &state.name, self.began);
                let cost = state.costs.charge(&worker.summary, config, &usage, decoder.extras());
                log.add_charge(Charge { target: config.clone(), usage, units: None, cost });
                log.write_late(gateway, worker, now);
                self.target.note_answer_with(self.key.as_ref(), now.ms);
                self.target.note_answer(now);
                return (CheckResult::Answered(log.cost), usage.total());
            }
            Verdict::Failed(failure) if failure.fault == Fault::OverRateLimit && self.form != Form::Deciding => {
                AttemptError::new(Reason::CallerError)
            }
            Verdict::Failed(failure) => AttemptError::from_refusal(failure, config, *status, headers, body),
        };
        if self.form == Form::Deciding && !error.reason.is_outage() {
            self.target.note_rejected_check(plan.api(), &mut worker.rng, now);
            error = AttemptError { is_doubtful: false, ..AttemptError::new(Reason::ProviderError) };
        }
        (self.judge(error, Some(reply), gateway, now), 0)
    }
}
