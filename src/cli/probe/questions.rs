//! What a probe asks in each client API.

use fusebox::catalog::Ability;
use fusebox::config::Api;
use serde_json::{Value, json};

use super::{agents, gemini};

pub const TOOL: &str = "get_weather";
/// The stop sequence, and then what the model is asked to write after it.
pub const CUT_WORDS: [&str; 2] = ["cherry", "damson"];
pub const SHORT_PROMPT: &str = "Say OK, and nothing else.";
/// Room for a model that reasons first. Only what is written is paid for.
pub const WEATHER: &str = "Sunny, and 21 degrees.";
pub const MOST_TOKENS: u64 = 2048;
/// A PNG of 64 by 64 pixels. Some providers refuse a tiny image.
pub const RED_SQUARE: &str = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAS0lEQVR42u3PQQkAAAgAsetfWiP4FgYrsKZeS0BAQEBA\
                          QEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEDgsqnc8OJg6Ln3AAAAAElFTkSuQmCC";

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Reply,
    Stream,
    ToolCall,
    SecondTurn,
    Schema,
    Stop,
    Agent,
    Image,
}

pub struct ProbeRequest {
    /// After `/v1`.
    pub path: String,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Value,
}

impl Question {
    pub const ALL: [Self; 8] = [
        Self::Reply,
        Self::Stream,
        Self::ToolCall,
        Self::SecondTurn,
        Self::Schema,
        Self::Stop,
        Self::Agent,
        Self::Image,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Reply => "reply",
            Self::Stream => "stream",
            Self::ToolCall => "tool call",
            Self::SecondTurn => "2nd turn",
            Self::Schema => "schema",
            Self::Stop => "stop",
            Self::Agent => "agent",
            Self::Image => "image",
        }
    }

    pub fn exists_in(self, api: Api) -> bool {
        match api {
            Api::Completions => matches!(self, Self::Reply | Self::Stream),
            Api::Chat | Api::Gemini => self != Self::Agent,
            Api::Responses => self != Self::Stop,
            Api::Messages => true,
            _ => self == Self::Reply,
        }
    }

    pub fn needs(self) -> Option<Ability> {
        match self {
            Self::Reply | Self::Stream | Self::Stop => None,
            Self::ToolCall | Self::SecondTurn | Self::Agent => Some(Ability::Tools),
            Self::Schema => Some(Ability::JsonSchema),
            Self::Image => Some(Ability::Images),
        }
    }

    pub fn request(self, api: Api, model: &str) -> ProbeRequest {
        let mut request = match (self, api) {
            (_, Api::Gemini) => return gemini::request(self, model),
            (Self::Agent, Api::Messages) => agents::like_claude_code(),
            (Self::Agent, _) => agents::like_codex(),
            _ => plain_request(api, self.prompt()),
        };
        let own_fields = match self {
            Self::Reply | Self::Agent => json!({}),
            Self::Stream => json!({ "stream": true }),
            // The call is not forced, since models that are thinking refuse that.
            Self::ToolCall => json!({ "tools": [tool(api)] }),
            Self::SecondTurn => json!({ "tools": [tool(api)], history_field(api): second_turn(api, self.prompt()) }),
            Self::Schema => output_schema(api),
            Self::Stop if api == Api::Messages => json!({ "stop_sequences": [CUT_WORDS.first()] }),
            Self::Stop => json!({ "stop": [CUT_WORDS.first()] }),
            Self::Image => json!({ history_field(api): [turn_with_image(api, self.prompt())] }),
        };
        if let (Some(fields), Value::Object(own_fields)) = (request.body.as_object_mut(), own_fields) {
            fields.insert("model".into(), model.into());
            fields.extend(own_fields);
        }
        request
    }

    pub fn prompt(self) -> &'static str {
        match self {
            Self::Reply | Self::Stream | Self::Agent => SHORT_PROMPT,
            Self::ToolCall => "Call the tool get_weather for the city Paris. Write nothing else.",
            Self::SecondTurn => "Look up the weather in Paris, and then describe it in one word.",
            // It does not mention JSON, so that a schema which is ignored shows.
            Self::Schema => "Name the largest city of France, and say whether it is the capital.",
            Self::Stop => "Repeat these words, and nothing else: apple banana cherry damson",
            Self::Image => "Name the colour of this image in one word.",
        }
    }
}

