//! Writes chat completions and legacy completions, which differ only in their `object` and their choices.

use serde_json::{Value, json};

use crate::api::protocol::{CannedAnswer, MOST_RESTREAMED_EVENTS};
use crate::config::NanoUsd;
use crate::provider::usage::{Usage, cost_members};
use crate::syntax::compose::put;
use crate::syntax::fields::{Fields, with};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse_writer::SseWriter;
use crate::translate::sent::Identity;

pub(crate) const CHUNK: &str = "chat.completion.chunk";
pub(crate) const DONE: &str = "[DONE]";

pub(crate) fn restream(
    reply: Json,
    object: &str,
    as_chunk: fn(u64, Json) -> String,
    out: &mut SseWriter,
) -> Option<()> {
    let [choices, usage] = reply.try_pick(["choices", "usage"]).filter(|[choices, _]| choices.is_array())?;
    let kind = quoted(object);
    let mut listed = Vec::new();
    choices.each_numbered(|index, choice| {
        if index < MOST_RESTREAMED_EVENTS {
            listed.push(as_chunk(index, choice));
        }
    });
    let choices = format!("[{}]", listed.join(","));
    out.data(with(reply, &[("object", &kind), ("choices", &choices), ("usage", "null")]));
    if usage.is_object() {
        out.data(with(reply, &[("object", &kind), ("choices", "[]")]));
    }
    Some(())
}

/// In a stream, a message is a `delta`, and choices and tool calls must say where they belong.
pub(crate) fn choice_as_delta(index: u64, choice: Json) -> String {
    let message = choice.get("message");
    let mut calls = Vec::new();
    message.get("tool_calls").each_numbered(|index, call| calls.push(with(call, &[("index", &index.to_string())])));
    let mut fields = Fields::of(choice);
    fields.rename("message", "delta");
    if !calls.is_empty() {
        fields.set("delta", with(message, &[("tool_calls", &format!("[{}]", calls.join(",")))]));
    }
    if fields.get("index").is_null() {
        fields.set("index", index.to_string());
    }
    fields.finish()
}

pub(crate) fn canned_reply(answer: &CannedAnswer, id_prefix: &str, object: &str, choice: &Value) -> Value {
    let usage = answer.with_usage.then(|| json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}));
    json!({
        "id": format!("{id_prefix}{}", answer.id), "object": object, "created": answer.created, "model": answer.model,
        "usage": usage, "choices": [choice],
    })
}

pub(crate) fn write_usage(
    identity: &Identity,
    object: &str,
    usage: &Usage,
    cost: Option<NanoUsd>,
    out: &mut SseWriter,
) {
    let head = head_members(&identity.id, object, identity);
    out.data(format_args!(r#"{{{head},"choices":[],"usage":{}}}"#, usage_object(usage, 0, &cost_members(usage, cost))));
}

/// What a completion and each of its chunks begin with.
pub(crate) fn head_members(id: &str, object: &str, identity: &Identity) -> String {
    let Identity { created, model, .. } = identity;
    format!(r#""id":{},"object":"{object}","created":{created},"model":{}"#, quoted(id), quoted(model))
}

/// Each of `own_members` has a comma before it.
pub(crate) fn usage_object(usage: &Usage, reasoning_tokens: u64, own_members: &str) -> String {
    let Usage { cached_input, cache_write, output, .. } = usage;
    let input = usage.all_input();
    let total = usage.total();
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
    object + own_members + "}"
}
