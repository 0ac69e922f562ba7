//! The simple API: a request to the path of legacy completions without a `model`. It runs as a chat.

use jiff::Timestamp;

use crate::api::chat::read_reply::ChatReader;
use crate::config::{NanoUsd, usd_text};
use crate::syntax::body::JsonBody;
use crate::syntax::compose::unescape;
use crate::syntax::fields::Fields;
use crate::syntax::json::{Json, quoted};
use crate::translate::answer::event::{BlockKind, Event};
use crate::translate::reader::{Detail, ReplyReader};

const DEFAULT_TEMPERATURE: &str = "0.7";
const DEFAULT_MAX_TOKENS: u64 = 1000;

/// The error is the message of a 400.
pub(crate) fn as_chat_request(body: &JsonBody) -> Result<String, String> {
    let [prompt, system, model, temperature, limit] =
        ["prompt", "system_prompt", "model_preference", "temperature", "max_tokens"].map(|name| body.field(name));
    let is_number = |value: Json| !value.is_string() && value.count().is_some();
    let checks = [
        (prompt.string_len() > 0, "\"prompt\" must be a string that is not empty"),
        (system.is_null() || system.is_string(), "\"system_prompt\" must be a string"),
        (model.is_null() || model.is_string(), "\"model_preference\" must be a string"),
        (temperature.is_null() || is_number(temperature), "\"temperature\" must be a number, 0 or more"),
        (limit.is_null() || limit.count() > Some(0), "\"max_tokens\" must be a number, 1 or more"),
        (!body.field("stream").is_true(), "there is no streaming"),
    ];
    if let Some((_, problem)) = checks.iter().find(|(holds, _)| !holds) {
        return Err(format!("without a \"model\" this is the simple API, where {problem}"));
    }
    let system = system.is_set().then(|| format!(r#"{{"role":"system","content":{}}},"#, system.raw()));
    Ok(format!(
        r#"{{"model":{},"messages":[{}{{"role":"user","content":{}}}],"temperature":{},"max_tokens":{}}}"#,
        if model.is_set() { model.raw() } else { "null" },
        system.unwrap_or_default(),
        prompt.raw(),
        temperature.or(Json::new(DEFAULT_TEMPERATURE)).raw(),
        limit.count().unwrap_or(DEFAULT_MAX_TOKENS),
    ))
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
    let content = content_of(chat_completion);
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

/// The text, or else the refusal. `None` for a body that is not a JSON object.
fn content_of(chat_completion: &[u8]) -> Option<String> {
    let reading = ChatReader::default().read_whole(Json::from_bytes(chat_completion)?, Detail::Answer)?;
    let refusal = reading.events.iter().find_map(|event| match event {
        Event::Piece(BlockKind::Refusal, refusal) if reading.text.is_none() => Some(unescape(refusal)),
        _ => None,
    });
    Some(refusal.unwrap_or_else(|| reading.plain_text()).into_owned())
}
