//! Writes a message, its events and its errors.

use serde_json::{Value, json};

use crate::api::errors::ClientError;
use crate::api::protocol::CannedAnswer;
use crate::syntax::fields::{object, with};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse_writer::SseWriter;

pub(crate) fn restream(reply: Json, out: &mut SseWriter) -> Option<()> {
    let [content, reason, sequence, usage] = reply
        .try_pick(["content", "stop_reason", "stop_sequence", "usage"])
        .filter(|[content, ..]| content.is_array())?;
    let no_output = with(usage, &[("output_tokens", "0")]);
    let empty = [("content", "[]"), ("stop_reason", "null"), ("stop_sequence", "null"), ("usage", &no_output)];
    out.typed("message_start", format_args!(r#","message":{}"#, with(reply, &empty)));
    content.each_numbered(|index, block| restream_block(out, index, block));
    let delta = object(&[("stop_reason", reason.raw()), ("stop_sequence", sequence.raw())]);
    let usage = if usage.is_object() { usage.raw() } else { &no_output };
    out.typed("message_delta", format_args!(r#","delta":{delta},"usage":{usage}"#));
    Some(())
}

fn restream_block(out: &mut SseWriter, index: u64, block: Json) {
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
    out.typed("content_block_start", format_args!(r#","index":{index},"content_block":{}"#, with(block, &emptied)));
    for (_, _, kind, name, value) in streamed {
        let delta = object(&[("type", &quoted(kind)), (name, value.raw())]);
        out.typed("content_block_delta", format_args!(r#","index":{index},"delta":{delta}"#));
    }
    out.typed("content_block_stop", format_args!(r#","index":{index}"#));
}

pub(crate) fn canned_reply(answer: &CannedAnswer) -> Value {
    json!({
        "id": format!("msg_{}", answer.id), "type": "message", "role": "assistant", "model": answer.model,
        "content": [{"type": "text", "text": answer.text}], "stop_reason": "end_turn", "stop_sequence": null,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    })
}

pub(crate) fn error_body(error: &ClientError) -> Value {
    let kind = match error.status {
        404 => "not_found_error",
        413 => "request_too_large",
        ..500 => error.kind(),
        _ if error.code == "overloaded" || error.status == 529 => "overloaded_error",
        _ => "api_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}})
}
