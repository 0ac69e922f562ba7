//! What a request's settings, tools and media become in each API.

use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use serde_json::{Value, json};

use super::{ask, destination, directions, kind, only, turns};
use crate::api::{merged, parse};
use crate::test;

fn schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": false})
}

/// One request, as each API writes it.
fn everything(api: Api) -> Value {
    let (image, pdf, arguments) =
        ("data:image/png;base64,aW1n", "data:application/pdf;base64,cGRm", r#"{"city":"Oslo"}"#);
    let own = match api {
        Messages => json!({
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                {"role": "user", "content": [
                    {"type": "text", "text": "Look"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1n"}},
                    {"type": "image", "source": {"type": "url", "url": "https://x.example/a.png"}},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"}},
                ]},
                {"role": "assistant", "content": [
                    {"type": "text", "text": "Checking"},
                    {"type": "tool_use", "id": "call_1", "name": "weather", "input": {"city": "Oslo"}},
                ]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "call_1", "content": [{"type": "text", "text": "Rain"}]},
                    {"type": "text", "text": "And?"},
                ]},
            ],
            "tools": [{"name": "weather", "description": "Looks", "input_schema": schema()}],
            "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": true},
            "output_config": {"format": {"type": "json_schema", "schema": schema()}},
            "max_tokens": 50,
        }),
        Responses => json!({
            "input": [
                {"type": "message", "role": "system", "content": "Be brief."},
                {"type": "message", "role": "user", "content": [
                    {"type": "input_text", "text": "Look"},
                    {"type": "input_image", "image_url": image, "detail": "auto"},
                    {"type": "input_image", "image_url": "https://x.example/a.png", "detail": "auto"},
                    {"type": "input_file", "filename": "document.pdf", "file_data": pdf},
                ]},
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Checking"}]},
                {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": arguments},
                {"type": "function_call_output", "call_id": "call_1", "output": "Rain"},
                {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "And?"}]},
            ],
            "tools": [{"type": "function", "name": "weather", "description": "Looks", "parameters": schema(), "strict": false}],
            "tool_choice": {"type": "function", "name": "weather"}, "parallel_tool_calls": false,
            "text": {"format": {"type": "json_schema", "name": "output", "schema": schema(), "strict": true}},
            "max_output_tokens": 50, "store": false,
        }),
        _ => json!({
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [
                    {"type": "text", "text": "Look"},
                    {"type": "image_url", "image_url": {"url": image}},
                    {"type": "image_url", "image_url": {"url": "https://x.example/a.png"}},
                    {"type": "file", "file": {"filename": "document.pdf", "file_data": pdf}},
                ]},
                {"role": "assistant", "content": "Checking", "tool_calls": [
                    {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": arguments}},
                ]},
                {"role": "tool", "tool_call_id": "call_1", "content": "Rain"},
                {"role": "user", "content": "And?"},
            ],
            "tools": [{"type": "function", "function": {"name": "weather", "description": "Looks", "parameters": schema()}}],
            "tool_choice": {"type": "function", "function": {"name": "weather"}}, "parallel_tool_calls": false,
            "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema(), "strict": true}},
            "max_tokens": 50,
        }),
    };
    merged(own, json!({"model": "m", "temperature": 0.5}))
}

#[test]
fn one_request_reads_the_same_in_every_api() {
    for (client, provider) in directions() {
        let request = parse(client, &format!("{:#}", everything(client)));
        let compact = parse(client, &everything(client).to_string());
        assert_eq!(only(provider).body(&compact), everything(provider), "{client:?} to {provider:?}");
        assert_eq!(only(provider).body(&request)["tools"], everything(provider)["tools"]);
        assert_eq!(only(provider).dropped(&request), "");
    }
}

#[test]
fn claude_codes_system_messages_and_deferred_tools_work() {
    let tool = |name, deferred| json!({"name": name, "input_schema": schema(), "defer_loading": deferred});
    let marked = |text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let history = json!([
        {"role": "user", "content": [marked("Hello")]},
        {"role": "system", "content": [marked("Reminder")], "output_config": {"effort": "low"}},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "Search", "input": {}}]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "tool_reference", "tool_name": "Found"}]},
        ]},
    ]);
    let request = turns(
        Messages,
        history,
        json!({
            "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"}, marked("One"), marked("Two")],
            "tools": [tool("Search", false), tool("Found", true), tool("Hidden", true), {"type": "web_search_20250305", "name": "web_search"}],
            "metadata": {"user_id": "someone@example.com"}, "output_config": {"effort": "max"}, "max_tokens": 128_000,
            "context_management": {"edits": [{"type": "clear_thinking_20251015"}]}, "stream": true,
        }),
    );
    let chat = only(Chat).body(&request);
    let contents = [0, 1, 3].map(|at| &chat["messages"][at]["content"]);
    assert_eq!(contents, ["One\n\nTwo", "Hello\n\nReminder", "The tool Found is now available."]);
    assert_eq!(
        [0, 1, 2].map(|at| chat["tools"][at]["function"]["name"].as_str()),
        [Some("Search"), Some("Found"), None]
    );
    assert_eq!((&chat["reasoning_effort"], &chat["stream_options"]), (&json!("low"), &json!({"include_usage": true})));
    assert!(!chat.to_string().contains("cache_control"));
    assert_eq!(only(Chat).dropped(&request), "context_management, web_search");

    let openai = kind("openai", "gpt-5.1").body(&request);
    assert_eq!(openai["input"][2], json!({"type": "message", "role": "system", "content": "Reminder"}));
    assert_eq!(openai["include"], json!(["reasoning.encrypted_content"]));
    assert!(openai["user"].as_str().unwrap().len() == 16 && openai["prompt_cache_key"] == openai["user"]);
}

