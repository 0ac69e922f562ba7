//! Reads a message, whole or as events.

use crate::syntax::json::Json;
use crate::translate::finish::reports_failure;
use crate::translate::summary::Summary;

pub fn summarize_reply(reply: Json) -> Option<Summary> {
    let [error, content, stop_reason, usage] = reply.try_pick(["error", "content", "stop_reason", "usage"])?;
    if error.is_set() {
        return Some(Summary::failed(error));
    }
    let mut summary = Summary { usage, finished: stop_reason.is_set().into(), ..Summary::default() };
    content.each(|block| read_block(&mut summary, block));
    summary.error = failure(stop_reason).or(overflow(stop_reason).filter(|_| !summary.has_output));
    Some(summary)
}

/// After some output, a full context window is an answer that was cut short, like one that reaches its limit.
fn overflow(stop_reason: Json) -> Option<Json> {
    stop_reason.is("model_context_window_exceeded").then_some(stop_reason)
}

/// A reason that the API itself defines is for the client to read.
fn failure(stop_reason: Json) -> Option<Json> {
    (reports_failure(stop_reason.escaped()) && !stop_reason.is("schema_enforcement_failed")).then_some(stop_reason)
}

pub fn summarize_event(event: Json) -> Option<Summary> {
    let [kind, error, message, block, delta, usage] =
        event.try_pick(["type", "error", "message", "content_block", "delta", "usage"])?;
    if error.is_set() {
        return Some(Summary::failed(error));
    }
    let mut summary = Summary::default();
    match &*kind.text() {
        "error" => summary.error = Some(event),
        "message_start" => summary.other_usage = message.get("usage"),
        "content_block_start" => read_block(&mut summary, block),
        "content_block_delta" => {
            let [text, thinking, json, signature] = delta.pick(["text", "thinking", "partial_json", "signature"]);
            [text, thinking, json].into_iter().for_each(|text| summary.add_text(text));
            summary.has_output |= signature.is_set();
            (summary.is_delta, summary.is_reasoning) = (!signature.is_set(), thinking.is_set());
            summary.excerpt.content = text;
        }
        "message_delta" => {
            let stop_reason = delta.get("stop_reason");
            (summary.usage, summary.finished) = (usage, stop_reason.is_set().into());
            (summary.error, summary.error_if_empty) = (failure(stop_reason), overflow(stop_reason));
        }
        "message_stop" => summary.terminal = true,
        _ => {}
    }
    Some(summary)
}

/// A text or thinking block opens empty, and is no output until it has text.
fn read_block<'a>(summary: &mut Summary<'a>, block: Json<'a>) {
    let [kind, text, thinking, input] = block.pick(["type", "text", "thinking", "input"]);
    summary.add_text(text.or(thinking));
    let is_other = kind.is_set() && !kind.is("text") && !kind.is("thinking");
    summary.has_output |= is_other;
    summary.starts_call |= kind.is("tool_use");
    (summary.excerpt.content, summary.excerpt.beyond_text) = (text, is_other && !kind.is("redacted_thinking"));
    if input.is_set() {
        summary.output_bytes += input.raw().len();
    }
}
