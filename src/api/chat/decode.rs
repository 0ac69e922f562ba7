//! Reads chat completions and legacy completions. A chunk and a whole reply have the same outline.

use std::borrow::Cow;

use crate::syntax::json::Json;
use crate::translate::finish::reports_failure;
use crate::translate::summary::{Excerpt, Summary};

pub fn summarize(body: Json) -> Option<Summary> {
    let [id, created, model, choices, usage, error, groq, object, kind, service_tier] = body.try_pick([
        "id",
        "created",
        "model",
        "choices",
        "usage",
        "error",
        "x_groq",
        "object",
        "type",
        "service_tier",
    ])?;
    let [groq_error, other_usage] = groq.pick(["error", "usage"]);
    if let Some(error) = [error, groq_error].into_iter().find(|error| error.is_set()) {
        return Some(Summary::failed(error));
    }
    if object.is("error") || kind.is("error") {
        return Some(Summary::failed(body));
    }
    let is_noise = choices.is_null() && (kind.is("ping") || kind.is("keepalive"));
    let excerpt = Excerpt { id, created, model, ..Excerpt::default() };
    let mut summary = Summary { usage, other_usage, service_tier, is_noise, excerpt, ..Summary::default() };
    choices.each(|choice| read_choice(&mut summary, choice));
    Some(summary)
}

fn read_choice<'a>(summary: &mut Summary<'a>, choice: Json<'a>) {
    let [index, delta, message, text, finish, error, usage] =
        choice.pick(["index", "delta", "message", "text", "finish_reason", "error", "usage"]);
    let bit = 1 << index.count().unwrap_or(0).min(u64::from(u128::BITS) - 1);
    summary.choices |= bit;
    summary.other_usage = usage.or(summary.other_usage);
    if error.is_set() {
        summary.error = Some(error);
    } else if finish.string_len() > 0 {
        if reports_failure(finish.escaped()) {
            summary.error = Some(finish);
        }
        summary.finished |= bit;
    }
    summary.add_text(text);
    read_message(summary, message.or(delta));
}

fn read_message<'a>(summary: &mut Summary<'a>, message: Json<'a>) {
    #[rustfmt::skip]
    let [content, reasoning_content, reasoning, details, refusal, calls, function, audio, images, blocks, extra] =
        message.pick([
            "content", "reasoning_content", "reasoning", "reasoning_details", "refusal", "tool_calls", "function_call",
            "audio", "images", "thinking_blocks", "extra_content",
        ]);
    [content, reasoning_content.or(reasoning), refusal].into_iter().for_each(|text| summary.add_text(text));
    // Mistral's reasoning models send a list of parts.
    content.each(|part| {
        let [text, thinking] = part.pick(["text", "thinking"]);
        summary.add_text(text);
        thinking.each(|thought| summary.add_text(thought.get("text")));
    });
    let mut add_function = |function: Json| {
        function.pick(["name", "arguments"]).into_iter().for_each(|text| summary.add_text(text));
    };
    add_function(function);
    calls.each(|call| add_function(call.get("function")));

    let other_output = [refusal, calls, function, audio, images, blocks].iter().any(|part| part.is_set());
    let signed = details.any(|detail| detail.pick(["signature", "data"]).iter().any(|proof| proof.is_set()))
        || extra.get("google").get("thought_signature").is_set();
    summary.has_output |= other_output || details.is_set();
    summary.starts_call |= calls.is_set() || function.is_set();
    let has_reasoning = reasoning_content.or(reasoning).is_set() || content.is_array();
    summary.is_reasoning = has_reasoning && !other_output && content.string_len() == 0;
    summary.excerpt.beyond_text |= other_output || signed;
    (summary.excerpt.content, summary.excerpt.refusal) = (content, refusal);
}

/// The text of a `content`, which is a string or a list of parts.
pub fn text_of(content: Json) -> Cow<str> {
    let mut text = content.text();
    content.each(|part| text.to_mut().push_str(&part.get("text").text()));
    text
}
