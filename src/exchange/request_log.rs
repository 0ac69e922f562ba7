//! The record of one request: its outcome, counted once, and its access-log line.

use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::attempt::Attempt;
use super::charges::Charge;
use super::context::EventContext;
use crate::billing::Rates;
use crate::clock::{Now, utc_text};
use crate::config::{Api, Millis, NanoUsd, Target, usd_text};
use crate::gateway::{Gateway, Refusal, RouteHandle, Worker, rate_headers};
use crate::provider::usage::Usage;
use crate::routing::{Outcome, RequestResult, Waiter};
use crate::store::tag;
use crate::syntax::message::{REQUEST_ID, Reply, pair};

/// A client that leaves sooner has changed its mind, and has not given up waiting.
const SHORTEST_WAIT: Millis = 500;

pub(crate) struct RequestLog {
    pub began: Now,
    pub api: Api,
    pub request_id: String,
    pub tenant: Option<String>,
    pub team: Option<String>,
    /// The application's own user, as the request names it.
    pub user: Option<String>,
    /// As the client wrote it.
    pub model: Option<String>,
    pub route: Option<Rc<RouteHandle>>,
    pub rates: Rates,
    pub stream: bool,
    /// The target that wrote the answer, or its end.
    pub target: Option<String>,
    pub attempts: Vec<AttemptLog>,
    /// The targets that could have answered and did not, in the order in which they were left.
    pub(super) passed_over: Vec<Arc<Target>>,
    pub(super) charges: Vec<Charge>,
    pub first_token_ms: Option<Millis>,
    pub usage: Usage,
    /// Images, milliseconds of audio or characters, in a task's API.
    amount: Option<u64>,
    /// Of the calls that have a price.
    pub cost: NanoUsd,
    pub has_unpriced_call: bool,
    pub is_price_estimated: bool,
    /// Envoy has logged the request, so nothing more can be added to its line.
    pub(super) is_written: bool,
    pub(super) is_drill: bool,
    pub(super) is_count: bool,
    pub(super) trace_id: Option<String>,
    /// From its admission to its first output.
    waiter: Option<Waiter>,
    pub(super) ending: Option<Ending>,
    /// `None` for a request that says nothing about the gateway's health.
    pub(super) result: Option<RequestResult>,
}

#[derive(Default, Serialize)]
pub(crate) struct AttemptLog {
    pub target: String,
    pub outcome: &'static str,
    pub status: Option<u16>,
    pub duration_ms: Millis,
    /// The API that the target was spoken to in, where it is not the client's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) translated: Option<Api>,
    /// The provider's code for its error, and its id for the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request_id: Option<String>,
    /// The fields that the target was not sent, and those that it was sent in another form.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) dropped: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) changed: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Ending {
    /// `None` for a line that is not a request's.
    pub outcome: Option<Outcome>,
    label: &'static str,
    status: u16,
    code: Option<&'static str>,
}

#[derive(Serialize)]
struct ChargeLog<'r> {
    target: &'r str,
    model: &'r str,
    cost_usd: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct LogLine<'r> {
    time: String,
    request_id: &'r str,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'r str>,
    tenant: Option<&'r str>,
    team: Option<&'r str>,
    user: Option<&'r str>,
    model: Option<&'r str>,
    route: Option<&'r str>,
    api: Api,
    stream: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    drill: bool,
    outcome: &'static str,
    status: u16,
    error: Option<&'static str>,
    target: Option<&'r str>,
    attempts: &'r [AttemptLog],
    charges: Vec<ChargeLog<'r>>,
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_tokens: u64,
    output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audio_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    characters: Option<u64>,
    usage_estimated: bool,
    cost_usd: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    price_estimated: bool,
    first_token_ms: Option<Millis>,
    duration_ms: Millis,
}

impl RequestLog {
    /// The status that logs give to a request whose client left.
    pub(crate) const CLIENT_LEFT: u16 = 499;

