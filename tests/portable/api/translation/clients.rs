//! A strict client of each API. It builds the whole reply from a stream, and asserts the order that SDKs rely on.

use fusebox::config::Api;
use serde_json::{Value, json};

use super::providers::{Said, call, text, thought};
use crate::api::{events_in, json_of};

pub fn accumulate(api: Api, stream: &str) -> Value {
    for event in stream.split_terminator("\n\n").filter(|_| api != Api::Chat) {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        assert_eq!(json_of(data.as_bytes())["type"], name);
    }
    let events = events_in(stream.as_bytes());
    match api {
        Api::Messages => messages(&events),
        Api::Responses => responses(&events),
        _ => chat(&events),
    }
}

fn append(text: &mut Value, piece: &Value) {
    *text = [text.as_str().unwrap_or_default(), piece.as_str().unwrap()].concat().into();
}

fn chat(events: &[Value]) -> Value {
    let (done, chunks) = events.split_last().unwrap();
    assert_eq!((done.as_str(), &chunks[0]["choices"][0]["delta"]["role"]), (Some("[DONE]"), &json!("assistant")));
    let (mut message, mut calls, mut finish, mut usage) = (json!({}), Vec::<Value>::new(), Value::Null, Value::Null);
    for chunk in chunks {
        assert!(chunk["id"] == chunks[0]["id"] && chunk["object"] == "chat.completion.chunk" && usage.is_null());
        usage = chunk["usage"].clone();
        let Some(choice) = chunk["choices"].get(0) else { continue };
        assert!(finish.is_null());
        finish = choice["finish_reason"].clone();
        for (name, piece) in choice["delta"].as_object().unwrap().iter().filter(|(name, _)| *name != "tool_calls") {
            append(&mut message[name], piece);
        }
        for piece in list(&choice["delta"]["tool_calls"]) {
            let index = piece["index"].as_u64().unwrap() as usize;
            let labels = [&piece["id"], &piece["type"], &piece["function"]["name"]];
            // An SDK joins what is repeated.
            assert_eq!(labels.map(Value::is_string), [index == calls.len(); 3]);
            match calls.get_mut(index) {
                Some(call) => append(&mut call["function"]["arguments"], &piece["function"]["arguments"]),
                None => calls.push(piece.clone()),
            }
        }
    }
    assert!(message["role"] == "assistant" && finish.is_string());
    message["tool_calls"] = calls.into();
    json!({"model": chunks[0]["model"], "choices": [{"message": message, "finish_reason": finish}], "usage": usage})
}

fn messages(events: &[Value]) -> Value {
    let [start, middle @ .., end, stop] = events else { panic!("too few events") };
    assert_eq!([start, end, stop].map(|event| &event["type"]), ["message_start", "message_delta", "message_stop"]);
    assert!(start["message"]["content"] == json!([]) && start["message"]["usage"]["input_tokens"].is_u64());
    let (mut blocks, mut open, mut input) = (Vec::new(), None::<Value>, Value::Null);
    for event in middle.iter().filter(|event| event["type"] != "ping") {
        assert_eq!(event["index"], blocks.len());
        let delta = &event["delta"];
        match (event["type"].as_str().unwrap(), &mut open) {
            ("content_block_start", None) => open = Some(event["content_block"].clone()),
            ("content_block_delta", Some(block)) => {
                match (delta["type"].as_str().unwrap(), block["type"].as_str().unwrap()) {
                    ("text_delta", "text") => append(&mut block["text"], &delta["text"]),
                    ("thinking_delta", "thinking") if block["signature"] == "" => {
                        append(&mut block["thinking"], &delta["thinking"])
                    }
                    ("signature_delta", "thinking") if block["signature"] == "" => {
                        block["signature"] = delta["signature"].clone()
                    }
                    ("input_json_delta", "tool_use" | "server_tool_use") => append(&mut input, &delta["partial_json"]),
                    _ => panic!("{delta} does not belong in {block}"),
                }
            }
            ("content_block_stop", Some(block)) => {
                if let Some(json) = input.take().as_str() {
                    block["input"] = json_of(json.as_bytes());
                }
                blocks.extend(open.take());
            }
            _ => panic!("{event} is out of order"),
        }
    }
    assert!(open.is_none());
    json!({"model": start["message"]["model"], "content": blocks, "stop_reason": end["delta"]["stop_reason"], "usage": end["usage"]})
}

