//! Legacy completions, and the simple API, which is a request to their path without a `model`.

use serde_json::{Value, json};

use super::decode;
use super::encode;
use super::request;
use crate::api::protocol::events::EventList;
use crate::api::protocol::sent::Identity;
use crate::api::protocol::skip::Dropped;
use crate::api::protocol::summary::Summary;
use crate::api::protocol::usage::Usage;
use crate::api::protocol::{ApiFacts, CannedAnswer, Protocol};
use crate::config::{Api, NanoUsd, Target};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;

const OBJECT: &str = "text_completion";
const SIMPLE_TEMPERATURE: &str = "0.7";
const SIMPLE_MAX_TOKENS: u64 = 1000;

pub struct Completions;

impl Protocol for Completions {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts { path: "/completions", ends_with_done: true, terminal_event: encode::DONE, ..ApiFacts::USUAL }
    }

    fn expand_simple(&self, body: &JsonBody) -> Option<Result<(Api, String), String>> {
        body.field("model").is_null().then(|| simple_as_chat(body).map(|chat| (Api::Chat, chat)))
    }

    fn prompts(&self, body: &JsonBody) -> u64 {
        let mut prompts = 0;
        body.field("prompt").each(|prompt| prompts += u64::from(prompt.is_string() || prompt.is_array()));
        prompts.max(1)
    }

    fn wants_usage(&self, body: &JsonBody) -> bool {
        request::wants_usage(body)
    }

    fn adapt(&self, fields: &mut Fields, target: &Target, stream: bool, _dropped: &mut Dropped) {
        request::adapt_stream_options(fields, target, stream);
    }

    fn summarize_reply<'a>(&self, reply: Json<'a>) -> Option<Summary<'a>> {
        decode::summarize(reply)
    }

    fn summarize_event<'a>(&self, event: Json<'a>) -> Option<Summary<'a>> {
        decode::summarize(event)
    }

    fn restream(&self, reply: Json, events: &mut EventList) -> Option<()> {
        encode::restream(reply, OBJECT, |_, choice| choice.raw().to_owned(), events)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        let choice = json!({"index": 0, "text": answer.text, "logprobs": null, "finish_reason": "stop"});
        Some(encode::canned_reply(answer, "cmpl-", OBJECT, &choice))
    }

    fn usage_event(&self, identity: &Identity, usage: &Usage, cost: Option<NanoUsd>) -> Option<Vec<u8>> {
        Some(encode::usage_event(identity, OBJECT, usage, cost))
    }
}

fn simple_as_chat(body: &JsonBody) -> Result<String, String> {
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
        temperature.or(Json::new(SIMPLE_TEMPERATURE)).raw(),
        limit.count().unwrap_or(SIMPLE_MAX_TOKENS),
    ))
}
