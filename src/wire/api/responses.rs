//! OpenAI's Responses API.

use super::Reading;
use crate::wire::json::Json;

pub fn read_reply(reply: Json) -> Option<Reading> {
    let [error, status, output, usage] = reply.try_pick(["error", "status", "output", "usage"])?;
    if error.is_set() || status.is("failed") {
        return Some(Reading::failed(if error.is_set() { error } else { status }));
    }
    // A background response is accepted with no output yet.
    let accepted = ["completed", "incomplete", "queued", "in_progress"].iter().any(|name| status.is(name));
    let mut reading = Reading { usage, finished: accepted.into(), ..Reading::default() };
    if !usage.get("output_tokens").is_set() || !accepted {
        output.each(|item| read_item(&mut reading, item));
    }
    Some(reading)
}

pub fn read_event(event: Json) -> Option<Reading> {
    let [kind, error, response, item, delta, text] =
        event.try_pick(["type", "error", "response", "item", "delta", "text"])?;
    if error.is_set() {
        return Some(Reading::failed(error));
    }
    let mut reading = Reading::default();
    match &*kind.text() {
        "error" | "response.error" => reading.error = Some(event),
        "response.failed" => reading.error = Some(response.get("error").or(kind)),
        "response.completed" | "response.incomplete" | "response.done" => {
            let [error, usage] = response.pick(["error", "usage"]);
            reading = Reading { error: error.is_set().then_some(error), usage, finished: 1, terminal: true, ..reading };
        }
        "response.output_item.added" | "response.output_item.done" => {
            read_item(&mut reading, item);
            // Its text is counted from the deltas.
            reading.output_bytes = 0;
        }
        "response.audio.delta" => reading.has_output = true,
        _ => {
            reading.add_text(delta);
            reading.has_output |= text.string_len() > 0;
        }
    }
    Some(reading)
}

/// A message or a reasoning item opens empty, and is no output until it has text. Every other item is a tool call.
fn read_item(reading: &mut Reading, item: Json) {
    let [kind, content, summary, arguments] = item.pick(["type", "content", "summary", "arguments"]);
    reading.has_output |= kind.is_set() && !kind.is("message") && !kind.is("reasoning");
    reading.add_text(arguments);
    for parts in [content, summary] {
        parts.each(|part| part.pick(["text", "refusal"]).into_iter().for_each(|text| reading.add_text(text)));
    }
}
