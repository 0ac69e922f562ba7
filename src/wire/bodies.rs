//! The bodies that the gateway writes itself.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{self, chat};
use super::fields::Fields;
use super::json::{Json, quoted};
use super::sse::write_event;
use super::{Request, as_stream};
use crate::config::{Api, Nanos, usd_text};

const FALLBACK_MODEL: &str = "fusebox-fallback";

fn error_value(api: Api, status: u16, code: &str, message: &str) -> Value {
    let anthropic = api == Api::Messages;
    let kind = match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 if anthropic => "not_found_error",
        413 if anthropic => "request_too_large",
        429 => "rate_limit_error",
        ..500 => "invalid_request_error",
        _ if anthropic && code == "overloaded" => "overloaded_error",
        _ if anthropic => "api_error",
        _ => "server_error",
    };
    if anthropic {
        json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
    } else {
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }
}

/// An error in the calling API's shape.
pub fn error_body(api: Api, status: u16, code: &str, message: &str) -> Vec<u8> {
    error_value(api, status, code, message).to_string().into_bytes()
}

pub(super) fn error_event(api: Api, (status, code): (u16, &str), message: &str, sequence_number: u64) -> Vec<u8> {
    let mut error = error_value(api, status, code, message);
    if api == Api::Responses {
        // The API documents the flat fields, but its SDK raises only on a nested `error`.
        error = json!({
            "type": "error", "code": code, "message": message, "param": null,
            "sequence_number": sequence_number, "error": error.get("error"),
        });
    }
    let name: &[u8] = if matches!(api, Api::Responses | Api::Messages) { b"error" } else { b"" };
    let mut event = Vec::new();
    write_event(&mut event, name, &error.to_string());
    event
}

/// `text` as an answer in the request's API; SSE for a stream. Embeddings have none.
pub fn fallback_body(request: &Request, text: &str, id: u64, unix_ms: u64) -> Option<Vec<u8>> {
    let id = |prefix: &str| format!("{prefix}{id:016x}");
    let (created, model) = (unix_ms / 1000, FALLBACK_MODEL);
    let no_tokens = json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0});
    let usage = (!request.is_stream() || request.wants_usage()).then_some(no_tokens);
    let reply = match request.api() {
        Api::Embeddings => return None,
        Api::Chat => json!({
            "id": id("chatcmpl-"), "object": "chat.completion", "created": created, "model": model, "usage": usage,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        }),
        Api::Completions => json!({
            "id": id("cmpl-"), "object": "text_completion", "created": created, "model": model, "usage": usage,
            "choices": [{"index": 0, "text": text, "logprobs": null, "finish_reason": "stop"}],
        }),
        Api::Messages => json!({
            "id": id("msg_"), "type": "message", "role": "assistant", "model": model,
            "content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "stop_sequence": null,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }),
        Api::Responses => json!({
            "id": id("resp_"), "object": "response", "created_at": created, "model": model, "status": "completed",
            "error": null, "incomplete_details": null, "parallel_tool_calls": false, "tool_choice": "auto", "tools": [],
            "output": [{
                "id": id("msg_"), "type": "message", "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }],
            "usage": {
                "input_tokens": 0, "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": 0, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 0,
            },
        }),
    };
    let whole = reply.to_string().into_bytes();
    if request.is_stream() { as_stream(request, &whole) } else { Some(whole) }
}

pub struct SimpleFacts<'a> {
    pub model: &'a str,
    pub latency_ms: u64,
    pub tokens: u64,
    pub cost: Option<Nanos>,
    pub circuit: &'a str,
    pub unix_ms: u64,
    pub fallback: bool,
}

/// The simple API's reply.
pub fn simple_body(chat_completion: &[u8], facts: &SimpleFacts) -> Vec<u8> {
    let reading = Json::from_bytes(chat_completion).and_then(|reply| api::read_reply(Api::Chat, reply));
    let parts = reading.as_ref().map(|reading| &reading.chat);
    let content = parts.map(|parts| chat::text_of(parts.content.or(parts.refusal)));
    let time = i64::try_from(facts.unix_ms).ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    let mut fields = Fields::of(Json::default());
    fields.set("success", content.is_some().to_string());
    fields.set("content", quoted(&content.unwrap_or_default()));
    fields.set("model", quoted(facts.model));
    fields.set("latency_ms", facts.latency_ms.to_string());
    fields.set("tokens_used", facts.tokens.to_string());
    fields.set("estimated_cost_usd", facts.cost.map_or_else(|| "null".to_owned(), usd_text));
    fields.set("circuit_state", quoted(facts.circuit));
    fields.set("timestamp", format!("\"{:.3}\"", time.unwrap_or_default()));
    if facts.fallback {
        fields.set("fallback", "true");
    }
    fields.finish().into_bytes()
}

/// `GET /v1/models`, with the fields of both OpenAI's list and Anthropic's.
pub fn models_body<'a>(names: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let names: Vec<&str> = names.collect();
    let model = |name| {
        json!({
            "id": name, "object": "model", "created": 0, "owned_by": "fusebox",
            "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
        })
    };
    let data: Vec<Value> = names.iter().map(model).collect();
    json!({"object": "list", "data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()})
        .to_string()
        .into_bytes()
}
