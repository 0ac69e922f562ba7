//! One answer as each API's providers write it, whole and streamed.

use fusebox::config::Api;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    Text(String),
    Thought(String),
    /// The id, the name and the arguments.
    Call(String, String, Value),
}

pub const SIGNATURE: &str = "c2lnbmVk+/==";

pub fn text(text: &str) -> Said {
    Said::Text(text.into())
}

pub fn thought(text: &str) -> Said {
    Said::Thought(text.into())
}

pub fn call(id: &str, name: &str, arguments: Value) -> Said {
    Said::Call(id.into(), name.into(), arguments)
}

pub fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n")
}

pub fn chunk(delta: Value, finish_reason: Option<&str>) -> String {
    event(
        json!({"id": "c1", "model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}),
    )
}

pub fn call_chunk(index: u64, id: Option<&str>, name: Option<&str>, arguments: &str) -> String {
    let kind = id.map(|_| "function");
    chunk(
        json!({"tool_calls": [{"index": index, "id": id, "type": kind, "function": {"name": name, "arguments": arguments}}]}),
        None,
    )
}

/// 100 tokens in, of which 60 were cached, and 7 out.
fn usage(api: Api) -> Value {
    match api {
        Api::Messages => json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}),
        Api::Responses => {
            json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 7})
        }
        _ => json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens": 7}),
    }
}

fn block(said: &Said) -> Value {
    match said {
        Said::Text(text) => json!({"type": "text", "text": text}),
        Said::Thought(text) => json!({"type": "thinking", "thinking": text, "signature": SIGNATURE}),
        Said::Call(id, name, input) => json!({"type": "tool_use", "id": id, "name": name, "input": input}),
    }
}

fn item((index, said): (usize, &Said)) -> Value {
    match said {
        Said::Text(text) => json!({
            "type": "message", "id": format!("msg_{index}"), "role": "assistant",
            "content": [{"type": "output_text", "text": text}],
        }),
        Said::Thought(text) => json!({
            "type": "reasoning", "id": format!("rs_{index}"), "encrypted_content": SIGNATURE,
            "summary": [{"type": "summary_text", "text": text}],
        }),
        Said::Call(id, name, arguments) => json!({
            "type": "function_call", "id": format!("fc_{index}"), "call_id": id, "name": name,
            "arguments": arguments.to_string(),
        }),
    }
}

/// The stop reason is the plain one even after a call, as some providers give it.
pub fn whole(api: Api, answer: &[Said]) -> Value {
    match api {
        Api::Messages => json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": "served", "stop_reason": "end_turn",
            "content": answer.iter().map(block).collect::<Value>(), "usage": usage(api),
        }),
        Api::Responses => json!({
            "id": "resp_1", "model": "served", "status": "completed", "usage": usage(api),
            "output": answer.iter().enumerate().map(item).collect::<Value>(),
        }),
        _ => {
            let (mut content, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
            for said in answer {
                match said {
                    Said::Text(text) => content += text,
                    Said::Thought(text) => reasoning += text,
                    Said::Call(id, name, arguments) => {
                        calls.push(json!({"id": id, "function": {"name": name, "arguments": arguments.to_string()}}));
                    }
                }
            }
            let message = json!({"content": content, "reasoning_content": reasoning, "tool_calls": calls});
            json!({"id": "c1", "model": "served", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage(api)})
        }
    }
}

/// Text and arguments come five characters at a time.
fn pieces(said: &Said) -> Vec<String> {
    let text = match said {
        Said::Text(text) | Said::Thought(text) => text.clone(),
        Said::Call(.., arguments) => arguments.to_string(),
    };
    text.chars().collect::<Vec<_>>().chunks(5).map(String::from_iter).collect()
}

pub fn stream(api: Api, answer: &[Said]) -> Vec<String> {
    match api {
        Api::Messages => messages_stream(answer).into_iter().map(event).collect(),
        Api::Responses => responses_stream(answer).into_iter().map(event).collect(),
        _ => chat_stream(answer),
    }
}

fn chat_stream(answer: &[Said]) -> Vec<String> {
    let (mut events, mut calls) = (vec![chunk(json!({"role": "assistant", "content": ""}), None)], 0);
    for said in answer {
        if let Said::Call(id, name, _) = said {
            events.push(call_chunk(calls, Some(id), Some(name), ""));
            calls += 1;
        }
        events.extend(pieces(said).iter().map(|piece| match said {
            Said::Text(_) => chunk(json!({"content": piece}), None),
            Said::Thought(_) => chunk(json!({"reasoning_content": piece}), None),
            Said::Call(..) => call_chunk(calls - 1, None, None, piece),
        }));
    }
    let usage = event(json!({"choices": [], "usage": usage(Api::Chat)}));
    events.extend([chunk(json!({}), Some("stop")), usage, "data: [DONE]\n\n".into()]);
    events
}

fn messages_stream(answer: &[Said]) -> Vec<Value> {
    let counted = json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1});
    let message = json!({"id": "msg_1", "model": "served", "content": [], "usage": counted});
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, said) in answer.iter().enumerate() {
        let (empty, kind, member) = match said {
            Said::Text(_) => (json!({"type": "text", "text": ""}), "text_delta", "text"),
            Said::Thought(_) => {
                (json!({"type": "thinking", "thinking": "", "signature": ""}), "thinking_delta", "thinking")
            }
            Said::Call(id, name, _) => (block(&call(id, name, json!({}))), "input_json_delta", "partial_json"),
        };
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events.extend(pieces(said).iter().map(|piece| delta(json!({"type": kind, member: piece}))));
        events
            .extend((member == "thinking").then(|| delta(json!({"type": "signature_delta", "signature": SIGNATURE}))));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn responses_stream(answer: &[Said]) -> Vec<Value> {
    let mut events =
        vec![json!({"type": "response.created", "response": {"id": "resp_1", "model": "served", "output": []}})];
    for (index, said) in answer.iter().enumerate() {
        let (done, mut added) = (item((index, said)), item((index, said)));
        let (kind, member, empty) = match said {
            Said::Text(_) => ("response.output_text.delta", "content", json!([])),
            Said::Thought(_) => ("response.reasoning_summary_text.delta", "summary", json!([])),
            Said::Call(..) => ("response.function_call_arguments.delta", "arguments", json!("")),
        };
        added[member] = empty;
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": added}));
        let delta = |piece| json!({"type": kind, "output_index": index, "item_id": done["id"], "delta": piece});
        events.extend(pieces(said).into_iter().map(delta));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": done}));
    }
    events.push(json!({"type": "response.completed", "response": whole(Api::Responses, answer)}));
    events
}
