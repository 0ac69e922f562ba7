//! Writes a response, its events and its errors.

use serde_json::{Value, json};

use crate::api::errors::{ClientError, event_of};
use crate::api::protocol::CannedAnswer;
use crate::api::restream::{EventList, each_numbered};
use crate::syntax::fields::with;
use crate::syntax::json::Json;

pub fn restream(reply: Json, events: &mut EventList) -> Option<()> {
    let [output, status] = reply.try_pick(["output", "status"]).filter(|[output, _]| output.is_array())?;
    if status.is("queued") || status.is("in_progress") {
        return None;
    }
    let begun = with(reply, &[("status", "\"in_progress\""), ("output", "[]"), ("usage", "null")]);
    numbered(events, "response.created", &[("response", &begun)]);
    each_numbered(output, |index, item| restream_item(events, index, item));
    let ending = if status.is("incomplete") { "response.incomplete" } else { "response.completed" };
    numbered(events, ending, &[("response", reply.raw())]);
    Some(())
}

fn restream_item(events: &mut EventList, index: &str, item: Json) {
    let [kind, id, content, arguments] = item.pick(["type", "id", "content", "arguments"]);
    let place = [("item_id", id.raw()), ("output_index", index)];
    let emptied: &[_] = match &*kind.text() {
        "message" => &[("content", "[]")],
        "function_call" => &[("arguments", "\"\"")],
        _ => &[],
    };
    numbered(events, "response.output_item.added", &[("output_index", index), ("item", &with(item, emptied))]);
    if kind.is("message") {
        each_numbered(content, |index, part| {
            restream_part(events, &[&place[..], &[("content_index", index)]].concat(), part)
        });
    } else if kind.is("function_call") {
        placed(events, "response.function_call_arguments.delta", &place, &[("delta", arguments.raw())]);
        placed(events, "response.function_call_arguments.done", &place, &[("arguments", arguments.raw())]);
    }
    numbered(events, "response.output_item.done", &[("output_index", index), ("item", item.raw())]);
}

fn restream_part(events: &mut EventList, place: &[(&str, &str)], part: Json) {
    let (kind, name) = if part.get("type").is("refusal") { ("refusal", "refusal") } else { ("output_text", "text") };
    let text = part.get(name).raw();
    placed(events, "response.content_part.added", place, &[("part", &with(part, &[(name, "\"\"")]))]);
    placed(events, &format!("response.{kind}.delta"), place, &[("delta", text), ("logprobs", "[]")]);
    placed(events, &format!("response.{kind}.done"), place, &[(name, text), ("logprobs", "[]")]);
    placed(events, "response.content_part.done", place, &[("part", part.raw())]);
}

fn placed(events: &mut EventList, kind: &str, place: &[(&str, &str)], members: &[(&str, &str)]) {
    numbered(events, kind, &[place, members].concat());
}

fn numbered(events: &mut EventList, kind: &str, members: &[(&str, &str)]) {
    let number = events.count().to_string();
    events.typed(kind, &[members, &[("sequence_number", &number)]].concat());
}

pub fn canned_reply(answer: &CannedAnswer) -> Value {
    let CannedAnswer { text, id, created, model, .. } = answer;
    json!({
        "id": format!("resp_{id}"), "object": "response", "created_at": created, "model": model, "status": "completed",
        "error": null, "incomplete_details": null, "parallel_tool_calls": false, "tool_choice": "auto", "tools": [],
        "output": [{
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }],
        "usage": {
            "input_tokens": 0, "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 0, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 0,
        },
    })
}

/// The API documents the flat fields, but its SDK raises only on a nested `error`.
pub fn error_event(error: &ClientError, sequence_number: u64) -> Vec<u8> {
    let data = json!({
        "type": "error", "code": error.code, "message": error.message, "param": null,
        "sequence_number": sequence_number, "error": error.in_openai_shape().get("error"),
    });
    event_of("error", &data)
}
