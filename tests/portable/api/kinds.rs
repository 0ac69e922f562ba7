//! What each kind of provider is sent.

use fusebox::api::headers::{client_key, forwardable, is_private_response_header, redact, upstream_headers};
use fusebox::config::{Api, Target};
use fusebox::syntax::http::is_compressed;
use serde_json::{Value, json};

use super::{body_for, headers, json_of, path_for, request, target, target_with};
use crate::test;

#[rustfmt::skip]
const KINDS: [&str; 12] = [
    "compatible", "openai", "azure", "anthropic", "gemini", "deepseek", "openrouter", "groq", "mistral", "vllm",
    "ollama", "llamacpp",
];

/// The fields of a chat request that `target` gets, other than the model and the default messages.
fn sent(target: &Target, fields: Value) -> Value {
    let mut body = json_of(&body_for(&request(Api::Chat, fields.clone()), target, None));
    assert_eq!(body.as_object_mut().unwrap().remove("model"), Some(json!("m")));
    if fields["messages"].is_null() {
        body.as_object_mut().unwrap().remove("messages");
    }
    body
}

fn kinds_where(test: impl Fn(&Target) -> bool) -> String {
    KINDS.into_iter().filter(|kind| test(&target(kind))).collect::<Vec<_>>().join(" ")
}

fn with_params(kind: &str, params: Value, fields: Value) -> Value {
    sent(&target_with(json!({"kind": kind}), json!({"params": params})), fields)
}

#[test]
fn the_key_goes_in_each_kinds_own_header() {
    for kind in KINDS {
        for api in [Api::Chat, Api::Messages] {
            let mut expected = vec![("content-type", "application/json"), ("accept-encoding", "identity")];
            expected.extend((api == Api::Messages).then_some(("anthropic-version", "2023-06-01")));
            expected.push(match (kind, api) {
                ("azure", _) => ("api-key", "secret"),
                ("anthropic", Api::Messages) => ("x-api-key", "secret"),
                _ => ("authorization", "Bearer secret"),
            });
            assert_eq!(upstream_headers(&Vec::new(), api, &target(kind).provider, Some("secret")), headers(&expected));
        }
    }
}

#[test]
fn only_listed_client_headers_are_passed_on_and_never_a_credential() {
    let passed = [("traceparent", "00-1"), ("x-b3-traceid", "1"), ("anthropic-version", "2026-10-21"), ("x-team", "a")];
    let held = ["authorization", "x-api-key", "api-key", "cookie", "openai-organization", "x-envoy-max-retries"];
    let client = headers(&[&passed[..], &held.map(|name| (name, "x")), &[("accept-encoding", "gzip, br")]].concat());
    let forwarded = forwardable(Api::Chat, &client, &["x-team".into(), "cookie".into()]);
    assert_eq!(forwarded, headers(&passed));

    let target = target_with(json!({"headers": {"X-Team": "operator"}}), Value::Null);
    let own = [("content-type", "application/json"), ("accept-encoding", "identity"), ("x-team", "operator")];
    let expected = headers(&[&passed[..3], &own].concat());
    assert_eq!(upstream_headers(&forwarded, Api::Messages, &target.provider, None), expected);
}

#[test]
fn a_clients_key_is_found_in_any_sdks_header() {
    for header in [("authorization", "Bearer k"), ("authorization", "bearer  k "), ("x-api-key", "k"), ("api-key", "k")]
    {
        assert_eq!(client_key(&headers(&[header])), [b"k"]);
    }
    for value in ["Basic k", "Bearer", "Bearerk", ""] {
        assert!(client_key(&headers(&[("authorization", value)])).is_empty(), "{value}");
    }
}

#[test]
fn a_providers_secrets_stay_out_of_replies() {
    assert!(["set-cookie", "openai-organization", "x-fusebox-target"].into_iter().all(is_private_response_header));
    assert!(is_private_response_header("anthropic-workspace-id"));
    assert!(!["x-request-id", "retry-after", "content-encoding"].into_iter().any(is_private_response_header));
    assert_eq!(redact(br"sk/12 and sk\/12.", "sk/12").unwrap(), b"[redacted] and [redacted].");
    assert_eq!(redact(b"nothing", "sk/12"), None);
    let compressed = |coding| is_compressed(&headers(&[("content-encoding", coding)]));
    assert_eq!(["gzip", "identity, br", "Identity", ""].map(compressed), [true, true, false, false]);
}