    pub(crate) fn new(api: Api, request_id: String, began: Now) -> Self {
        Self {
            began,
            api,
            request_id,
            tenant: None,
            team: None,
            user: None,
            model: None,
            route: None,
            rates: Rates::default(),
            stream: false,
            target: None,
            attempts: Vec::new(),
            passed_over: Vec::new(),
            charges: Vec::new(),
            first_token_ms: None,
            usage: Usage::default(),
            amount: None,
            cost: 0,
            has_unpriced_call: false,
            is_price_estimated: false,
            is_written: false,
            is_drill: false,
            is_count: false,
            trace_id: None,
            waiter: None,
            ending: None,
            result: None,
        }
    }

    /// An empty record of the same request, for a call that has ended after the request was logged.
    pub(super) fn for_late_usage(&self, attempt: &Attempt, now: Now) -> Self {
        let target = attempt.target().name.clone();
        let duration_ms = now.ms.saturating_sub(attempt.began);
        Self {
            tenant: self.tenant.clone(),
            team: self.team.clone(),
            user: self.user.clone(),
            model: self.model.clone(),
            route: self.route.clone(),
            stream: self.stream,
            target: Some(target.clone()),
            attempts: vec![AttemptLog {
                target,
                outcome: "cancelled",
                status: attempt.status,
                duration_ms,
                ..AttemptLog::default()
            }],
            ending: self.ending.map(|ending| Ending { outcome: None, label: "late_usage", ..ending }),
            ..Self::new(self.api, self.request_id.clone(), self.began)
        }
    }

    /// An empty record of a check that has been answered.
    pub(super) fn for_check(api: Api, target: &str, began: Now) -> Self {
        let ending = Some(Ending { outcome: None, label: "check", status: 200, code: None });
        Self { target: Some(target.to_owned()), ending, ..Self::new(api, String::new(), began) }
    }

    /// Leaves the line for the next request that Envoy logs.
    pub(super) fn write_late(&self, gateway: &Gateway, worker: &mut Worker, now: Now) {
        self.add_to_history(&mut worker.history, now);
        if let Some(line) = self.log_line(now).filter(|_| gateway.config.has_access_log()) {
            worker.late_lines.add(&line);
        }
    }

    pub(crate) fn add_charge(&mut self, charge: Charge) {
        let Charge { usage, cost, units, .. } = charge;
        self.charges.push(charge);
        let total = &mut self.usage;
        total.input = total.input.saturating_add(usage.input);
        total.cached_input = total.cached_input.saturating_add(usage.cached_input);
        total.cache_write = total.cache_write.saturating_add(usage.cache_write);
        total.output = total.output.saturating_add(usage.output);
        total.estimated |= usage.estimated;
        self.cost = self.cost.saturating_add(cost.unwrap_or(0));
        self.has_unpriced_call |= cost.is_none();
        if let Some(amount) = units.and_then(|units| units.amount) {
            self.amount = Some(self.amount.unwrap_or(0).saturating_add(amount));
        }
    }

    pub(crate) fn is_concluded(&self) -> bool {
        self.ending.is_some()
    }

    /// Records how the request ended and counts it. Only the first conclusion has any effect.
    pub(crate) fn conclude(
        &mut self,
        gateway: &Gateway,
        outcome: Outcome,
        status: u16,
        code: Option<&'static str>,
        cx: &EventContext,
    ) {
        if self.is_concluded() {
            return;
        }
        self.ending = Some(Ending { outcome: Some(outcome), label: outcome.label(), status, code });
        self.route.as_ref().map_or(&gateway.unrouted, |route| &route.stats).requests.add(outcome.label(), 1);
        cx.worker.summary.requests.add(1);
        cx.worker.summary.errors.add(matches!(outcome, Outcome::Failed | Outcome::Fallback).into());
        let was_waiting = self.waiter.take().is_some() && cx.now.ms >= self.began.ms + SHORTEST_WAIT;
        let result = match outcome {
            _ if self.is_drill || self.is_count => return,
            Outcome::Ok => RequestResult::Answered,
            Outcome::FailedOver | Outcome::Resumed => RequestResult::FailedOver,
            Outcome::Failed | Outcome::Fallback => RequestResult::Unanswered,
            Outcome::Rejected if matches!(code, Some("queue_full" | "overloaded")) => RequestResult::Refused,
            Outcome::Cancelled if self.first_token_ms.is_some() => RequestResult::Answered,
            Outcome::Cancelled if was_waiting => RequestResult::Abandoned,
            // The rest is the caller's own doing.
            Outcome::Rejected | Outcome::CallerError | Outcome::Cancelled => return,
        };
        self.result = Some(result);
        let traffic = self.route.as_ref().map_or(&gateway.unrouted_traffic, |route| &route.traffic);
        traffic.note(self.api, result, self.target.as_deref().map(tag), cx.now.ms);
    }

