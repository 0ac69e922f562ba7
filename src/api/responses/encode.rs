//! Writes a response, its events and its errors.

use serde_json::{Value, json};

use crate::api::errors::ClientError;
use crate::api::protocol::CannedAnswer;
use crate::syntax::compose::put;
use crate::syntax::fields::with;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;

pub(crate) fn restream(reply: Json, out: &mut SseWriter) -> Option<()> {
    let [output, status] = reply.try_pick(["output", "status"]).filter(|[output, _]| output.is_array())?;
    if status.is("queued") || status.is("in_progress") {
        return None;
    }
    let begun = with(reply, &[("status", "\"in_progress\""), ("output", "[]"), ("usage", "null")]);
    numbered(out, "response.created", &[("response", &begun)]);
    output.each_numbered(|index, item| restream_item(out, &index.to_string(), item));
    let ending = if status.is("incomplete") { "response.incomplete" } else { "response.completed" };
    numbered(out, ending, &[("response", reply.raw())]);
    Some(())
}

fn restream_item(out: &mut SseWriter, index: &str, item: Json) {
    let [kind, id, content, arguments] = item.pick(["type", "id", "content", "arguments"]);
    let place = [("item_id", id.raw()), ("output_index", index)];
    let emptied: &[_] = match &*kind.text() {
        "message" => &[("content", "[]")],
        "function_call" => &[("arguments", "\"\"")],
        _ => &[],
    };
    numbered(out, "response.output_item.added", &[("output_index", index), ("item", &with(item, emptied))]);
    if kind.is("message") {
        content.each_numbered(|index, part| {
            restream_part(out, &[&place[..], &[("content_index", &index.to_string())]].concat(), part);
        });
    } else if kind.is("function_call") {
        placed(out, "response.function_call_arguments.delta", &place, &[("delta", arguments.raw())]);
        placed(out, "response.function_call_arguments.done", &place, &[("arguments", arguments.raw())]);
    }
    numbered(out, "response.output_item.done", &[("output_index", index), ("item", item.raw())]);
}

fn restream_part(out: &mut SseWriter, place: &[(&str, &str)], part: Json) {
    let (kind, name) = if part.get("type").is("refusal") { ("refusal", "refusal") } else { ("output_text", "text") };
    let text = part.get(name).raw();
    placed(out, "response.content_part.added", place, &[("part", &with(part, &[(name, "\"\"")]))]);
    placed(out, &format!("response.{kind}.delta"), place, &[("delta", text), ("logprobs", "[]")]);
    placed(out, &format!("response.{kind}.done"), place, &[(name, text), ("logprobs", "[]")]);
    placed(out, "response.content_part.done", place, &[("part", part.raw())]);
}

fn placed(out: &mut SseWriter, kind: &str, place: &[(&str, &str)], members: &[(&str, &str)]) {
    numbered(out, kind, &[place, members].concat());
}

fn numbered(out: &mut SseWriter, kind: &str, members: &[(&str, &str)]) {
    let mut text = String::new();
    for (name, value) in members {
        put!(&mut text, r#","{name}":{value}"#);
    }
    let number = out.count();
    out.typed(kind, format_args!(r#"{text},"sequence_number":{number}"#));
}

pub(crate) fn canned_reply(answer: &CannedAnswer) -> Value {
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
pub(crate) fn write_error(error: &ClientError, out: &mut SseWriter) {
    let data = json!({
        "type": "error", "code": error.code, "message": error.message, "param": null,
        "sequence_number": out.count(), "error": error.in_openai_shape().get("error"),
    });
    out.named("error", data);
}
