//! An answer in each API's shape, whole or as events.

use base64::prelude::{BASE64_STANDARD, Engine};
use fusebox::config::Api;
use serde_json::{Value, json};

use super::gemini;
use super::question::{DemoAnswer, words};
use super::script::{ScriptedToolCall, ScriptedUsage};

const CREATED: u64 = 1_700_000_000;
const CALL_ID: &str = "call_demo";
const VECTOR: [f32; 4] = [0.5, -0.25, 0.125, 1.0];

/// Where an event stands in its stream, which is how a fault finds its place.
#[derive(Clone, Copy, PartialEq)]
pub enum EventRole {
    Opener,
    Text,
    ToolArguments,
    /// The event that says why the answer ended.
    Finish,
    Other,
}

pub struct DemoEvent {
    pub part: EventRole,
    pub frame: String,
    pub reports: Option<ScriptedUsage>,
}

impl DemoEvent {
    pub(super) fn new(part: EventRole, data: &Value) -> Self {
        let name = data.get("type").and_then(Value::as_str).map(|name| format!("event: {name}\n"));
        Self { part, frame: format!("{}data: {data}\n\n", name.unwrap_or_default()), reports: None }
    }

    pub(super) fn reporting(self, reports: Option<ScriptedUsage>) -> Self {
        Self { reports, ..self }
    }
}

pub fn error_body(api: Api, status: u16, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        400..500 => "invalid_request_error",
        _ if api == Api::Messages => "api_error",
        _ => "server_error",
    };
    match api {
        Api::Messages => json!({ "type": "error", "error": { "type": kind, "message": message } }),
        Api::Gemini => gemini::error_body(status, message),
        _ => json!({ "error": { "message": message, "type": kind, "param": null, "code": null } }),
    }
}

pub fn error_event(api: Api, message: &str) -> String {
    let data = match api {
        Api::Responses => json!({ "type": "error", "code": "server_error", "message": message, "param": null }),
        _ => error_body(api, 500, message),
    };
    DemoEvent::new(EventRole::Other, &data).frame
}

/// `base` with the fields of `more`.
pub(super) fn with(mut base: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut base, more) {
        fields.extend(more);
    }
    base
}

/// In two pieces, so that a fault can fall between them.
fn argument_pieces(call: &ScriptedToolCall) -> [String; 2] {
    let text = call.arguments.to_string();
    let half = text.chars().count() / 2;
    [text.chars().take(half).collect(), text.chars().skip(half).collect()]
}