    pub(super) fn begin_waiting(&mut self) {
        let route = self.route.as_ref().filter(|_| !self.is_drill && !self.is_count);
        self.waiter = route.map(|route| route.traffic.wait(self.api));
    }

    pub(super) fn pause_waiting(&mut self) {
        self.waiter = None;
    }

    pub(super) fn note_output(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            waiter.end_with_output();
        }
    }

    /// Corrects the line of a request that was counted as answered, but whose answer never arrived.
    pub(super) fn amend(&mut self, status: u16, code: &'static str) {
        self.ending = self.ending.map(|ending| Ending { status, code: Some(code), ..ending });
    }

    pub(crate) fn refuse(
        &mut self,
        gateway: &Gateway,
        outcome: Outcome,
        refusal: &Refusal,
        cx: &EventContext,
    ) -> Reply {
        self.conclude(gateway, outcome, refusal.status, Some(refusal.code), cx);
        let mut reply = refusal.reply(self.api);
        reply.headers.extend(rate_headers(self.rates));
        reply.headers.push(self.id_header());
        reply
    }

    pub(super) fn id_header(&self) -> (String, Vec<u8>) {
        pair(REQUEST_ID, self.request_id.as_str())
    }

    /// The line never holds a prompt, an answer or a key. `None` before the request is concluded.
    pub(crate) fn log_line(&self, now: Now) -> Option<Vec<u8>> {
        let ending = self.ending?;
        let dollars = |cost: Option<NanoUsd>| RawValue::from_string(usd_text(cost?)).ok();
        let charges = self.charges.iter().map(|Charge { target, cost, .. }| ChargeLog {
            target: &target.name,
            model: &target.model,
            cost_usd: dollars(*cost),
        });
        let line = LogLine {
            time: utc_text(self.began.unix_ms),
            request_id: &self.request_id,
            trace_id: self.trace_id.as_deref(),
            tenant: self.tenant.as_deref(),
            team: self.team.as_deref(),
            user: self.user.as_deref(),
            model: self.model.as_deref(),
            route: self.route.as_ref().map(|route| route.config.name.as_str()),
            api: self.api,
            stream: self.stream,
            drill: self.is_drill,
            outcome: ending.label,
            status: ending.status,
            error: ending.code,
            target: self.target.as_deref(),
            attempts: &self.attempts,
            charges: charges.collect(),
            input_tokens: self.usage.input,
            cached_input_tokens: self.usage.cached_input,
            cache_write_tokens: self.usage.cache_write,
            output_tokens: self.usage.output,
            images: self.amount.filter(|_| self.api == Api::Images),
            audio_ms: self.amount.filter(|_| self.api == Api::Transcriptions),
            characters: self.amount.filter(|_| self.api == Api::Speech),
            usage_estimated: self.usage.estimated,
            cost_usd: dollars((self.cost > 0 || !self.has_unpriced_call).then_some(self.cost)),
            price_estimated: self.is_price_estimated,
            first_token_ms: self.first_token_ms,
            duration_ms: now.ms.saturating_sub(self.began.ms),
        };
        let mut bytes = Vec::with_capacity(512);
        serde_json::to_writer(&mut bytes, &line).ok().map(|()| bytes)
    }
}