fn responses(events: &[Value]) -> Value {
    events.iter().enumerate().for_each(|(number, event)| assert_eq!(event["sequence_number"], number));
    let [created, middle @ .., end] = events else { panic!("too few events") };
    assert!(created["type"] == "response.created" && created["response"]["created_at"].as_u64() > Some(0));
    let (mut items, mut open, mut in_part, mut streamed) = (Vec::new(), None::<&Value>, false, json!(""));
    for event in middle.iter().filter(|event| event["type"] != "response.in_progress") {
        assert_eq!(event["output_index"], items.len());
        let (subject, step) = event["type"].as_str().unwrap().rsplit_once('.').unwrap();
        match (subject, step, open) {
            ("response.output_item", "added", None) => open = Some(&event["item"]),
            ("response.output_item", "done", Some(added)) if !in_part => {
                let item = &event["item"];
                let texts = [&item["content"][0]["text"], &item["content"][0]["refusal"], &item["summary"][0]["text"]];
                let whole = texts.into_iter().chain([&item["arguments"], &item["input"]]).find_map(Value::as_str);
                assert_eq!((&item["id"], streamed.as_str()), (&added["id"], whole.or(Some(""))));
                items.push(item.clone());
                (open, streamed) = (None, json!(""));
            }
            (_, _, Some(item)) if event["item_id"] == item["id"] => {
                if subject.ends_with("_part") {
                    assert_eq!(std::mem::replace(&mut in_part, step == "added"), step == "done");
                } else {
                    assert_eq!(in_part, item["call_id"].is_null());
                }
                if step == "delta" {
                    append(&mut streamed, &event["delta"]);
                }
            }
            _ => panic!("{event} is out of order"),
        }
    }
    let response = &end["response"];
    assert_eq!(end["type"], format!("response.{}", response["status"].as_str().unwrap()));
    assert!(open.is_none() && response["id"] == created["response"]["id"] && response["output"] == json!(items));
    response.clone()
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// What a whole reply says.
pub fn said(api: Api, reply: &Value) -> Vec<Said> {
    let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let called = |id: &Value, function: &Value| {
        call(&string(id), &string(&function["name"]), json_of(string(&function["arguments"]).as_bytes()))
    };
    if api == Api::Chat {
        let message = &reply["choices"][0]["message"];
        let texts = [Said::Thought(string(&message["reasoning_content"])), Said::Text(string(&message["content"]))];
        let calls = list(&message["tool_calls"]).map(|call| called(&call["id"], &call["function"]));
        return texts.into_iter().filter(|said| ![text(""), thought("")].contains(said)).chain(calls).collect();
    }
    let read = |part: &Value| match part["type"].as_str().unwrap() {
        "text" => Said::Text(string(&part["text"])),
        "thinking" => Said::Thought(string(&part["thinking"])),
        "tool_use" => call(&string(&part["id"]), &string(&part["name"]), part["input"].clone()),
        "message" => Said::Text(string(&part["content"][0]["text"])),
        "reasoning" => Said::Thought(string(&part["summary"][0]["text"])),
        _ => called(&part["call_id"], part),
    };
    list(&reply["content"]).chain(list(&reply["output"])).map(read).collect()
}

/// The stop reason in the API's own word.
pub fn stop(reply: &Value) -> &str {
    let places = ["/choices/0/finish_reason", "/stop_reason", "/incomplete_details/reason", "/status"];
    places.iter().find_map(|place| reply.pointer(place)?.as_str()).unwrap()
}

/// The history with which a client goes on: a question, the reply as it came, and a result for each call.
pub fn follow_up(api: Api, reply: &Value) -> Value {
    let ids =
        said(api, reply).into_iter().filter_map(|said| if let Said::Call(id, ..) = said { Some(id) } else { None });
    let mut history = vec![json!({"role": "user", "content": "Hello"})];
    match api {
        Api::Messages => {
            let results: Value =
                ids.map(|id| json!({"type": "tool_result", "tool_use_id": id, "content": "done"})).collect();
            history.extend([
                json!({"role": "assistant", "content": reply["content"]}),
                json!({"role": "user", "content": results}),
            ]);
        }
        Api::Responses => {
            history.extend(list(&reply["output"]).cloned());
            history.extend(ids.map(|id| json!({"type": "function_call_output", "call_id": id, "output": "done"})));
        }
        _ => {
            history.push(reply["choices"][0]["message"].clone());
            history.extend(ids.map(|id| json!({"role": "tool", "tool_call_id": id, "content": "done"})));
        }
    }
    history.into()
}