impl DemoAnswer<'_> {
    pub fn whole(&self) -> Value {
        let body = match self.api {
            Api::Chat => {
                let content = Some(&self.text).filter(|text| !text.is_empty() || self.tool_call.is_none());
                let calls = self.tool_call.as_ref().map(|call| {
                    let function = json!({ "name": call.name, "arguments": call.arguments.to_string() });
                    json!({ "tool_calls": [{ "id": CALL_ID, "type": "function", "function": function }] })
                });
                let message = with(json!({ "role": "assistant", "content": content }), calls.into());
                self.completion("chat.completion", json!({ "message": message }), true)
            }
            Api::Completions => self.completion("text_completion", json!({ "text": self.text }), true),
            Api::Responses => self.response("completed", self.response_items()),
            Api::Gemini => return self.gemini_whole(),
            Api::Messages => {
                let text = Some(&self.text).filter(|text| !text.is_empty());
                let text = text.map(|text| json!({ "type": "text", "text": text }));
                let tool = self.tool_call.as_ref().map(|call| tool_use(call, &call.arguments));
                self.message(text.into_iter().chain(tool).collect(), Some(self.stop_reason()))
            }
            _ => self.embeddings(),
        };
        with(body, self.usage_field(self.usage))
    }

    /// `None` where the API has no streams.
    pub fn events(&self) -> Option<Vec<DemoEvent>> {
        match self.api {
            Api::Chat | Api::Completions => Some(self.completion_events()),
            Api::Responses => Some(self.response_events()),
            Api::Messages => Some(self.message_events()),
            Api::Gemini => Some(self.gemini_events()),
            _ => None,
        }
    }

    pub(super) fn usage_field(&self, usage: Option<ScriptedUsage>) -> Value {
        let Some(ScriptedUsage { input, cached_input, cache_write, output }) = usage else { return Value::Null };
        let prompt = input.saturating_add(cached_input).saturating_add(cache_write);
        let total = prompt.saturating_add(output);
        let details = json!({ "cached_tokens": cached_input, "cache_write_tokens": cache_write });
        let usage = match self.api {
            Api::Chat | Api::Completions => json!({
                "prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total,
                "prompt_tokens_details": details,
            }),
            Api::Responses => json!({
                "input_tokens": prompt, "output_tokens": output, "total_tokens": total,
                "input_tokens_details": details, "output_tokens_details": { "reasoning_tokens": 0 },
            }),
            Api::Gemini => {
                return json!({ "usageMetadata": {
                    "promptTokenCount": prompt, "cachedContentTokenCount": cached_input, "candidatesTokenCount": output,
                    "totalTokenCount": total,
                } });
            }
            Api::Messages => json!({
                "input_tokens": input, "output_tokens": output,
                "cache_read_input_tokens": cached_input, "cache_creation_input_tokens": cache_write,
            }),
            _ => json!({ "prompt_tokens": prompt, "total_tokens": prompt }),
        };
        json!({ "usage": usage })
    }

    fn stop_reason(&self) -> &'static str {
        match (self.api, self.tool_call.is_some()) {
            (Api::Messages, true) => "tool_use",
            (Api::Messages, false) => "end_turn",
            (Api::Chat, true) => "tool_calls",
            _ => "stop",
        }
    }

    fn completion(&self, object: &str, choice: Value, finished: bool) -> Value {
        let choice = with(choice, json!({ "index": 0, "finish_reason": finished.then(|| self.stop_reason()) }));
        let model = self.question.model();
        json!({ "id": "chatcmpl-demo", "object": object, "created": CREATED, "model": model, "choices": [choice] })
    }

    fn completion_events(&self) -> Vec<DemoEvent> {
        let chat = self.api == Api::Chat;
        let chunk = |delta: Value, finished| match delta.get("content").and_then(Value::as_str) {
            _ if chat => self.completion("chat.completion.chunk", json!({ "delta": delta }), finished),
            text => self.completion("text_completion", json!({ "text": text.unwrap_or_default() }), finished),
        };
        let event = |part, delta| DemoEvent::new(part, &chunk(delta, part == EventRole::Finish));
        let mut events =
            Vec::from_iter(chat.then(|| event(EventRole::Opener, json!({ "role": "assistant", "content": "" }))));
        events.extend(words(&self.text).map(|word| event(EventRole::Text, json!({ "content": word }))));
        if let Some(call) = self.tool_call.as_ref().filter(|_| chat) {
            let function = json!({ "name": call.name, "arguments": "" });
            let start = json!({ "index": 0, "id": CALL_ID, "type": "function", "function": function });
            events.push(event(EventRole::Other, json!({ "tool_calls": [start] })));
            events.extend(argument_pieces(call).map(|piece| {
                event(
                    EventRole::ToolArguments,
                    json!({ "tool_calls": [{ "index": 0, "function": { "arguments": piece } }] }),
                )
            }));
        }
        events.push(event(EventRole::Finish, json!({})));
        if self.usage.is_some() && self.question.asks_for_usage() {
            let empty = with(chunk(json!({}), false), json!({ "choices": [] }));
            events.push(
                DemoEvent::new(EventRole::Other, &with(empty, self.usage_field(self.usage))).reporting(self.usage),
            );
        }
        events.push(DemoEvent { part: EventRole::Other, frame: "data: [DONE]\n\n".to_owned(), reports: None });
        events
    }

    fn embeddings(&self) -> Value {
        let packed = BASE64_STANDARD.encode(VECTOR.map(f32::to_le_bytes).concat());
        let vector = if self.question.wants_base64() { json!(packed) } else { json!(VECTOR) };
        let item = |index| json!({ "object": "embedding", "index": index, "embedding": vector });
        let data: Value = (0..self.question.inputs()).map(item).collect();
        json!({ "object": "list", "data": data, "model": self.question.model() })
    }

    fn response(&self, status: &str, output: Vec<Value>) -> Value {
        json!({
            "id": self.id("resp"), "object": "response", "created_at": CREATED, "model": self.question.model(),
            "status": status, "error": null, "output": output,
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        })
    }

    fn response_items(&self) -> Vec<Value> {
        let text = Some(self.text.as_str()).filter(|text| !text.is_empty());
        let call = self.tool_call.as_ref().map(|call| self.call_item(call));
        text.map(|text| self.message_item(text)).into_iter().chain(call).collect()
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}_demo{:016x}", self.serial)
    }

    fn message_item(&self, text: &str) -> Value {
        let content = [output_text(text)];
        json!({ "id": self.id("msg"), "type": "message", "role": "assistant", "status": "completed", "content": content })
    }

    fn call_item(&self, call: &ScriptedToolCall) -> Value {
        json!({
            "id": self.id("fc"), "type": "function_call", "call_id": CALL_ID, "status": "completed",
            "name": call.name, "arguments": call.arguments.to_string(),
        })
    }

    fn response_events(&self) -> Vec<DemoEvent> {
        let mut events = Vec::new();
        let mut push = |part, name: &str, fields: Value| {
            let head = json!({ "type": format!("response.{name}"), "sequence_number": events.len() });
            events.push(
                DemoEvent::new(part, &with(head, fields)).reporting(self.usage.filter(|_| part == EventRole::Finish)),
            );
        };
        let begun = json!({ "response": self.response("in_progress", Vec::new()) });
        push(EventRole::Opener, "created", begun.clone());
        push(EventRole::Opener, "in_progress", begun);
        if !self.text.is_empty() {
            let at = |fields| with(json!({ "item_id": self.id("msg"), "output_index": 0, "content_index": 0 }), fields);
            let empty = with(self.message_item(""), json!({ "status": "in_progress", "content": [] }));
            push(EventRole::Opener, "output_item.added", json!({ "output_index": 0, "item": empty }));
            push(EventRole::Opener, "content_part.added", at(json!({ "part": output_text("") })));
            for word in words(&self.text) {
                push(EventRole::Text, "output_text.delta", at(json!({ "delta": word, "logprobs": [] })));
            }
            push(EventRole::Other, "output_text.done", at(json!({ "text": self.text, "logprobs": [] })));
            push(EventRole::Other, "content_part.done", at(json!({ "part": output_text(&self.text) })));
            push(
                EventRole::Other,
                "output_item.done",
                json!({ "output_index": 0, "item": self.message_item(&self.text) }),
            );
        }
        if let Some(call) = &self.tool_call {
            let index = usize::from(!self.text.is_empty());
            let at = |fields| with(json!({ "item_id": self.id("fc"), "output_index": index }), fields);
            let empty = with(self.call_item(call), json!({ "status": "in_progress", "arguments": "" }));
            push(EventRole::Other, "output_item.added", json!({ "output_index": index, "item": empty }));
            for piece in argument_pieces(call) {
                push(EventRole::ToolArguments, "function_call_arguments.delta", at(json!({ "delta": piece })));
            }
            let done = json!({ "name": call.name, "arguments": call.arguments.to_string() });
            push(EventRole::Other, "function_call_arguments.done", at(done));
            push(EventRole::Other, "output_item.done", json!({ "output_index": index, "item": self.call_item(call) }));
        }
        push(EventRole::Finish, "completed", json!({ "response": self.whole() }));
        events
    }

    fn message(&self, content: Vec<Value>, stop_reason: Option<&str>) -> Value {
        json!({
            "id": "msg_demo", "type": "message", "role": "assistant", "model": self.question.model(),
            "content": content, "stop_reason": stop_reason, "stop_sequence": null,
        })
    }

    fn message_events(&self) -> Vec<DemoEvent> {
        let event = |part, name: &str, fields| DemoEvent::new(part, &with(json!({ "type": name }), fields));
        // This API reports the input when it starts, and the output when it ends.
        let input = self.usage.map(|usage| ScriptedUsage { output: 0, ..usage });
        let output = self.usage.map(|usage| ScriptedUsage { output: usage.output, ..ScriptedUsage::default() });
        let message = with(self.message(Vec::new(), None), self.usage_field(input));
        let mut events =
            vec![event(EventRole::Opener, "message_start", json!({ "message": message })).reporting(input)];
        let mut blocks = Vec::new();
        if !self.text.is_empty() {
            let deltas = words(&self.text).map(|word| json!({ "type": "text_delta", "text": word }));
            blocks.push((
                EventRole::Opener,
                json!({ "type": "text", "text": "" }),
                EventRole::Text,
                Vec::from_iter(deltas),
            ));
        }
        if let Some(call) = &self.tool_call {
            let deltas =
                argument_pieces(call).map(|piece| json!({ "type": "input_json_delta", "partial_json": piece }));
            blocks.push((EventRole::Other, tool_use(call, &json!({})), EventRole::ToolArguments, deltas.into()));
        }
        for (index, (start, block, part, deltas)) in blocks.into_iter().enumerate() {
            events.push(event(start, "content_block_start", json!({ "index": index, "content_block": block })));
            for delta in deltas {
                events.push(event(part, "content_block_delta", json!({ "index": index, "delta": delta })));
            }
            events.push(event(EventRole::Other, "content_block_stop", json!({ "index": index })));
        }
        let delta = json!({ "delta": { "stop_reason": self.stop_reason(), "stop_sequence": null } });
        let usage = output.map(|usage| json!({ "usage": { "output_tokens": usage.output } }));
        events.push(event(EventRole::Finish, "message_delta", with(delta, usage.into())).reporting(output));
        events.push(event(EventRole::Other, "message_stop", Value::Null));
        events
    }
}

fn output_text(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [] })
}

fn tool_use(call: &ScriptedToolCall, input: &Value) -> Value {
    json!({ "type": "tool_use", "id": "toolu_demo", "name": call.name, "input": input })
}
