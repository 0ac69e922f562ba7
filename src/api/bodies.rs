//! The bodies that the gateway writes itself.

use serde_json::{Value, json};

use super::errors::ClientError;
use super::protocol::CannedAnswer;
use super::registry::protocol;
use super::request::Request;
use crate::config::Api;

const FALLBACK_MODEL: &str = "fusebox-fallback";

/// An error in the calling API's shape.
pub fn error_body(api: Api, status: u16, code: &str, message: &str) -> Vec<u8> {
    protocol(api).error_body(&ClientError { status, code, message }).to_string().into_bytes()
}

/// `text` as an answer in the request's API; SSE for a stream. An API without text has none.
pub fn fallback_body(request: &Request, text: &str, id: u64, unix_ms: u64) -> Option<Vec<u8>> {
    let id = &format!("{id:016x}");
    let with_usage = !request.is_stream() || request.wants_usage();
    let answer = CannedAnswer { request, text, id, created: unix_ms / 1000, model: FALLBACK_MODEL, with_usage };
    let whole = request.protocol().canned_reply(&answer)?.to_string().into_bytes();
    if request.is_stream() { request.protocol().as_stream(&whole, request.operation()) } else { Some(whole) }
}

/// In Gemini's shape, or else with the fields of both OpenAI's and Anthropic's.
pub(crate) fn model_object(api: Api, name: &str) -> Value {
    if api == Api::Gemini {
        let methods = ["generateContent", "countTokens"];
        return json!({"name": format!("models/{name}"), "displayName": name, "supportedGenerationMethods": methods});
    }
    json!({
        "id": name, "object": "model", "created": 0, "owned_by": "fusebox",
        "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active",
    })
}

pub(crate) fn model_list(api: Api, names: &[&str]) -> Value {
    let models: Vec<Value> = names.iter().map(|name| model_object(api, name)).collect();
    if api == Api::Gemini {
        return json!({"models": models});
    }
    json!({"object": "list", "data": models, "has_more": false, "first_id": names.first(), "last_id": names.last()})
}
