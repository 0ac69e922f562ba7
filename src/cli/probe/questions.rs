//! What a probe asks in each client API, and whether the response is one that an SDK could use.

use anyhow::{Result, bail, ensure};
use fusebox::config::Api;
use serde_json::{Value, json};

const TOOL: &str = "get_weather";
/// Room for a model that reasons first. Only what is written is paid for.
const MOST_TOKENS: u64 = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Reply,
    Stream,
    ToolCall,
}

impl Question {
    pub const ALL: [Self; 3] = [Self::Reply, Self::Stream, Self::ToolCall];

    pub fn label(self) -> &'static str {
        match self {
            Self::Reply => "reply",
            Self::Stream => "stream",
            Self::ToolCall => "tool call",
        }
    }

    pub fn exists_in(self, api: Api) -> bool {
        match api {
            Api::Embeddings => self == Self::Reply,
            Api::Completions => self != Self::ToolCall,
            _ => true,
        }
    }

    /// The path after `/v1`, and the body.
    pub fn request(self, api: Api, model: &str) -> (&'static str, Value) {
        // The call is not forced, since models that are thinking refuse that.
        let prompt = match self {
            Self::ToolCall => "Call the tool get_weather for the city Paris. Write nothing else.",
            _ => "Say OK, and nothing else.",
        };
        let messages = json!([{ "role": "user", "content": prompt }]);
        let about = "Gives the weather in a city.";
        let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } }, "required": ["city"] });
        let (path, mut body, tool) = match api {
            Api::Chat => (
                "/chat/completions",
                json!({ "messages": messages, "max_tokens": MOST_TOKENS }),
                json!({ "type": "function", "function": { "name": TOOL, "description": about, "parameters": schema } }),
            ),
            Api::Responses => (
                "/responses",
                json!({ "input": prompt, "max_output_tokens": MOST_TOKENS, "store": false }),
                json!({ "type": "function", "name": TOOL, "description": about, "parameters": schema }),
            ),
            Api::Messages => (
                "/messages",
                json!({ "messages": messages, "max_tokens": MOST_TOKENS }),
                json!({ "name": TOOL, "description": about, "input_schema": schema }),
            ),
            Api::Completions => ("/completions", json!({ "prompt": "One, two,", "max_tokens": 16 }), Value::Null),
            Api::Embeddings => ("/embeddings", json!({ "input": prompt }), Value::Null),
        };
        if let Some(fields) = body.as_object_mut() {
            fields.insert("model".into(), model.into());
            fields.extend((self == Self::Stream).then(|| ("stream".into(), true.into())));
            fields.extend((self == Self::ToolCall).then(|| ("tools".into(), json!([tool]))));
        }
        (path, body)
    }

    /// For the body of a 200.
    pub fn judge(self, api: Api, body: &str) -> Result<()> {
        let reply: Value = serde_json::from_str(body).unwrap_or_default();
        match self {
            Self::Reply => ensure!(has_answer(api, &reply), "the reply holds no answer"),
            Self::Stream => judge_stream(api, body)?,
            Self::ToolCall => match arguments(api, &reply) {
                None => bail!("the model did not call the tool"),
                Some(arguments) => ensure!(arguments.is_object(), "the call's arguments are not a JSON object"),
            },
        }
        Ok(())
    }
}

pub fn text_at<'v>(value: &'v Value, pointer: &str) -> &'v str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items_at<'v>(value: &'v Value, pointer: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// Content is a text, or a list of parts.
fn has_text(value: &Value, pointer: &str) -> bool {
    !text_at(value, pointer).is_empty() || items_at(value, pointer).any(|part| !text_at(part, "/text").is_empty())
}

fn has_answer(api: Api, reply: &Value) -> bool {
    match api {
        Api::Chat => has_text(reply, "/choices/0/message/content"),
        Api::Responses => items_at(reply, "/output").any(|item| has_text(item, "/content")),
        Api::Messages => has_text(reply, "/content"),
        Api::Completions => has_text(reply, "/choices/0/text"),
        Api::Embeddings => items_at(reply, "/data/0/embedding").next().is_some(),
    }
}

fn arguments(api: Api, reply: &Value) -> Option<Value> {
    let call = |list, name| items_at(reply, list).find(|item| text_at(item, name) == TOOL);
    let text = match api {
        Api::Messages => return call("/content", "/name")?.get("input").cloned(),
        Api::Responses => text_at(call("/output", "/name")?, "/arguments"),
        _ => text_at(call("/choices/0/message/tool_calls", "/function/name")?, "/function/arguments"),
    };
    Some(serde_json::from_str(text).unwrap_or_default())
}

fn judge_stream(api: Api, body: &str) -> Result<()> {
    let data: Vec<&str> = body.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim).collect();
    let events: Vec<Value> = data.iter().filter_map(|data| serde_json::from_str(data).ok()).collect();
    let is = |event: &Value, kind| text_at(event, "/type") == kind;
    for event in &events {
        let places = ["/error/message", "/response/error/message", "/message"];
        if let Some(message) = places.into_iter().map(|at| text_at(event, at)).find(|message| !message.is_empty()) {
            bail!("the stream ended with an error: {message}");
        }
    }
    let brings_text = |event: &Value| match api {
        Api::Responses => is(event, "response.output_text.delta"),
        Api::Messages => has_text(event, "/delta/text"),
        _ => has_text(event, "/choices/0/delta/content") || has_text(event, "/choices/0/text"),
    };
    ensure!(events.iter().any(brings_text), "the stream holds no text");
    let ends = |event: &Value| {
        ["message_stop", "response.completed", "response.incomplete"].into_iter().any(|kind| is(event, kind))
            || has_text(event, "/choices/0/finish_reason")
    };
    ensure!(data.contains(&"[DONE]") || events.iter().any(ends), "the stream stopped before its end");
    Ok(())
}
