//! Which API a target is spoken to in, when it is skipped, and which path and headers it gets.

use fusebox::api::facts::Operation;
use fusebox::api::headers::forwardable;
use fusebox::api::path::operation_at;
use fusebox::api::request::Request;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::config::{Api, Fault};
use fusebox::fit::{Fit, can_serve};
use fusebox::provider::usage::Usage;
use fusebox::stream::decoder::Verdict;
use fusebox::syntax::http::header;
use fusebox::translate::skip::SkipCause::{Invalid, UnservedApi, Unsupported};
use serde_json::{Value, json};

use super::{ask, destination, kind, only, route, serving, turns};
use crate::api::{NOW, headers, json_of, request};
use crate::test;

#[test]
fn a_provider_is_spoken_to_in_the_clients_api_or_else_in_its_best() {
    let spoken = |name, client| kind(name, "m").plan(&ask(client, Value::Null)).api();
    assert_eq!(
        ["openai", "azure", "groq", "gemini"].map(|name| spoken(name, Messages)),
        [Responses, Responses, Chat, fusebox::config::Api::Gemini]
    );
    assert_eq!([Chat, Responses, Messages].map(|client| spoken("anthropic", client)), [Messages; 3]);
    let old_azure = destination(json!({"kind": "azure", "api_version": "2024-10-21"}), Value::Null);
    assert_eq!(old_azure.plan(&ask(Messages, Value::Null)).api(), Chat);
}

#[test]
fn a_route_can_forbid_translation_and_embeddings_have_none() {
    let fits = |mode: &str, request: &Request| {
        let targets = route([Chat, Messages].map(serving), json!({"translate": mode}));
        assert_eq!(can_serve(&targets[0].route, &targets[0].target, Messages), mode != "never");
        targets.map(|to| request.fit(&to.route, &to.target).map_err(|skip| skip.cause))
    };
    assert_eq!(fits("fallback", &ask(Messages, Value::Null)), [Ok(Fit::Translated), Ok(Fit::Native)]);
    assert_eq!(fits("never", &ask(Messages, Value::Null)), [Err(UnservedApi), Ok(Fit::Native)]);
    assert_eq!(fits("always", &request(Api::Embeddings, Value::Null)), [Err(UnservedApi); 2]);
}

#[test]
fn what_changes_the_answer_skips_the_target_and_is_named() {
    let part = |part| json!([{"role": "user", "content": [{"type": "text", "text": "Hi"}, part]}]);
    let cases = [
        (Chat, json!({"n": 2}), "n"),
        (Chat, json!({"logprobs": true}), "logprobs"),
        (Chat, json!({"modalities": ["text", "audio"]}), "modalities"),
        (Chat, json!({"messages": part(json!({"type": "input_audio"}))}), "messages[0].content[1].type"),
        (
            Chat,
            json!({"messages": part(json!({"type": "file", "file": {"file_id": "f"}}))}),
            "messages[0].content[1].file.file_id",
        ),
        (Responses, json!({"background": true}), "background"),
        (Responses, json!({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}), "tool_choice"),
        (Responses, json!({"tools": [{"type": "web_search"}], "tool_choice": "required"}), "tool_choice"),
        (Responses, json!({"input": [{"type": "computer_call"}]}), "input[0].type"),
        (
            Messages,
            json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "{"}]}),
            "messages",
        ),
    ];
    for (client, more, field) in cases {
        let skip = only(if client == Messages { Responses } else { Messages }).skip(&ask(client, more));
        assert_eq!((skip.cause, skip.field.as_str()), (Unsupported, field));
    }
    assert_eq!(only(Messages).dropped(&ask(Chat, json!({"n": 1, "logprobs": false, "frequency_penalty": 0}))), "");
}

#[test]
fn a_prefill_goes_to_a_target_that_continues_one() {
    let request =
        turns(Messages, json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "{"}]), Value::Null);
    let body = destination(json!({"kind": "mistral"}), json!({"resume": "prefill"})).body(&request);
    assert_eq!(body["messages"][1], json!({"role": "assistant", "content": "{", "prefix": true}));
}