fn plain_request(api: Api, prompt: &str) -> ProbeRequest {
    let messages = json!([{ "role": "user", "content": prompt }]);
    let (path, body) = match api {
        Api::Responses => ("/responses", json!({ "input": prompt, "max_output_tokens": MOST_TOKENS, "store": false })),
        Api::Messages => ("/messages", json!({ "messages": messages, "max_tokens": MOST_TOKENS })),
        Api::Completions => ("/completions", json!({ "prompt": "One, two,", "max_tokens": 16 })),
        Api::Embeddings => ("/embeddings", json!({ "input": prompt })),
        _ => ("/chat/completions", json!({ "messages": messages, "max_tokens": MOST_TOKENS })),
    };
    ProbeRequest { path: path.into(), headers: &[], body }
}

fn history_field(api: Api) -> &'static str {
    if api == Api::Responses { "input" } else { "messages" }
}

pub fn tool(api: Api) -> Value {
    let about = "Gives the weather in a city.";
    let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } }, "required": ["city"] });
    match api {
        Api::Responses => json!({ "type": "function", "name": TOOL, "description": about, "parameters": schema }),
        Api::Messages => json!({ "name": TOOL, "description": about, "input_schema": schema }),
        Api::Gemini => {
            json!({ "functionDeclarations": [{ "name": TOOL, "description": about, "parameters": schema }] })
        }
        _ => json!({ "type": "function", "function": { "name": TOOL, "description": about, "parameters": schema } }),
    }
}

/// A fallback gets a history that another vendor wrote, so each call's id is in the style of another API.
fn second_turn(api: Api, prompt: &str) -> Value {
    let question = json!({ "role": "user", "content": prompt });
    let input = json!({ "city": "Paris" });
    match api {
        Api::Responses => {
            let id = "toolu_01Vq7mKx3RbT9dLw2HcYp5Zn";
            let call = json!({ "type": "function_call", "call_id": id, "name": TOOL, "arguments": input.to_string() });
            json!([question, call, { "type": "function_call_output", "call_id": id, "output": WEATHER }])
        }
        Api::Messages => {
            let id = "call_Vq7mKx3RbT9dLw2HcYp5Zn4e";
            let call = json!({ "type": "tool_use", "id": id, "name": TOOL, "input": input });
            let answer = json!({ "type": "tool_result", "tool_use_id": id, "content": WEATHER });
            json!([question, { "role": "assistant", "content": [call] }, { "role": "user", "content": [answer] }])
        }
        _ => {
            let id = "functions.get_weather:0";
            let function = json!({ "name": TOOL, "arguments": input.to_string() });
            let call = json!({ "id": id, "type": "function", "function": function });
            let turn = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
            json!([question, turn, { "role": "tool", "tool_call_id": id, "content": WEATHER }])
        }
    }
}

pub fn city_schema() -> Value {
    json!({
        "type": "object",
        "properties": { "city": { "type": "string" }, "is_capital": { "type": "boolean" } },
        "required": ["city", "is_capital"],
        "additionalProperties": false,
    })
}

fn output_schema(api: Api) -> Value {
    let schema = city_schema();
    match api {
        Api::Responses => {
            json!({ "text": { "format": { "type": "json_schema", "name": "city", "strict": true, "schema": schema } } })
        }
        Api::Messages => json!({ "output_config": { "format": { "type": "json_schema", "schema": schema } } }),
        _ => {
            let named = json!({ "name": "city", "strict": true, "schema": schema });
            json!({ "response_format": { "type": "json_schema", "json_schema": named } })
        }
    }
}

pub fn fits_output_schema(answer: &Value) -> bool {
    let has_city = answer.get("city").is_some_and(Value::is_string);
    let has_verdict = answer.get("is_capital").is_some_and(Value::is_boolean);
    has_city && has_verdict && answer.as_object().is_some_and(|fields| fields.len() == 2)
}

fn turn_with_image(api: Api, prompt: &str) -> Value {
    let url = format!("data:image/png;base64,{RED_SQUARE}");
    let text = json!({ "type": if api == Api::Responses { "input_text" } else { "text" }, "text": prompt });
    let image = match api {
        Api::Responses => json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
        Api::Messages => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": RED_SQUARE } })
        }
        _ => json!({ "type": "image_url", "image_url": { "url": url } }),
    };
    json!({ "role": "user", "content": [image, text] })
}
