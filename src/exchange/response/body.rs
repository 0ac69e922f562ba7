//! The whole responses that are not a provider's answer as it came.

use super::head::{Answerer, copied_headers};
use crate::api::bodies::{error_body, fallback_body};
use crate::api::completions::simple::{SimpleFacts, simple_body};
use crate::api::headers::redact;
use crate::breaker::Circuit;
use crate::clock::Now;
use crate::config::Fault;
use crate::exchange::attempt::Attempt;
use crate::exchange::failover::Notes;
use crate::exchange::request::ClientRequest;
use crate::exchange::request_log::RequestLog;
use crate::provider::usage::Usage;
use crate::syntax::message::{Reply, pair};

/// A provider's refusal as the client may see it. An error that came inside a 200 gets a status that says so.
pub(crate) fn rejection(attempt: &Attempt, request: &ClientRequest, fault: Fault, said: &[u8]) -> Reply {
    let gateway = &request.gateway;
    let target = attempt.target();
    let secrets = gateway.secrets_sent_to(&target.provider, attempt.key.as_ref());
    let status = attempt.status.unwrap_or(200);
    let body = secrets.fold(said.to_vec(), |body, secret| redact(&body, secret).unwrap_or(body));
    let mut headers = copied_headers(attempt.headers.clone(), gateway, target);
    if let Some(error) = attempt.plan.client_error(&request.body, &request.head.forwarded, fault, status, &body) {
        headers.retain(|(name, _)| !name.starts_with("content-"));
        headers.push(pair("content-type", error.content_type));
        return Reply { status: error.status, headers, body: error.body };
    }
    match status {
        400.. => Reply { status, headers, body },
        _ if body.trim_ascii_start().starts_with(b"{") => Reply::json(400, body),
        _ => Reply::json(
            400,
            error_body(request.body.api(), 400, "invalid_request", "The provider refused the request."),
        ),
    }
}

pub(crate) const FALLBACK_HEADER: &str = "x-fusebox-fallback";

/// The route's `fallback_message` as an answer, if it has one and the API can carry it.
pub(crate) fn fallback(request: &ClientRequest, log: &RequestLog, notes: &Notes, now: Now) -> Option<Reply> {
    let text = request.route.config.fallback_message.as_deref()?;
    let mut body = fallback_body(&request.body, text, request.id, now.unix_ms)?;
    if request.body.is_simple() {
        let worst = notes.all().iter().map(|note| note.target.circuit(now.ms)).max();
        let facts = SimpleFacts { circuit: worst.unwrap_or(Circuit::Closed).label(), ..fallback_facts(log, now) };
        body = simple_body(&body, &facts);
    }
    let content_type = if request.body.is_stream() { "text/event-stream" } else { "application/json" };
    let headers = vec![pair("content-type", content_type), pair(FALLBACK_HEADER, "true")];
    Some(Reply { status: 200, headers, body })
}

/// The answer to a count of tokens that no target gave.
pub(crate) fn estimated_count(request: &ClientRequest) -> Reply {
    let mut reply = Reply::json(200, request.body.estimated_count_body());
    reply.headers.push(pair("x-fusebox-estimated", "true"));
    reply
}

/// A chat completion in the simple API's form.
pub(crate) fn simple_answer(
    completion: &[u8],
    answerer: &Answerer,
    usage: &Usage,
    log: &RequestLog,
    now: Now,
) -> Vec<u8> {
    let facts = SimpleFacts {
        model: &answerer.target.config.name,
        tokens: usage.total(),
        cost: answerer.cost,
        circuit: answerer.circuit.label(),
        fallback: false,
        ..fallback_facts(log, now)
    };
    simple_body(completion, &facts)
}

fn fallback_facts(log: &RequestLog, now: Now) -> SimpleFacts<'static> {
    SimpleFacts {
        model: "fallback",
        latency_ms: now.ms.saturating_sub(log.began.ms),
        tokens: 0,
        cost: Some(0),
        circuit: Circuit::Closed.label(),
        unix_ms: now.unix_ms,
        fallback: true,
    }
}
