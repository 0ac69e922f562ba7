//! What is changed before any refusal, from the configuration, the provider's kind and the catalog.

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::translate::skip::SkipCause;
use serde_json::{Value, json};

use super::{
    city_schema, fallback, forcing_weather, image_part, old_screenshot, stranger, vendor, weather_tool, with_schema,
};
use crate::api::translation::{Destination, kind};
use crate::api::{headers, json_of, parse, request};
use crate::test;

const CLAUDE: &str = "claude-sonnet-5-5";

fn at_cloud(kind: &str, model: &str) -> Destination {
    let place =
        if kind == "bedrock" { json!({"region": "us-east-1"}) } else { json!({"project": "p", "location": "global"}) };
    let provider = crate::api::merged(json!({"kind": kind, "base_url": "", "api_key_env": "KEY"}), place);
    fallback(provider, json!({"model": model}))
}

#[test]
fn a_request_that_needs_no_change_is_passed_on_byte_for_byte() {
    let text =
        "{ \"model\" : \"gpt-5.6\",\n\"messages\":[{\"role\":\"user\",\"content\":\"Z\\u00fcrich\"}], \"top_k\":1e0 }";
    for to in [kind("openai", "gpt-5.6"), fallback(json!({}), json!({"model": "gpt-5.6"}))] {
        assert_eq!(to.bytes(&parse(Chat, text)), text.as_bytes());
    }
}

#[test]
fn the_model_that_a_request_names_gets_even_what_the_catalog_says_it_refuses() {
    let sent = json!({"model": "gpt-5.6", "temperature": 0.2, "stop": ["END"], "max_completion_tokens": 999_999});
    let named = request(Chat, sent.clone());
    assert_eq!(kind("openai", "gpt-5.6").bytes(&named), named.text().as_bytes());

    let other = request(Chat, crate::api::merged(sent, json!({"model": CLAUDE})));
    let to = vendor("openai", "gpt-5.6");
    let body = to.body(&other);
    assert_eq!(json!([body["temperature"], body["stop"], body["max_completion_tokens"]]), json!([null, null, 128_000]));
    assert_eq!([to.dropped(&other), to.changed(&other)], ["temperature", "max_completion_tokens, stop"]);
}

#[test]
fn a_chat_clients_schema_reaches_claude() {
    let body = vendor("anthropic", CLAUDE).body(&request(Chat, with_schema(city_schema())));
    assert_eq!(body["output_config"]["format"], json!({"type": "json_schema", "schema": city_schema()}));
}

#[test]
fn cache_marks_reach_claude_at_every_host() {
    let mark = json!({"type": "ephemeral", "ttl": "1h"});
    let system = json!({"role": "system", "content": [{"type": "text", "text": "Rules", "cache_control": mark}]});
    let marked = request(Chat, json!({"messages": [system, {"role": "user", "content": "Hi"}]}));
    assert_eq!(vendor("anthropic", CLAUDE).body(&marked)["system"][0]["cache_control"], mark);

    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Go"}]);
    let agents = request(Responses, json!({"instructions": "Rules", "input": turns, "prompt_cache_key": "k"}));
    let body = at_cloud("bedrock", "us.anthropic.claude-sonnet-5-5").body(&agents);
    assert_eq!(body["cache_control"], Value::Null, "Bedrock takes marks only on blocks");
    assert_eq!(body["messages"][2]["content"][0]["cache_control"], json!({"type": "ephemeral"}));
}

#[test]
fn an_old_image_becomes_a_note_and_one_in_the_last_turn_skips_the_target() {
    let blind = fallback(json!({"apis": [Chat]}), json!({"lacks": ["images"]}));
    let old = request(Messages, json!({"messages": old_screenshot(), "max_tokens": 9}));
    let sent = blind.body(&old).to_string();
    assert!(sent.contains("cannot read") && !sent.contains("iVBOR"), "{sent}");
    assert_eq!(blind.dropped(&old), "images");

    let new = request(Chat, json!({"messages": [{"role": "user", "content": [image_part()]}]}));
    assert_eq!(blind.skip(&new).cause, SkipCause::Unsupported);
}

#[test]
fn what_the_configuration_rules_out_skips_the_target() {
    let cases = [("tools", json!({"tools": [weather_tool()]})), ("json_schema", with_schema(city_schema()))];
    for (ability, more) in cases {
        let to = fallback(json!({}), json!({"lacks": [ability]}));
        assert_eq!(to.skip(&request(Chat, more)).cause, SkipCause::Unsupported);
        assert_eq!(to.changed(&request(Chat, Value::Null)), "");
    }
}

