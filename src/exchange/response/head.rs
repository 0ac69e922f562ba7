//! The headers that a client gets: a provider's, less the private ones, and the gateway's own.

use crate::breaker::{Circuit, TargetHandle};
use crate::clock::Now;
use crate::config::{Api, NanoUsd, Target, usd_text};
use crate::exchange::attempt::Attempt;
use crate::exchange::failover::{Failover, name_in_header};
use crate::exchange::request_log::RequestLog;
use crate::fit::output::OutputCap;
use crate::gateway::{Gateway, rate_headers};
use crate::syntax::http::Headers;
use crate::syntax::message::pair;
use crate::translate::changes::Changes;

/// The target whose reply goes to the client.
pub(crate) struct Answerer {
    pub target: TargetHandle,
    pub circuit: Circuit,
    /// Of all the request's attempts.
    pub cost: Option<NanoUsd>,
    pub cap: Option<OutputCap>,
    /// The API that it was spoken to in, where that is not the client's.
    pub translated: Option<Api>,
    pub changes: Changes,
}

impl Answerer {
    pub(crate) fn of(attempt: &Attempt) -> Self {
        let translated = attempt.plan.is_translated().then(|| attempt.plan.api());
        let changes = attempt.plan.changes().clone();
        let cap = attempt.plan.cap();
        Self { target: attempt.handle().clone(), circuit: attempt.circuit(), cost: None, cap, translated, changes }
    }
}

pub(crate) fn own_headers(log: &RequestLog, failover: &Failover, answerer: Option<&Answerer>, now: Now) -> Headers {
    let mut headers = rate_headers(log.rates);
    headers.push(log.id_header());
    headers.push(pair("x-fusebox-attempts", failover.attempts_made().to_string()));
    headers.push(pair("x-fusebox-latency-ms", now.ms.saturating_sub(log.began.ms).to_string()));
    // Without this, nginx holds a stream back until its buffer is full.
    if log.stream {
        headers.push(pair("x-accel-buffering", "no"));
    }
    let left = failover.notes().header(answerer.map(|answerer| &*answerer.target.config));
    headers.extend(left.map(|left| pair("x-fusebox-failover", left)));
    if let Some(answerer) = answerer {
        headers.push(pair("x-fusebox-target", name_in_header(&answerer.target.config)));
        headers.push(pair("x-fusebox-circuit", answerer.circuit.label()));
        headers.extend(answerer.cost.map(|cost| pair("x-fusebox-cost-usd", usd_text(cost))));
        headers
            .extend(answerer.cap.map(|cap| pair("x-fusebox-output-limit", format!("{}={}", cap.setting, cap.tokens))));
        headers.extend(answerer.translated.map(|api| pair("x-fusebox-translated", api.label())));
        let list = |header, names: &[String]| (!names.is_empty()).then(|| pair(header, names.join(", ")));
        headers.extend(list("x-fusebox-dropped", answerer.changes.dropped_names()));
        headers.extend(list("x-fusebox-changed", answerer.changes.changed_names()));
    }
    headers
}

/// The provider's headers that a client may see.
pub(crate) fn public_headers(mut headers: Headers, gateway: &Gateway, target: &Target) -> Headers {
    headers.retain(|header| !gateway.is_private_header(&target.provider, header));
    headers
}

/// The same, for a response that the gateway frames itself.
pub(crate) fn copied_headers(mut headers: Headers, gateway: &Gateway, target: &Target) -> Headers {
    headers.retain(|(name, _)| !name.starts_with(':') && name != "content-length");
    public_headers(headers, gateway, target)
}
