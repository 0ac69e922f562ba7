use fusebox::api::facts::Operation;
use fusebox::api::path::operation_at;
use fusebox::api::request::Request;
use fusebox::config::Api;
use serde_json::{Value, json};

use super::{body_for, json_of, parse, request, target};
use crate::test;

fn refusal(api: Api, body: impl Into<Vec<u8>>) -> String {
    Request::parse(api, Operation::Generate, body.into()).err().unwrap_or_else(|| panic!("it was accepted"))
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    let cases: [(&[u8], &str); 17] = [
        (b"", "has no body"),
        (b" \r\n", "has no body"),
        (b"[]", "must be a JSON object"),
        (b"model=gpt", "must be a JSON object"),
        (b"\x0c{}", "must be a JSON object"),
        (b"{\"a\":1,}", "not valid JSON: trailing comma at line 1 column 8"),
        (b"{\"a\":[1,{\"b\":tru}]}", "not valid JSON"),
        (b"{\"a\":\"line\nbreak\"}", "not valid JSON: control character"),
        (b"{\"a\":\"cut", "not valid JSON: EOF"),
        (b"{}{}", "not valid JSON: trailing characters"),
        (b"{\"a\":\"\xe9\"}", "not UTF-8 at byte 6"),
        (b"\xff\xfe{\0}\0", "not UTF-8 at byte 0"),
        (b"{\"model\":7}", "\"model\" must be a string"),
        (b"{\"stream\":\"true\"}", "\"stream\" must be true or false"),
        (br#"{"model":"cheap","mod\u0065l":"dear"}"#, "duplicate \"model\""),
        (br#"{"stream":false,"STREAM":true}"#, "duplicate \"stream\""),
        (br#"{"Model":"dear"}"#, "write \"model\" in lower case"),
    ];
    for (body, cause) in cases {
        let message = refusal(Api::Chat, body);
        assert!(message.contains(cause), "{}: {message}", body.escape_ascii());
    }
}

#[test]
fn nesting_is_limited_to_128_levels() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    parse(Api::Chat, &nested(128));
    parse(Api::Chat, &json!({"a": "\"[".repeat(500), "b": vec![json!([]); 500]}).to_string());
    for depth in [129, 500_000] {
        assert!(refusal(Api::Chat, nested(depth)).contains("nested more than 128 levels"));
    }
}

#[test]
fn top_level_fields_are_limited_to_1024() {
    let wide = |count| (0..count).map(|at: u32| (at.to_string(), at)).collect::<Value>().to_string();
    parse(Api::Chat, &wide(1024));
    assert!(refusal(Api::Chat, wide(1025)).contains("more than 1024 top-level fields"));
}

#[test]
fn the_model_and_stream_are_read_from_the_top_level_only() {
    let request = parse(Api::Chat, r#"{"a":{"model":"no","stream":true},"model":"org\/gpt\u002d4","stream":null}"#);
    assert_eq!((request.model(), request.is_stream()), (Some("org/gpt-4"), false));
    assert!(!parse(Api::Embeddings, r#"{"stream":true}"#).is_stream());
}

#[test]
fn only_the_five_paths_are_apis() {
    let paths = ["/v1/chat/completions", "/v1/completions/", "/v1/embeddings", "/v1/responses", "/v1/messages"];
    assert_eq!(
        paths.map(operation_at),
        [Api::Chat, Api::Completions, Api::Embeddings, Api::Responses, Api::Messages]
            .map(|api| Some((api, Operation::Generate)))
    );
    for path in ["/chat/completions", "/v1/responses/resp_1", "/v1/files/../messages", ""] {
        assert_eq!(operation_at(path), None, "{path}");
    }
    assert_eq!(operation_at("/v1/messages/count_tokens"), Some((Api::Messages, Operation::CountTokens)));
}

#[test]
fn the_simple_api_runs_as_a_chat() {
    let sent = |body: Value| {
        let request = parse(Api::Completions, &body.to_string());
        assert!(request.is_simple() && request.api() == Api::Chat);
        (request.model().map(str::to_owned), json_of(&body_for(&request, &target("compatible"), None)))
    };
    let user = json!({"role": "user", "content": "Say \"hi\""});
    let defaults = json!({"model": "m", "messages": [user], "temperature": 0.7, "max_tokens": 1000});
    assert_eq!(sent(json!({"prompt": "Say \"hi\"", "system_prompt": null, "model_preference": ""})), (None, defaults));

    let all = json!({"prompt": "Say \"hi\"", "system_prompt": "Be brief", "model_preference": "fast",
        "temperature": 0, "max_tokens": 5});
    let messages = json!([{"role": "system", "content": "Be brief"}, user]);
    let chat = json!({"model": "m", "messages": messages, "temperature": 0, "max_tokens": 5});
    assert_eq!(sent(all), (Some("fast".into()), chat));
    assert!(!request(Api::Completions, Value::Null).is_simple());
}

#[test]
fn the_simple_api_names_the_field_that_is_wrong() {
    let cases = [
        (json!({}), "\"prompt\""),
        (json!({"prompt": ["a"]}), "\"prompt\""),
        (json!({"prompt": "a", "system_prompt": 1}), "\"system_prompt\""),
        (json!({"prompt": "a", "model_preference": 1}), "\"model_preference\""),
        (json!({"prompt": "a", "temperature": "hot"}), "\"temperature\""),
        (json!({"prompt": "a", "max_tokens": 0}), "\"max_tokens\""),
        (json!({"prompt": "a", "stream": true}), "no streaming"),
    ];
    for (body, cause) in cases {
        assert!(refusal(Api::Completions, body.to_string()).contains(cause), "{body}");
    }
}

#[test]
fn a_response_that_needs_stored_state_is_stateful() {
    let stateful = [
        json!({"previous_response_id": "resp_1"}),
        json!({"conversation": {"id": "conv_1"}}),
        json!({"prompt": {"id": "pmpt_1"}}),
        json!({"input": [{"type": "item_reference", "id": "msg_1"}]}),
        json!({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]}),
        json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
    ];
    let free = [
        // Any other provider can answer without the reasoning.
        json!({"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        json!({"input": [{"type": "reasoning", "encrypted_content": "gAAA"}]}),
        json!({"previous_response_id": null, "store": true}),
        json!({"input": [{"type": "message", "id": "msg_1", "role": "assistant", "content": [{"text": "Hi"}]}]}),
        json!({"input": [{"type": "function_call", "id": "fc_1", "call_id": "call_1", "arguments": "{}"}]}),
        json!({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}),
    ];
    for (bodies, expected) in [(&stateful[..], true), (&free[..], false)] {
        for body in bodies {
            assert_eq!(request(Api::Responses, body.clone()).stored_state().is_some(), expected, "{body}");
        }
    }
}

#[test]
fn a_conversation_keeps_its_key_as_it_grows() {
    let key = |messages: Value| request(Api::Chat, json!({"messages": messages})).conversation_key();
    let (system, user) = (json!({"role": "system", "content": "Be brief"}), json!({"role": "user", "content": "Hi"}));
    let marked = json!({"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]});
    let first = key(json!([system, user]));
    assert_eq!(key(json!([system, marked, {"role": "assistant", "content": "Yes?"}, user])), first);
    assert_ne!(key(json!([system, {"role": "user", "content": "Ho"}])), first);
}