#[test]
fn a_forced_tool_is_asked_for_in_words_where_the_model_takes_none() {
    let (to, forced) = (vendor("anthropic", CLAUDE), request(Chat, forcing_weather()));
    let body = to.body(&forced);
    assert_eq!((&body["tool_choice"], to.changed(&forced).as_str()), (&Value::Null, "tool_choice"));
    assert!(body.to_string().contains("calling the tool weather"));
    assert_eq!(vendor("anthropic", "claude-haiku-4-5").body(&forced)["tool_choice"]["name"], "weather");
}

#[test]
fn chat_with_tools_goes_to_responses_where_the_model_needs_that() {
    let api_for = |model, more| vendor("openai", model).plan(&request(Chat, more)).api();
    let tools = json!({"tools": [weather_tool()]});
    assert_eq!(api_for("gpt-5.6", tools.clone()), Responses);
    assert_eq!(api_for("gpt-6.9-unheard-of", tools.clone()), Responses);
    assert_eq!([api_for("gpt-4.1", tools), api_for("gpt-5.6", Value::Null)], [Chat, Chat]);
}

#[test]
fn a_server_that_may_only_imitate_responses_gets_a_schema_in_chat() {
    let format = json!({"text": {"format": {"type": "json_schema", "name": "reply", "schema": city_schema()}}});
    let api_at = |provider, more| fallback(provider, Value::Null).plan(&request(Responses, more)).api();
    assert_eq!([api_at(json!({}), format.clone()), api_at(json!({}), Value::Null)], [Chat, Responses]);
    assert_eq!(api_at(json!({"apis": [Chat, Responses]}), format), Responses);
    assert_eq!(api_at(json!({"kind": "llamacpp"}), json!({"stream": true})), Chat);
}

#[test]
fn a_schema_is_put_in_words_for_a_model_that_takes_only_any_json() {
    let (to, asked) = (vendor("deepseek", "deepseek-v4-pro"), request(Chat, with_schema(city_schema())));
    let body = to.body(&asked);
    assert_eq!(body["response_format"], json!({"type": "json_object"}));
    assert!(body["messages"][0]["content"].as_str().unwrap().contains(&city_schema().to_string()));
    assert_eq!(to.changed(&asked), "response_format");
}

#[test]
fn a_schema_is_rewritten_for_claude_and_the_change_is_named() {
    let list = json!({"type": "array", "uniqueItems": true, "prefixItems": [{"type": "string"}]});
    let either = json!({"oneOf": [{"type": "string"}, {"type": "object", "properties": {"a": {"type": "string"}}}]});
    let asked = request(Chat, with_schema(json!({"type": "object", "properties": {"list": list, "either": either}})));
    let to = vendor("anthropic", CLAUDE);
    let schema = to.body(&asked)["output_config"]["format"]["schema"].clone();
    let list = schema["properties"]["list"].as_object().unwrap();
    assert!(!list.contains_key("uniqueItems") && !list.contains_key("prefixItems"), "{schema}");
    assert_eq!(schema["properties"]["either"]["anyOf"][1]["additionalProperties"], false);
    assert_eq!(schema["additionalProperties"], false);
    let named = to.dropped(&asked) + &to.changed(&asked);
    assert!(["uniqueItems", "prefixItems", "oneOf"].iter().all(|name| named.contains(name)), "{named}");
}

#[test]
fn a_schema_that_openai_would_refuse_as_strict_is_sent_as_loose() {
    let strict_of = |property: Value| {
        let schema = json!({
            "type": "object", "properties": {"a": property}, "required": ["a"], "additionalProperties": false,
            "$defs": {"name": {"type": "string"}},
        });
        let asked = request(Messages, json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}));
        let to = vendor("openai", "gpt-5.6");
        (to.body(&asked)["text"]["format"]["strict"].clone(), to.dropped(&asked))
    };
    assert_eq!(strict_of(json!({"type": "string", "format": "email"})), (json!(true), String::new()));
    for refused in [json!({"type": "string", "format": "uri"}), json!({"$ref": "#/$defs/name", "description": "Who"})] {
        assert_eq!(strict_of(refused), (json!(false), "strict".to_owned()));
    }
}