#[test]
fn codexs_tool_forms_become_functions() {
    let exec = json!({"type": "custom", "name": "exec", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}});
    let history = json!([
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [
            {"type": "namespace", "name": "functions", "tools": [exec]},
            {"type": "namespace", "name": "clock", "description": "Time.", "tools": [{"type": "function", "name": "sleep"}]},
        ]},
        {"type": "message", "id": "msg_1", "role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
        {"role": "user", "content": "Hello"},
        {"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": "ls \"a\""},
        {"type": "function_call", "call_id": "call_2", "namespace": "clock", "name": "sleep", "arguments": ""},
        {"type": "custom_tool_call_output", "call_id": "call_1", "output": "a"},
        {"type": "function_call_output", "call_id": "call_2", "output": ""},
    ]);
    let more = json!({"tools": [{"type": "web_search"}], "client_metadata": {"a": 1}, "store": false, "text": {"verbosity": "low"}});
    let (request, claude) = (turns(Responses, history, more), kind("anthropic", "claude-opus-5"));
    let body = claude.body(&request);
    assert_eq!(body["tools"][0]["input_schema"]["required"], json!(["input"]));
    assert!(body["tools"][0]["description"].as_str().unwrap().ends_with("lark grammar:\nstart: /.+/"));
    let no_arguments = json!({"type": "object", "properties": {}});
    assert_eq!(body["tools"][1], json!({"name": "clock__sleep", "description": "Time.", "input_schema": no_arguments}));
    assert_eq!(
        body["messages"][1]["content"],
        json!([
            {"type": "tool_use", "id": "call_1", "name": "exec", "input": {"input": "ls \"a\""}},
            {"type": "tool_use", "id": "call_2", "name": "clock__sleep", "input": {}},
        ])
    );
    assert_eq!(body["messages"][2]["content"][1], json!({"type": "tool_result", "tool_use_id": "call_2"}));
    assert_eq!((&body["max_tokens"], &body["cache_control"]), (&json!(128_000), &json!({"type": "ephemeral"})));
    assert_eq!(claude.dropped(&request), "web_search, verbosity");
}

#[test]
fn a_union_at_a_schemas_root_becomes_a_plain_object() {
    let union = json!({"anyOf": [{"properties": {"a": {"type": "string"}}, "required": ["a"]}, {"properties": {"a": {}, "b": {}}}]});
    let request = ask(Responses, json!({"tools": [{"type": "function", "name": "f", "parameters": union}]}));
    let expected = json!({"type": "object", "properties": {"a": {"type": "string"}, "b": {}}});
    assert_eq!(only(Messages).body(&request)["tools"][0]["input_schema"], expected);
}

#[test]
fn an_output_schema_is_fitted_to_what_the_provider_enforces() {
    let loose = json!({"type": "object", "properties": {"minimum": {"minimum": 1, "type": "integer"}}});
    let request = ask(Responses, json!({"text": {"format": {"type": "json_schema", "name": "n", "schema": loose}}}));
    let closed =
        json!({"type": "object", "properties": {"minimum": {"type": "integer"}}, "additionalProperties": false});
    assert_eq!(only(Messages).body(&request)["output_config"]["format"]["schema"], closed);
    assert_eq!(only(Messages).dropped(&request), "schema.minimum");

    let request = ask(Messages, json!({"output_config": {"format": {"type": "json_schema", "schema": closed}}}));
    assert_eq!(only(Responses).body(&request)["text"]["format"]["strict"], false);
    assert_eq!(only(Responses).dropped(&request), "strict");

    let request = ask(Chat, json!({"response_format": {"type": "json_object"}}));
    assert!(only(Messages).body(&request)["system"][0]["text"].as_str().unwrap().contains("JSON"));
    assert_eq!(only(Messages).dropped(&request), "json_object");
}