#[test]
fn a_malformed_request_is_refused_with_its_field() {
    let cases = [
        (Chat, json!({"messages": "Hi"}), r#""messages" must be a list"#),
        (Chat, json!({"messages": []}), r#""messages" must hold a message that is not blank"#),
        (Chat, json!({"messages": [7]}), r#""messages[0]" must be an object"#),
        (
            Chat,
            json!({"messages": [{"role": "tool", "content": "A"}]}),
            r#""messages[0].tool_call_id" must be a string"#,
        ),
        (Chat, json!({"temperature": "hot"}), r#""temperature" must be a number, 0 or more"#),
        (Chat, json!({"tool_choice": "required"}), r#""tool_choice" forces a tool that the request does not offer"#),
        (
            Responses,
            json!({"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"}]}]}),
            r#""tools[0].tools[0].name" must be a string"#,
        ),
        (
            Messages,
            json!({"messages": [{"role": "user", "content": [{"type": "text"}]}]}),
            r#""messages[0].content[0].text" must be a string"#,
        ),
    ];
    for (client, more, message) in cases {
        let skip = only(if client == Messages { Chat } else { Messages }).skip(&ask(client, more));
        assert_eq!((skip.cause, skip.to_string().as_str()), (Invalid, message));
    }
    let tools: Value = (0..4097).map(|number| json!({"name": format!("t{number}")})).collect();
    assert_eq!(only(Chat).skip(&ask(Messages, json!({"tools": tools}))).field, "tools[4096]");
}

#[test]
fn hints_are_dropped_and_named_in_a_safe_header() {
    let request =
        ask(Chat, json!({"a\r\nb: c": 1, "metadata": {"k": "v"}, "presence_penalty": 1, "seed": 7, "store": true}));
    assert_eq!(only(Messages).dropped(&request), "a__b__c, presence_penalty, seed, store");
    assert_eq!(kind("gemini", "m").dropped(&request), "store, metadata, seed");
    let many: Value = (0..500).map(|number| (format!("{number}{}", "x".repeat(200)), json!(1))).collect();
    assert!(only(Messages).dropped(&ask(Chat, many)).len() < 2200);
}

#[test]
fn an_agents_headers_and_query_reach_only_its_own_api() {
    let agents = [
        (Messages, ["anthropic-beta", "x-claude-code-session-id", "x-app"]),
        (Responses, ["x-codex-beta-features", "x-openai-internal-codex-responses-lite", "session-id"]),
    ];
    for (client, names) in agents {
        let sent = headers(&[&names.map(|name| (name, "1"))[..], &[("traceparent", "1"), ("x-apple", "1")]].concat());
        let (request, forwarded) = (ask(client, Value::Null), forwardable(client, &sent, &[]));
        for provider in super::APIS {
            let to = only(provider);
            let (plan, is_own) = (to.plan(&request), provider == client);
            let upstream = plan.headers(&request, &forwarded, &to.target.provider, None);
            assert_eq!(names.map(|name| header(&upstream, name).is_some()), [is_own; 3]);
            assert!(header(&upstream, "traceparent").is_some() && header(&upstream, "x-apple").is_none());
            assert_eq!(header(&upstream, "anthropic-version").is_some(), provider == Messages);
            let path = plan.path(&request, &to.target, Some("beta=true"), None);
            assert_eq!(path.ends_with("?beta=true"), is_own);
            assert_eq!(operation_at(path.split('?').next().unwrap()), Some((provider, Operation::Generate)));
        }
        assert_eq!(forwardable(Chat, &sent, &[]).len(), if client == Messages { 2 } else { 1 });
    }
}

fn operation(path: &str, body: &Value) -> Request {
    let (api, operation) = operation_at(path).unwrap();
    Request::parse(api, operation, body.to_string().into()).unwrap()
}

#[test]
fn a_count_is_served_by_a_target_that_has_it_or_estimated() {
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "word ".repeat(400)}]});
    let request = operation("/v1/messages/count_tokens", &body);
    let to = destination(json!({"kind": "anthropic"}), json!({"params": {"set": {"max_tokens": 9}}}));
    let plan = to.plan(&request);
    assert_eq!(
        (plan.path(&request, &to.target, None, None).as_str(), to.body(&request)),
        ("/v1/messages/count_tokens", body)
    );
    let verdict = |status, reply: &str| {
        plan.decoder(&request, NOW).read_whole(
            &request,
            &to.target.provider,
            status,
            &Vec::new(),
            reply.as_bytes(),
            NOW,
        )
    };
    assert_eq!(verdict(200, r#"{"input_tokens":410}"#), Verdict::Answer(Usage::default()));
    for (status, reply) in [(404, "Not Found"), (200, "{}")] {
        assert!(matches!(verdict(status, reply), Verdict::Failed(failure) if failure.fault == Fault::UnservedApi));
    }
    assert_eq!((only(Chat).skip(&request).cause, request.assumed_output_tokens(&to.target)), (UnservedApi, 0));
    assert_eq!(json_of(&request.estimated_count_body())["input_tokens"], 504);
    assert_eq!(operation_at("/v1/messages/batches"), None);
}

#[test]
fn a_compacted_history_stays_with_the_provider_that_compacted_it() {
    let [home, other, chat] = route([Responses, Responses, Chat].map(serving), Value::Null);
    let request = operation("/v1/responses/compact", &json!({"model": "m", "input": "Long"}));
    assert_eq!(other.plan(&request).path(&request, &other.target, None, None), "/v1/responses/compact");
    assert_eq!(chat.skip(&request).cause, UnservedApi);
    let output = json!([{"type": "compaction", "id": "cmp_1", "encrypted_content": "b3BhcXVl"}]);
    let reply = other
        .whole(&request, &json!({"id": "resp_1", "output": output, "usage": {"input_tokens": 9, "output_tokens": 3}}));
    let next = turns(Responses, reply["output"].clone(), Value::Null);
    assert_eq!((home.skip(&next).cause.label(), &other.body(&next)["input"]), ("stored_state", &output));
}
