//! Whether a response is the answer to its question, in a form that an SDK could use.

use anyhow::{Result, bail, ensure};
use fusebox::config::Api;
use serde_json::Value;

use super::questions::{CUT_WORDS, Question, TOOL, fits_output_schema};

/// For the body of a 200.
pub fn judge(question: Question, api: Api, body: &str) -> Result<()> {
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let text = text_of(api, &reply);
    match question {
        Question::Reply if api == Api::Embeddings => {
            ensure!(items_at(&reply, "/data/0/embedding").next().is_some(), "the reply holds no vector");
        }
        // The gateway passes on no reply of a task's API that lacks its answer.
        Question::Reply if api.task().is_some() => {}
        Question::Reply | Question::Image => ensure!(!text.is_empty(), "the reply holds no answer"),
        Question::Stream => {
            let events = whole_stream(body)?;
            ensure!(events.iter().any(|event| brings_text(api, event)), "the stream holds no text");
        }
        // A model that has tools is free to call one.
        Question::Agent => {
            let is_answer = |event: &Value| brings_text(api, event) || begins_call(event);
            ensure!(whole_stream(body)?.iter().any(is_answer), "the stream holds no answer");
        }
        Question::SecondTurn => {
            ensure!(!text.is_empty() || arguments(api, &reply).is_some(), "the reply holds no answer");
        }
        Question::ToolCall => match arguments(api, &reply) {
            None => bail!("the model did not call the tool"),
            Some(arguments) => ensure!(arguments.is_object(), "the call's arguments are not a JSON object"),
        },
        Question::Schema => {
            let fits = serde_json::from_str(&text).is_ok_and(|answer| fits_output_schema(&answer));
            ensure!(fits, "the reply does not fit the schema");
        }
        // No text is no fault, since some servers also stop where the model's reasoning repeats the prompt.
        Question::Stop => {
            ensure!(!CUT_WORDS.iter().any(|word| text.contains(word)), "the reply was not cut at the stop sequence");
        }
    }
    Ok(())
}

pub fn text_at<'v>(value: &'v Value, pointer: &str) -> &'v str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items_at<'v>(value: &'v Value, pointer: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// Content is a text, or a list of parts.
fn content_at(value: &Value, pointer: &str) -> String {
    let parts = items_at(value, pointer).map(|part| text_at(part, "/text"));
    parts.chain([text_at(value, pointer)]).collect()
}

const GEMINI_PARTS: &str = "/candidates/0/content/parts";

fn has_text(value: &Value, pointer: &str) -> bool {
    !content_at(value, pointer).is_empty()
}

fn text_of(api: Api, reply: &Value) -> String {
    match api {
        Api::Chat => content_at(reply, "/choices/0/message/content"),
        Api::Responses => {
            let messages = items_at(reply, "/output").filter(|item| text_at(item, "/type") != "reasoning");
            messages.map(|item| content_at(item, "/content")).collect()
        }
        Api::Messages => content_at(reply, "/content"),
        Api::Completions => content_at(reply, "/choices/0/text"),
        Api::Gemini => items_at(reply, GEMINI_PARTS).map(|part| text_at(part, "/text")).collect(),
        _ => String::new(),
    }
}

fn arguments(api: Api, reply: &Value) -> Option<Value> {
    let call = |list, name| items_at(reply, list).find(|item| text_at(item, name) == TOOL);
    let text = match api {
        Api::Messages => return call("/content", "/name")?.get("input").cloned(),
        Api::Gemini => return call(GEMINI_PARTS, "/functionCall/name")?.pointer("/functionCall/args").cloned(),
        Api::Responses => text_at(call("/output", "/name")?, "/arguments"),
        _ => text_at(call("/choices/0/message/tool_calls", "/function/name")?, "/function/arguments"),
    };
    Some(serde_json::from_str(text).unwrap_or_default())
}

/// The events of a stream that came to its proper end.
fn whole_stream(body: &str) -> Result<Vec<Value>> {
    let data: Vec<&str> = body.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim).collect();
    let events: Vec<Value> = data.iter().filter_map(|data| serde_json::from_str(data).ok()).collect();
    for event in &events {
        let places = ["/error/message", "/response/error/message", "/message"];
        if let Some(message) = places.into_iter().map(|at| text_at(event, at)).find(|message| !message.is_empty()) {
            bail!("the stream ended with an error: {message}");
        }
    }
    let ends = |event: &Value| {
        ["message_stop", "response.completed", "response.incomplete"].contains(&text_at(event, "/type"))
            || has_text(event, "/choices/0/finish_reason")
            || has_text(event, "/candidates/0/finishReason")
    };
    ensure!(data.contains(&"[DONE]") || events.iter().any(ends), "the stream stopped before its end");
    Ok(events)
}

fn brings_text(api: Api, event: &Value) -> bool {
    match api {
        Api::Responses => text_at(event, "/type") == "response.output_text.delta",
        Api::Messages => has_text(event, "/delta/text"),
        Api::Gemini => !text_of(api, event).is_empty(),
        _ => has_text(event, "/choices/0/delta/content") || has_text(event, "/choices/0/text"),
    }
}

fn begins_call(event: &Value) -> bool {
    text_at(event, "/content_block/type") == "tool_use" || text_at(event, "/item/type").ends_with("_call")
}