#[test]
fn effort_and_sampling_suit_the_model() {
    let request =
        ask(Responses, json!({"reasoning": {"effort": "medium"}, "temperature": 0.2, "max_output_tokens": 9000}));
    let settings = |to: &super::Destination, request| {
        let body = to.body(request);
        json!([body["thinking"], body["output_config"], body["reasoning"], body["temperature"], to.dropped(request)])
    };
    let claude = |model| settings(&kind("anthropic", model), &request);
    assert_eq!(
        claude("claude-opus-5-6"),
        json!([{"type": "adaptive"}, {"effort": "medium"}, null, null, "temperature"])
    );
    let budget = json!({"type": "enabled", "budget_tokens": 4500});
    assert_eq!(claude("claude-sonnet-4-5-20250929"), json!([budget, null, null, null, "temperature"]));
    let bedrock = json!({"kind": "bedrock", "region": "eu-west-1", "base_url": "", "api_key_env": "KEY"});
    let old = destination(bedrock, json!({"model": "anthropic.claude-3-5-haiku-20241022-v1:0"}));
    assert_eq!(settings(&old, &request), json!([null, null, null, 0.2, "reasoning"]));

    let request = ask(
        Messages,
        json!({"thinking": {"type": "enabled", "budget_tokens": 31_999, "display": "omitted"}, "temperature": 0}),
    );
    assert_eq!(
        settings(&kind("openai", "gpt-5.1"), &request),
        json!([null, null, {"effort": "high"}, null, "temperature"])
    );
    assert_eq!(settings(&kind("openai", "gpt-4.1"), &request), json!([null, null, null, 0, "reasoning"]));

    let body = only(Messages).body(&ask(Chat, json!({"temperature": 1.7, "top_p": 0.9, "stop": "END"})));
    assert_eq!(json!([body["temperature"], body["top_p"], body["stop_sequences"]]), json!([1, null, ["END"]]));
}

#[test]
fn a_limit_is_lowered_to_the_targets_and_never_raised() {
    let name = |api| if api == Responses { "max_output_tokens" } else { "max_tokens" };
    for client in super::APIS {
        for provider in super::APIS {
            let small = destination(json!({"apis": [provider]}), json!({"output_limit": 8192}));
            for (asked, sent) in [(32_000, 8192), (50, 50)] {
                let request = ask(client, json!({name(client): asked}));
                assert_eq!(small.body(&request)[name(provider)], sent);
                assert_eq!(request.assumed_output_tokens(&small.target), sent);
            }
        }
    }
    assert_eq!(only(Responses).body(&ask(Messages, json!({"max_tokens": 1})))["max_output_tokens"], 16);
    assert_eq!(only(Messages).body(&ask(Chat, Value::Null))["max_tokens"], 128_000);
}

#[test]
fn a_thinking_budget_stays_below_a_lowered_limit() {
    let request =
        ask(Messages, json!({"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}}));
    let thinking = |limit: u64| {
        destination(json!({"kind": "anthropic"}), json!({"output_limit": limit})).body(&request)["thinking"].take()
    };
    assert_eq!(thinking(8192), json!({"type": "enabled", "budget_tokens": 8191}));
    assert_eq!(thinking(1000), Value::Null);
}

#[test]
fn params_apply_to_the_translated_body() {
    let params = json!({"params": {"drop": ["temperature"], "set": {"max_tokens": 99}}});
    let body = destination(json!({"kind": "openai"}), params)
        .body(&ask(Messages, json!({"temperature": 0, "max_tokens": 500})));
    assert_eq!(json!([body["temperature"], body["max_tokens"], body["max_output_tokens"]]), json!([null, null, 99]));
}

#[test]
fn strings_and_numbers_keep_their_written_form() {
    let call = r#"{"type":"tool_use","id":"a","name":"f","input":{"n":12345678901234567890123}}"#;
    let body = format!(
        r#"{{"messages":[{{"role":"user","content":"\ud83d \u00e9"}},{{"role":"assistant","content":[{call}]}}]}}"#
    );
    let sent = String::from_utf8(only(Chat).bytes(&parse(Messages, &body))).unwrap();
    assert!(sent.contains(r#""\ud83d \u00e9""#) && sent.contains("12345678901234567890123"));
}

#[test]
fn a_request_of_25_megabytes_is_translated() {
    let data = "QUJD".repeat(25 << 18);
    let image = format!(r#"{{"type":"image","source":{{"type":"base64","media_type":"image/png","data":"{data}"}}}}"#);
    let sent =
        only(Responses).bytes(&parse(Messages, &format!(r#"{{"messages":[{{"role":"user","content":[{image}]}}]}}"#)));
    assert!((data.len()..data.len() + 200).contains(&sent.len()));
}