#[test]
fn the_apis_path_follows_the_base_url() {
    let cases = [
        ("https://api.deepseek.com", Api::Chat, "/chat/completions"),
        ("https://api.groq.com/openai/v1/", Api::Responses, "/openai/v1/responses"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", Api::Embeddings, "/v1beta/openai/embeddings"),
        ("https://api.anthropic.com/v1", Api::Messages, "/v1/messages"),
        ("http://localhost:8000/v1", Api::Completions, "/v1/completions"),
    ];
    for (url, api, path) in cases {
        let target = target_with(json!({"base_url": url}), Value::Null);
        assert_eq!(path_for(&request(api, Value::Null), &target, None, None), path);
    }
    let query = Some("beta=true&key=client&api%5Fkey=client&&x=1");
    let path = path_for(&request(Api::Messages, Value::Null), &target("anthropic"), query, None);
    assert_eq!(path, "/v1/messages?beta=true&x=1");
}

#[test]
fn azures_path_picks_the_deployment_however_its_url_was_copied() {
    for copied in ["", "/", "/openai", "/openai/v1/", "/openai/deployments/other"] {
        let path = |api, version: Option<&str>| {
            let url = format!("https://r.openai.azure.com{copied}");
            let provider = json!({"kind": "azure", "base_url": url, "api_version": version});
            let target = target_with(provider, json!({"model": "gpt 4.1/eu"}));
            path_for(&request(api, Value::Null), &target, Some("api-version=the-clients"), None)
        };
        let chat = "/openai/deployments/gpt%204.1%2Feu/chat/completions?api-version=2024-10-21";
        assert_eq!(path(Api::Chat, Some("2024-10-21")), chat);
        assert_eq!(
            path(Api::Responses, Some("2025-04-01-preview")),
            "/openai/responses?api-version=2025-04-01-preview"
        );
        assert_eq!(path(Api::Embeddings, None), "/openai/v1/embeddings");
        assert_eq!(path(Api::Chat, Some("preview")), "/openai/v1/chat/completions?api-version=preview");
        assert_eq!(path(Api::Responses, Some("v1")), "/openai/v1/responses?api-version=v1");
    }
}

#[test]
fn the_output_limit_gets_the_name_that_the_provider_obeys() {
    let (old, new) = (json!({"max_tokens": 5}), json!({"max_completion_tokens": 5}));
    assert_eq!(kinds_where(|target| sent(target, old.clone()) == new), "openai azure");
    assert_eq!(kinds_where(|target| sent(target, new.clone()) == old), "deepseek mistral ollama llamacpp");
    let both = json!({"max_tokens": 9, "max_completion_tokens": 5});
    assert_eq!(kinds_where(|target| sent(target, both.clone()) == new), "openai azure gemini");
    assert_eq!(sent(&target("openai"), json!({"max_tokens": 5, "max_completion_tokens": null})), new);
    for api in [Api::Completions, Api::Messages] {
        assert_eq!(json_of(&body_for(&request(api, old.clone()), &target("openai"), None))["max_tokens"], 5);
    }
}

#[test]
fn the_developer_role_becomes_system_where_it_is_unknown() {
    let chat =
        |role| json!({"messages": [{"role": role, "content": "developer"}, {"role": "user", "name": "developer"}]});
    let changed = kinds_where(|target| sent(target, chat("developer")) == chat("system"));
    assert_eq!(changed, "deepseek mistral vllm ollama llamacpp");
}

#[test]
fn streams_ask_for_usage_where_that_is_allowed() {
    let asked = json!({"stream": true, "stream_options": {"include_usage": true}});
    assert_eq!(kinds_where(|target| sent(target, json!({"stream": true})) != asked), "mistral");
    assert_eq!(sent(&target("mistral"), asked), json!({"stream": true}));
    let own = json!({"stream": true, "stream_options": {"include_usage": false, "include_obfuscation": false}});
    let options = json!({"include_usage": true, "include_obfuscation": false});
    assert_eq!(sent(&target("openai"), own)["stream_options"], options);
    let without_stream = kinds_where(|target| sent(target, json!({"stream_options": options})) == json!({}));
    assert_eq!(without_stream, "openai azure deepseek mistral vllm");
    for api in [Api::Responses, Api::Messages] {
        let body = body_for(&request(api, json!({"stream": true})), &target("openai"), None);
        assert_eq!(json_of(&body).get("stream_options"), None);
    }
}

#[test]
fn an_old_azure_version_gets_the_old_api() {
    let target = target_with(json!({"kind": "azure", "api_version": "2024-06-01"}), Value::Null);
    let fields = json!({"stream": true, "max_completion_tokens": 5, "messages": [{"role": "developer"}]});
    assert_eq!(sent(&target, fields), json!({"stream": true, "max_tokens": 5, "messages": [{"role": "system"}]}));
}

#[test]
fn fields_that_a_provider_rejects_are_left_out() {
    let fields = json!({"seed": 1, "store": false, "user": "u", "frequency_penalty": 0, "top_p": 1});
    assert_eq!(kinds_where(|target| sent(target, fields.clone()) != fields), "gemini mistral");
    assert_eq!(sent(&target("gemini"), fields.clone()), json!({"user": "u", "top_p": 1}));
    assert_eq!(sent(&target("mistral"), fields), json!({"random_seed": 1, "frequency_penalty": 0, "top_p": 1}));
    let taken = json!({"logprobs": true, "top_logprobs": 2, "prompt_cache_key": "k"});
    assert_eq!(sent(&target("mistral"), taken.clone()), taken);
    assert_eq!(sent(&target("mistral"), json!({"verbosity": "low", "prompt_cache_retention": "24h"})), json!({}));
}

#[test]
fn ollama_serves_messages() {
    assert!(target("ollama").provider.apis.contains(&Api::Messages));
}

#[test]
fn another_providers_tool_call_ids_are_replaced_in_pairs() {
    let ids_at = |target: &Target, id: &str| {
        let calls = json!({"role": "assistant", "tool_calls": [{"id": id}, {"id": format!("{id}2")}]});
        let body = sent(target, json!({"messages": [calls, {"role": "tool", "tool_call_id": id}]}));
        let [first, second] = [0, 1].map(|at| body["messages"][0]["tool_calls"][at]["id"].as_str().unwrap().to_owned());
        assert!(first != second && body["messages"][1]["tool_call_id"] == first);
        first
    };
    let changes = |id: &str| kinds_where(|target| ids_at(target, id) != id);
    assert_eq!(changes("a1B2c3D4e"), "");
    assert_eq!(changes("call_abc"), "mistral");
    assert_eq!(changes("functions.weather:0"), "anthropic mistral");
    assert_eq!(changes(&"x".repeat(41)), "openai azure mistral");
    let id = ids_at(&target("mistral"), "call_abc");
    assert!(id.len() == 9 && id.chars().all(|letter| letter.is_ascii_alphanumeric()));
}

#[test]
fn params_drop_then_rename_then_set() {
    let params = json!({"drop": ["a", "absent"], "rename": {"b": "a", "c": "d"}, "set": {"e": {"x": [1]}, "f": null}});
    let body = with_params("compatible", params, json!({"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}));
    assert_eq!(body, json!({"a": 2, "d": 3, "e": {"x": [1]}, "f": null}));
}

#[test]
fn params_override_the_kind() {
    let limit = json!({"max_tokens": 7});
    assert_eq!(with_params("openai", json!({"set": limit}), json!({"max_completion_tokens": 900})), limit);
    assert_eq!(with_params("gemini", json!({"set": {"seed": 1}}), Value::Null), json!({"seed": 1}));
    let stream = json!({"stream": true});
    assert_eq!(with_params("compatible", json!({"drop": ["stream_options"]}), stream.clone()), stream);
}
