//! Anthropic's Messages API.

use super::Reading;
use crate::wire::json::Json;

pub fn read_reply(reply: Json) -> Option<Reading> {
    let [error, content, stop_reason, usage] = reply.try_pick(["error", "content", "stop_reason", "usage"])?;
    if error.is_set() {
        return Some(Reading::failed(error));
    }
    let mut reading = Reading { usage, finished: stop_reason.is_set().into(), ..Reading::default() };
    content.each(|block| read_block(&mut reading, block));
    reading.error = overflow(stop_reason).filter(|_| !reading.has_output);
    Some(reading)
}

/// After some output this is an answer that was cut short, like one that reaches its limit.
fn overflow(stop_reason: Json) -> Option<Json> {
    stop_reason.is("model_context_window_exceeded").then_some(stop_reason)
}

pub fn read_event(event: Json) -> Option<Reading> {
    let [kind, error, message, block, delta, usage] =
        event.try_pick(["type", "error", "message", "content_block", "delta", "usage"])?;
    if error.is_set() {
        return Some(Reading::failed(error));
    }
    let mut reading = Reading::default();
    match &*kind.text() {
        "error" => reading.error = Some(event),
        "message_start" => reading.other_usage = message.get("usage"),
        "content_block_start" => read_block(&mut reading, block),
        "content_block_delta" => {
            let [text, thinking, json, signature] = delta.pick(["text", "thinking", "partial_json", "signature"]);
            [text, thinking, json].into_iter().for_each(|text| reading.add_text(text));
            reading.has_output |= signature.is_set();
        }
        "message_delta" => {
            let stop_reason = delta.get("stop_reason");
            (reading.usage, reading.finished) = (usage, stop_reason.is_set().into());
            reading.error_if_empty = overflow(stop_reason);
        }
        "message_stop" => reading.terminal = true,
        _ => {}
    }
    Some(reading)
}

/// A text or thinking block opens empty, and is no output until it has text.
fn read_block(reading: &mut Reading, block: Json) {
    let [kind, text, thinking, input] = block.pick(["type", "text", "thinking", "input"]);
    reading.add_text(text.or(thinking));
    reading.has_output |= kind.is_set() && !kind.is("text") && !kind.is("thinking");
    if input.is_set() {
        reading.output_bytes += input.raw().len();
    }
}
