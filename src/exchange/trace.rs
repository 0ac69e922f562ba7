//! The attributes of the spans that Envoy's tracer makes: one for a request, and one for each attempt's lane.
//!
//! Envoy ends a span before it tells the filter that the stream is over. So a span starts with the outcome that holds
//! if nothing more is heard, and each later outcome is set as soon as it is known.

use super::carrier::{Action, LaneId};
use super::request::ClientRequest;
use super::request_log::{AttemptLog, RequestLog};
use crate::api::registry::protocol;
use crate::config::{Api, Kind, NanoUsd, Provider, Target, usd_text};
use crate::provider::usage::Usage;
use crate::syntax::http::Headers;
use crate::syntax::message::header_text;

/// The filter state that Envoy's configuration turns into a span's name.
const NAME: &str = "fusebox.span";

/// From `traceparent`, or else from the filter that the full placement has before edge.
pub(crate) fn trace_id(headers: &Headers) -> Option<String> {
    let of_parent = header_text(headers, "traceparent").and_then(|parent| parent.split('-').nth(1));
    let id = of_parent.or_else(|| header_text(headers, "x-fusebox-trace-id"))?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_ascii_lowercase())
}

pub(crate) fn request_began(request: &ClientRequest, log: &RequestLog) -> Action {
    let operation = operation(log.api, request);
    let route = &request.route.config.name;
    let attributes = vec![
        (NAME, format!("{operation} {route}")),
        ("gen_ai.operation.name", operation.to_owned()),
        ("gen_ai.request.model", log.model.clone().unwrap_or_default()),
        ("fusebox.request_id", log.request_id.clone()),
        ("fusebox.route", route.clone()),
        ("fusebox.tenant", log.tenant.clone().unwrap_or_default()),
        ("fusebox.outcome", "cancelled".to_owned()),
    ];
    Action::Annotate(None, attributes)
}

pub(crate) fn request_ended(log: &RequestLog, outcome: &str, code: Option<&str>) -> Action {
    let attributes = vec![
        ("fusebox.outcome", outcome.to_owned()),
        ("fusebox.target", log.target.clone().unwrap_or_default()),
        ("error.type", code.unwrap_or_default().to_owned()),
    ];
    Action::Annotate(None, attributes)
}

pub(crate) fn attempt_began(lane: LaneId, request: &ClientRequest, target: &Target, api: Api) -> Action {
    let operation = operation(api, request);
    let model = &target.model;
    let attributes = vec![
        (NAME, format!("{operation} {model}")),
        ("gen_ai.operation.name", operation.to_owned()),
        ("gen_ai.provider.name", provider_name(&target.provider).to_owned()),
        ("gen_ai.request.model", model.clone()),
        ("server.address", target.provider.endpoint.host.clone()),
        ("server.port", target.provider.endpoint.port.to_string()),
        ("fusebox.target", target.name.clone()),
        ("fusebox.outcome", "reset".to_owned()),
        ("error.type", "reset".to_owned()),
    ];
    Action::Annotate(Some(lane), attributes)
}

pub(crate) fn attempt_ended(lane: LaneId, entry: &AttemptLog) -> Action {
    let error = if matches!(entry.outcome, "ok" | "cancelled") { "" } else { entry.outcome };
    let attributes = vec![
        ("fusebox.outcome", entry.outcome.to_owned()),
        ("error.type", error.to_owned()),
        // The lane's own response is always a 200.
        ("http.status_code", entry.status.map(|status| status.to_string()).unwrap_or_default()),
        ("fusebox.provider_request_id", entry.request_id.clone().unwrap_or_default()),
    ];
    Action::Annotate(Some(lane), attributes)
}

/// Only attempts have usage, so that a sum over a trace counts each token once.
pub(crate) fn attempt_used(lane: LaneId, usage: &Usage, cost: Option<NanoUsd>) -> Action {
    let input = usage.input.saturating_add(usage.cached_input).saturating_add(usage.cache_write);
    let attributes = vec![
        ("gen_ai.usage.input_tokens", input.to_string()),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_input.to_string()),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write.to_string()),
        ("gen_ai.usage.output_tokens", usage.output.to_string()),
        ("fusebox.cost_usd", cost.map(usd_text).unwrap_or_default()),
    ];
    Action::Annotate(Some(lane), attributes)
}

fn operation(api: Api, request: &ClientRequest) -> &'static str {
    if request.is_count() { "count_tokens" } else { protocol(api).facts().trace_operation }
}

/// The conventions' name for a vendor that they list.
fn provider_name(provider: &Provider) -> &str {
    match provider.kind {
        Kind::Openai => "openai",
        Kind::Azure => "azure.ai.openai",
        Kind::Anthropic => "anthropic",
        Kind::Gemini => "gcp.gemini",
        Kind::Vertex => "gcp.vertex_ai",
        Kind::Bedrock => "aws.bedrock",
        Kind::Deepseek => "deepseek",
        Kind::Groq => "groq",
        Kind::Mistral => "mistral_ai",
        _ => &provider.name,
    }
}
