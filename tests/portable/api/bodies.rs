//! The bodies that the gateway writes itself.

use fusebox::api::bodies::{error_body, fallback_body};
use fusebox::api::completions::simple::{SimpleFacts, simple_body};
use fusebox::api::facts::Operation;
use fusebox::config::Api;
use fusebox::stream::decoder::{Flow, Verdict};
use serde_json::{Value, json};

use super::streams::STREAMING;
use super::{Client, NOW, events_in, json_of, request, stream_request, verdict};
use crate::test;

#[test]
fn errors_have_the_calling_apis_shape() {
    let openai = json!({"message": "\"No\"", "type": "server_error", "param": null, "code": "all_targets_failed"});
    assert_eq!(json_of(&error_body(Api::Responses, 503, "all_targets_failed", "\"No\"")), json!({"error": openai}));
    let anthropic = json!({"type": "not_found_error", "message": "No", "code": "model_not_found"});
    let body = json_of(&error_body(Api::Messages, 404, "model_not_found", "No"));
    assert_eq!(body, json!({"type": "error", "error": anthropic}));
}

#[test]
fn a_fallback_message_is_a_sound_answer_in_every_api_that_has_text() {
    for api in STREAMING {
        let whole = fallback_body(&request(api, Value::Null), "Back\nsoon", 1, NOW).unwrap();
        assert!(matches!(verdict(api, 200, &[], &whole), Verdict::Answer(_)), "{api:?}");
        let stream = fallback_body(&stream_request(api), "Back\nsoon", 1, NOW).unwrap();
        let client = Client::after(&stream_request(api), stream);
        assert_eq!((client.decoder.flow(), client.decoder.dropped_events()), (Flow::Finished, 0), "{api:?}");
        assert!(client.raw().contains(r#""Back\nsoon""#));
    }
    assert_eq!(fallback_body(&request(Api::Embeddings, Value::Null), "Back soon", 1, NOW), None);
}

#[test]
fn a_whole_answer_to_a_streamed_request_becomes_a_stream() {
    let call = json!({"id": "call_1", "function": {"name": "f", "arguments": "{}"}});
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 2});
    let reply =
        json!({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}], "usage": usage});
    let events = events_in(
        &stream_request(Api::Chat).protocol().as_stream(format!("{reply:#}").as_bytes(), Operation::Generate).unwrap(),
    );
    let [output, last, done] = &events[..] else { panic!("{events:?}") };
    assert_eq!(output["choices"][0]["delta"]["tool_calls"][0]["index"], 0);
    assert!(output["object"] == "chat.completion.chunk" && last["usage"] == usage && done == "[DONE]");

    let reply = json!({"content": [{"type": "tool_use", "input": {"x": 1}}], "stop_reason": "tool_use"});
    let events = events_in(
        &stream_request(Api::Messages).protocol().as_stream(reply.to_string().as_bytes(), Operation::Generate).unwrap(),
    );
    assert_eq!(events[1]["content_block"]["input"], json!({}));
    assert_eq!(events[2]["delta"], json!({"type": "input_json_delta", "partial_json": "{\"x\":1}"}));
}

#[test]
fn an_answer_of_countless_parts_is_not_made_a_stream() {
    let reply = json!({"content": vec![json!({"text": "x"}); 4000], "stop_reason": "end_turn"});
    assert_eq!(
        stream_request(Api::Messages).protocol().as_stream(reply.to_string().as_bytes(), Operation::Generate),
        None
    );
}

#[test]
fn the_simple_reply_reports_an_unknown_cost_as_null() {
    let facts = SimpleFacts {
        model: "t",
        latency_ms: 12,
        tokens: 7,
        cost: None,
        circuit: "closed",
        unix_ms: NOW,
        fallback: false,
    };
    let body = simple_body(br#"{"choices":[{"message":{"content":"Say \"hi\""}}]}"#, &facts);
    let expected = json!({
        "success": true, "content": "Say \"hi\"", "model": "t", "latency_ms": 12, "tokens_used": 7,
        "estimated_cost_usd": null, "circuit_state": "closed", "timestamp": "2027-01-15T08:00:00.000Z",
    });
    assert_eq!(json_of(&body), expected);
}