#[test]
fn effort_and_thinking_take_the_nearest_form_that_the_model_has() {
    let minimal = request(Chat, json!({"reasoning_effort": "minimal"}));
    assert_eq!(vendor("openai", "gpt-5.6").body(&minimal)["reasoning_effort"], "low");
    assert_eq!(vendor("openai", "gpt-5.6").changed(&minimal), "reasoning_effort");

    let budget =
        request(Messages, json!({"max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 9000}}));
    assert_eq!(
        vendor("anthropic", CLAUDE).body(&budget)["thinking"],
        json!({"type": "adaptive", "display": "summarized"})
    );
    let adaptive = request(Messages, json!({"max_tokens": 20_000, "thinking": {"type": "adaptive"}}));
    assert_eq!(vendor("anthropic", "claude-haiku-4-5").body(&adaptive)["thinking"]["type"], "enabled");
}

#[test]
fn a_system_message_is_moved_for_a_claude_that_takes_none() {
    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief"}]);
    let asked = request(Messages, json!({"max_tokens": 9, "messages": turns}));
    let body = vendor("anthropic", "claude-haiku-4-5").body(&asked);
    assert!(body["messages"].as_array().unwrap().iter().all(|message| message["role"] == "user"));
    assert!(body.to_string().contains("Be brief"));
}

#[test]
fn a_pdf_gets_the_part_that_each_provider_reads() {
    let data = "data:application/pdf;base64,JVBERi0xLjQK";
    let part = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": data}});
    let asked = request(Chat, json!({"messages": [{"role": "user", "content": [part]}]}));
    let part_at = |kind| vendor(kind, "m").body(&asked)["messages"][0]["content"][0].clone();
    assert_eq!(part_at("gemini"), json!({"type": "image_url", "image_url": {"url": data}}));
    assert_eq!(part_at("mistral")["document_url"], data);
    assert_eq!(vendor("groq", "m").skip(&asked).cause, SkipCause::Unsupported);
}

#[test]
fn a_cloud_gets_no_field_of_a_beta_that_it_lacks() {
    let system = json!([{"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral", "scope": "global"}}]);
    let asked = request(Messages, json!({"max_tokens": 9, "system": system}));
    let to = at_cloud("bedrock", "us.anthropic.claude-sonnet-5-5");
    let mut plan = to.plan(&asked);
    let mut sent =
        headers(&[("anthropic-beta", "prompt-caching-scope-2026-01-05"), ("anthropic-version", "2024-01-01")]);
    let mut body = plan.body(&asked, &to.target, None);
    plan.adapt_to_cloud(&asked, &to.target, &mut body, &mut sent);
    let body = json_of(&body);
    assert_eq!(body["system"][0]["cache_control"], json!({"type": "ephemeral"}));
    assert_eq!(body["anthropic_version"], "bedrock-2023-05-31");
    assert!(plan.changes().dropped_names().concat().contains("scope"));

    let count = Request::parse(Messages, Operation::CountTokens, asked.text().into()).unwrap();
    assert_eq!(to.plan(&count).path(&count, &to.target, None, None), "/model/anthropic.claude-sonnet-5-5/count-tokens");
}

#[test]
fn an_image_by_url_skips_a_cloud_by_name() {
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://llm.example/cat.png"}});
    let asked = request(Messages, json!({"max_tokens": 9, "messages": [{"role": "user", "content": [image]}]}));
    assert_eq!(at_cloud("vertex", CLAUDE).skip(&asked).field, "source.url");
    assert_eq!(vendor("anthropic", CLAUDE).changed(&asked), "");
}

#[test]
fn a_request_with_no_limit_gets_the_models_own_most() {
    let limit_of = |to: Destination| to.body(&request(Chat, Value::Null))["max_tokens"].clone();
    let targets =
        [vendor("anthropic", "claude-haiku-4-5"), vendor("anthropic", "claude-haiku-4-9"), stranger(Messages)];
    assert_eq!(targets.map(limit_of), [64_000, 64_000, 128_000]);
}

#[test]
fn hosted_tools_are_dropped_only_beside_others() {
    let hosted = json!({"type": "web_search"});
    let to = vendor("anthropic", CLAUDE);
    assert_eq!(to.skip(&request(Responses, json!({"tools": [hosted]}))).field, "tools");
    assert_eq!(to.skip(&request(Chat, json!({"web_search_options": {}}))).field, "web_search_options");
    assert_eq!(
        stranger(Chat).skip(&request(Messages, json!({"mcp_servers": [{"name": "docs"}]}))).field,
        "mcp_servers"
    );
    let own = json!({"type": "function", "name": "weather", "parameters": {"type": "object"}});
    assert_eq!(to.dropped(&request(Responses, json!({"tools": [hosted, own]}))), "web_search");
}

#[test]
fn a_schema_past_the_limit_is_refused_by_name() {
    let words: Vec<String> = (0..120_000).map(|number| format!("word{number}")).collect();
    let format = json!({"type": "json_schema", "schema": {"type": "string", "enum": words}});
    let skip = stranger(Chat).skip(&request(Messages, json!({"output_config": {"format": format}})));
    assert!(skip.cause == SkipCause::Invalid && skip.to_string().contains("1 MiB"), "{skip}");
}
