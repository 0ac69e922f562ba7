//! Writes chat completions and legacy completions, which differ only in their `object` and their choices.

use serde_json::{Value, json};

use crate::api::protocol::CannedAnswer;
use crate::api::restream::{EventList, MOST_EVENTS, each_numbered};
use crate::config::NanoUsd;
use crate::provider::usage::{Usage, cost_members};
use crate::syntax::compose::put;
use crate::syntax::fields::{Fields, with};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse::write_event;
use crate::translate::sent::Identity;

pub const CHUNK: &str = "chat.completion.chunk";
pub const DONE: &[u8] = b"data: [DONE]\n\n";

pub fn restream(reply: Json, object: &str, as_chunk: fn(&str, Json) -> String, events: &mut EventList) -> Option<()> {
    let [choices, usage] = reply.try_pick(["choices", "usage"]).filter(|[choices, _]| choices.is_array())?;
    let kind = quoted(object);
    let mut listed = Vec::new();
    each_numbered(choices, |index, choice| {
        if listed.len() < MOST_EVENTS {
            listed.push(as_chunk(index, choice));
        }
    });
    let choices = format!("[{}]", listed.join(","));
    events.push("", &with(reply, &[("object", &kind), ("choices", &choices), ("usage", "null")]));
    if usage.is_object() {
        events.push("", &with(reply, &[("object", &kind), ("choices", "[]")]));
    }
    Some(())
}

/// In a stream, a message is a `delta`, and choices and tool calls must say where they belong.
pub fn choice_as_delta(index: &str, choice: Json) -> String {
    let message = choice.get("message");
    let mut calls = Vec::new();
    each_numbered(message.get("tool_calls"), |index, call| calls.push(with(call, &[("index", index)])));
    let mut fields = Fields::of(choice);
    fields.rename("message", "delta");
    if !calls.is_empty() {
        fields.set("delta", with(message, &[("tool_calls", &format!("[{}]", calls.join(",")))]));
    }
    if fields.get("index").is_null() {
        fields.set("index", index);
    }
    fields.finish()
}

pub fn canned_reply(answer: &CannedAnswer, id_prefix: &str, object: &str, choice: &Value) -> Value {
    let usage = answer.with_usage.then(|| json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}));
    json!({
        "id": format!("{id_prefix}{}", answer.id), "object": object, "created": answer.created, "model": answer.model,
        "usage": usage, "choices": [choice],
    })
}

pub fn chunk(identity: &Identity, object: &str, members: &str) -> Vec<u8> {
    let (id, created, model) = (quoted(&identity.id), identity.created, quoted(&identity.model));
    let chunk = format!(r#"{{"id":{id},"object":"{object}","created":{created},"model":{model},{members}}}"#);
    let mut event = Vec::new();
    write_event(&mut event, b"", &chunk);
    event
}

pub fn usage_event(identity: &Identity, object: &str, usage: &Usage, cost: Option<NanoUsd>) -> Vec<u8> {
    chunk(identity, object, &format!(r#""choices":[],"usage":{}"#, usage_object(usage, 0, cost)))
}

pub fn usage_object(usage: &Usage, reasoning_tokens: u64, cost: Option<NanoUsd>) -> String {
    let (Usage { cached_input, cache_write, output, .. }, input, total) = (usage, usage.all_input(), usage.total());
    let mut object = format!(r#"{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}"#);
    if input > usage.input {
        put!(
            &mut object,
            r#","prompt_tokens_details":{{"cached_tokens":{cached_input},"cache_write_tokens":{cache_write}}}"#
        );
    }
    if reasoning_tokens > 0 {
        put!(&mut object, r#","completion_tokens_details":{{"reasoning_tokens":{reasoning_tokens}}}"#);
    }
    object + &cost_members(usage, cost) + "}"
}
