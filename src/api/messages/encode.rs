//! Writes a message, its events and its errors.

use serde_json::{Value, json};

use crate::api::errors::ClientError;
use crate::api::protocol::CannedAnswer;
use crate::api::restream::{EventList, each_numbered};
use crate::syntax::fields::{object, with};
use crate::syntax::json::{Json, quoted};

pub fn restream(reply: Json, events: &mut EventList) -> Option<()> {
    let [content, reason, sequence, usage] = reply
        .try_pick(["content", "stop_reason", "stop_sequence", "usage"])
        .filter(|[content, ..]| content.is_array())?;
    let no_output = with(usage, &[("output_tokens", "0")]);
    let empty = [("content", "[]"), ("stop_reason", "null"), ("stop_sequence", "null"), ("usage", &no_output)];
    events.typed("message_start", &[("message", &with(reply, &empty))]);
    each_numbered(content, |index, block| restream_block(events, index, block));
    let delta = object(&[("stop_reason", reason.raw()), ("stop_sequence", sequence.raw())]);
    let usage = if usage.is_object() { usage.raw() } else { &no_output };
    events.typed("message_delta", &[("delta", &delta), ("usage", usage)]);
    Some(())
}

fn restream_block(events: &mut EventList, index: &str, block: Json) {
    let [text, thinking, signature, input] = block.pick(["text", "thinking", "signature", "input"]);
    let input = if input.is_object() { quoted(input.raw()) } else { String::new() };
    // The block's field and its empty value, then the delta's type, field and value.
    let streamed = [
        ("text", "\"\"", "text_delta", "text", text),
        ("thinking", "\"\"", "thinking_delta", "thinking", thinking),
        ("signature", "\"\"", "signature_delta", "signature", signature),
        ("input", "{}", "input_json_delta", "partial_json", Json::new(&input)),
    ];
    let streamed = streamed.iter().filter(|(.., value)| value.is_string());
    let emptied: Vec<_> = streamed.clone().map(|(name, empty, ..)| (*name, *empty)).collect();
    events.typed("content_block_start", &[("index", index), ("content_block", &with(block, &emptied))]);
    for (_, _, kind, name, value) in streamed {
        let delta = object(&[("type", &quoted(kind)), (name, value.raw())]);
        events.typed("content_block_delta", &[("index", index), ("delta", &delta)]);
    }
    events.typed("content_block_stop", &[("index", index)]);
}

pub fn canned_reply(answer: &CannedAnswer) -> Value {
    json!({
        "id": format!("msg_{}", answer.id), "type": "message", "role": "assistant", "model": answer.model,
        "content": [{"type": "text", "text": answer.text}], "stop_reason": "end_turn", "stop_sequence": null,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    })
}

pub fn error_body(error: &ClientError) -> Value {
    let kind = match error.status {
        404 => "not_found_error",
        413 => "request_too_large",
        ..500 => error.kind(),
        _ if error.code == "overloaded" || error.status == 529 => "overloaded_error",
        _ => "api_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}})
}
