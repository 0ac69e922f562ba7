//! Chat completions and legacy completions. A chunk and a whole reply have the same outline.

use std::borrow::Cow;

use super::Reading;
use crate::wire::json::Json;

const ERROR_FINISHES: [&str; 4] = ["error", "insufficient_system_resource", "aborted", "abort"];

/// What resuming a stream needs to know. Of several choices it describes the last.
#[derive(Default)]
pub struct Parts<'a> {
    pub id: Json<'a>,
    pub created: Json<'a>,
    pub model: Json<'a>,
    pub content: Json<'a>,
    pub refusal: Json<'a>,
    pub tool_calls: Json<'a>,
    pub finish_reason: Json<'a>,
    /// Output that another model could not take over.
    pub beyond_text: bool,
    pub is_keep_alive: bool,
}

pub fn read(body: Json) -> Option<Reading> {
    let [id, created, model, choices, usage, error, groq, object, kind] =
        body.try_pick(["id", "created", "model", "choices", "usage", "error", "x_groq", "object", "type"])?;
    let [groq_error, other_usage] = groq.pick(["error", "usage"]);
    if let Some(error) = [error, groq_error].into_iter().find(|error| error.is_set()) {
        return Some(Reading::failed(error));
    }
    if object.is("error") || kind.is("error") {
        return Some(Reading::failed(body));
    }
    let is_keep_alive = choices.is_null() && (kind.is("ping") || kind.is("keepalive"));
    let chat = Parts { id, created, model, is_keep_alive, ..Parts::default() };
    let mut reading = Reading { usage, other_usage, chat, ..Reading::default() };
    choices.each(|choice| read_choice(&mut reading, choice));
    Some(reading)
}

fn read_choice<'a>(reading: &mut Reading<'a>, choice: Json<'a>) {
    let [index, delta, message, text, finish, error, usage] =
        choice.pick(["index", "delta", "message", "text", "finish_reason", "error", "usage"]);
    let bit = 1 << index.count().unwrap_or(0).min(u64::from(u128::BITS) - 1);
    reading.choices |= bit;
    reading.other_usage = usage.or(reading.other_usage);
    if error.is_set() {
        reading.error = Some(error);
    } else if finish.string_len() > 0 {
        if ERROR_FINISHES.iter().any(|name| finish.is(name)) {
            reading.error = Some(finish);
        }
        reading.finished |= bit;
        reading.chat.finish_reason = finish;
    }
    reading.add_text(text);
    read_message(reading, message.or(delta));
}

fn read_message<'a>(reading: &mut Reading<'a>, message: Json<'a>) {
    #[rustfmt::skip]
    let [content, reasoning_content, reasoning, details, refusal, calls, function, audio, images, blocks, extra] =
        message.pick([
            "content", "reasoning_content", "reasoning", "reasoning_details", "refusal", "tool_calls", "function_call",
            "audio", "images", "thinking_blocks", "extra_content",
        ]);
    [content, reasoning_content.or(reasoning), refusal].into_iter().for_each(|text| reading.add_text(text));
    // Mistral's reasoning models send a list of parts.
    content.each(|part| {
        let [text, thinking] = part.pick(["text", "thinking"]);
        reading.add_text(text);
        thinking.each(|thought| reading.add_text(thought.get("text")));
    });
    let mut add_function = |function: Json| {
        function.pick(["name", "arguments"]).into_iter().for_each(|text| reading.add_text(text));
    };
    add_function(function);
    calls.each(|call| add_function(call.get("function")));

    let other_output = [refusal, calls, function, audio, images, blocks].iter().any(|part| part.is_set());
    let signed = details.any(|detail| detail.pick(["signature", "data"]).iter().any(|proof| proof.is_set()))
        || extra.get("google").get("thought_signature").is_set();
    reading.has_output |= other_output || details.is_set();
    reading.chat.beyond_text |= other_output || signed;
    (reading.chat.content, reading.chat.refusal, reading.chat.tool_calls) = (content, refusal, calls);
}

/// The text of a `content`, which is a string or a list of parts.
pub fn text_of(content: Json) -> Cow<str> {
    let mut text = content.text();
    content.each(|part| text.to_mut().push_str(&part.get("text").text()));
    text
}
