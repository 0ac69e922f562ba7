//! The bodies that the gateway writes itself.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::chat;
use super::protocol::CannedAnswer;
use super::protocol::errors::ClientError;
use super::registry::protocol;
use super::request::Request;
use crate::config::{Api, NanoUsd, usd_text};
use crate::syntax::fields::Fields;
use crate::syntax::json::{Json, quoted};

const FALLBACK_MODEL: &str = "fusebox-fallback";

/// An error in the calling API's shape.
pub fn error_body(api: Api, status: u16, code: &str, message: &str) -> Vec<u8> {
    protocol(api).error_body(&ClientError { status, code, message }).to_string().into_bytes()
}

/// A whole answer as the stream that the client asked for. `None` if `whole` is not an answer of the request's API.
pub fn as_stream(request: &Request, whole: &[u8]) -> Option<Vec<u8>> {
    request.protocol().as_stream(whole)
}

/// `text` as an answer in the request's API; SSE for a stream. Embeddings have none.
pub fn fallback_body(request: &Request, text: &str, id: u64, unix_ms: u64) -> Option<Vec<u8>> {
    let (id, with_usage) = (&format!("{id:016x}"), !request.is_stream() || request.wants_usage());
    let answer = CannedAnswer { text, id, created: unix_ms / 1000, model: FALLBACK_MODEL, with_usage };
    let whole = request.protocol().canned_reply(&answer)?.to_string().into_bytes();
    if request.is_stream() { as_stream(request, &whole) } else { Some(whole) }
}

pub struct SimpleFacts<'a> {
    pub model: &'a str,
    pub latency_ms: u64,
    pub tokens: u64,
    pub cost: Option<NanoUsd>,
    pub circuit: &'a str,
    pub unix_ms: u64,
    pub fallback: bool,
}

/// The simple API's reply.
pub fn simple_body(chat_completion: &[u8], facts: &SimpleFacts) -> Vec<u8> {
    let summary = Json::from_bytes(chat_completion).and_then(chat::decode::summarize);
    let parts = summary.as_ref().map(|summary| &summary.excerpt);
    let content = parts.map(|parts| chat::decode::text_of(parts.content.or(parts.refusal)));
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
