//! What a provider bills for beyond the four counts of tokens.

use std::sync::Arc;

use fusebox::billing::cost;
use fusebox::config::{Api, Config, Target, usd_text};
use fusebox::stream::decoder::{Decoder, Verdict};
use fusebox::stream::rules::ReplyRules;
use serde_json::{Value, json};

use super::{NOW, merged, request};
use crate::test;

/// The model `m`, at $5 and $25 unless `keys` says otherwise. Its provider also has `cheap` and `dear`.
fn target(keys: Value) -> Arc<Target> {
    let config = json!({
        "providers": {"p": {"base_url": "https://llm.example/v1", "apis": ["chat", "responses", "messages"]}},
        "targets": {
            "m": merged(json!({"provider": "p", "price": {"input": 5, "output": 25}}), keys),
            "cheap": {"provider": "p", "price": {"input": 1, "output": 5}},
            "dear": {"provider": "p", "price": {"input": 10, "output": 50}},
        },
        "routes": {"*": {"targets": ["m"]}},
    });
    Arc::clone(&Config::parse(config.to_string().as_bytes()).unwrap().targets["m"])
}

fn cost_of(target: &Target, api: Api, fields: Value) -> String {
    let answer = match api {
        Api::Chat => json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}),
        Api::Messages => json!({"content": [], "stop_reason": "end_turn"}),
        _ => json!({"status": "completed", "output": []}),
    };
    let (request, body) = (request(api, Value::Null), merged(answer, fields).to_string());
    let mut decoder = Decoder::new(ReplyRules::for_own_reply(api), &request);
    let verdict = decoder.read_whole(&request, &target.provider, 200, &Vec::new(), body.as_bytes(), NOW);
    let Verdict::Answer(usage) = verdict else { panic!("{body}") };
    cost::billed(target, &usage, decoder.extras()).map_or("unknown".to_owned(), usd_text)
}

fn counts(input: u64, output: u64, more: Value) -> Value {
    merged(json!({"input_tokens": input, "output_tokens": output}), more)
}

fn cost_of_message(target: &Target, input: u64, output: u64, more: Value) -> String {
    cost_of(target, Api::Messages, json!({"usage": counts(input, output, more)}))
}

#[test]
fn each_iteration_is_charged_once() {
    let (compaction, answer) =
        (counts(180_000, 3_500, json!({"type": "compaction"})), counts(23_000, 1_000, json!({"type": "message"})));
    let lists = [json!([compaction, answer]), json!([compaction]), json!([answer]), json!([]), Value::Null];
    let costs = lists.map(|list| cost_of_message(&target(Value::Null), 23_000, 1_000, json!({"iterations": list})));
    assert_eq!(costs, ["1.1275", "1.1275", "0.14", "0.14", "0.14"]);
}

#[test]
fn another_model_has_its_own_targets_price_or_else_the_providers_dearest() {
    let cost = |kind, model| {
        let iterations =
            [counts(1000, 0, json!({"type": "message"})), counts(1000, 1000, json!({"type": kind, "model": model}))];
        cost_of_message(&target(Value::Null), 1000, 0, json!({"iterations": iterations}))
    };
    assert_eq!([cost("fallback_message", "cheap"), cost("fallback_message", "new")], ["0.011", "0.065"]);
    assert_eq!([cost("advisor_message", "dear"), cost("message", "m-20260101")], ["0.065", "0.035"]);
}

#[test]
fn a_cache_write_for_an_hour_costs_twice_the_input_unless_it_has_a_price() {
    let cost = |price: Value, kind: &str| {
        let target = target(json!({"price": merged(json!({"input": 3, "output": 15, "cache_write": 3.75}), price)}));
        cost_of_message(
            &target,
            1_000,
            200,
            json!({"cache_creation_input_tokens": 100_000, "cache_creation": {kind: 100_000}}),
        )
    };
    assert_eq!(cost(Value::Null, "ephemeral_1h_input_tokens"), "0.606");
    assert_eq!(cost(Value::Null, "ephemeral_5m_input_tokens"), "0.381");
    assert_eq!(cost(json!({"cache_write_1h": 5}), "ephemeral_1h_input_tokens"), "0.506");
}

#[test]
fn long_context_prices_apply_to_each_prompt_that_is_past_the_threshold() {
    let long = json!({"above": 200_000, "input": 10, "output": 37.5});
    let target = target(json!({"price": {"input": 5, "cached_input": 0.5, "output": 25, "long_context": long}}));
    assert_eq!(cost_of_message(&target, 200_000, 1_000, Value::Null), "1.025");
    assert_eq!(cost_of_message(&target, 200_001, 1_000, Value::Null), "2.03751");
    assert_eq!(cost_of_message(&target, 1_000, 0, json!({"cache_read_input_tokens": 200_000})), "0.21");
    let compaction = counts(180_000, 0, json!({"type": "compaction"}));
    assert_eq!(cost_of_message(&target, 23_000, 0, json!({"iterations": [compaction]})), "1.015");
}

#[test]
fn searches_are_charged_and_other_hosted_tools_are_not() {
    let target = target(json!({"price": {"input": 0, "web_search": 0.01}}));
    let tools = json!({"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 5}});
    assert_eq!(cost_of_message(&target, 1, 1, tools), "0.03");
    let output =
        ["search", "open_page", "search"].map(|kind| json!({"type": "web_search_call", "action": {"type": kind}}));
    assert_eq!(cost_of(&target, Api::Responses, json!({"output": output})), "0.02");
    let counted = json!({"output": output, "tool_usage": {"web_search": {"num_requests": 1}}});
    assert_eq!(cost_of(&target, Api::Responses, counted), "0.01");
}

#[test]
fn a_fast_mode_costs_more_unless_the_operator_has_priced_it() {
    let speed =
        |keys, speed| cost_of_message(&target(keys), 1_000, 0, json!({"speed": speed, "service_tier": "priority"}));
    assert_eq!([speed(Value::Null, "fast"), speed(Value::Null, "standard")], ["0.03", "0.005"]);
    assert_eq!(speed(json!({"price": {"input": 5, "output": 25, "fast_multiplier": 2.5}}), "fast"), "0.0125");
    assert_eq!(speed(json!({"params": {"set": {"speed": "fast"}}}), "fast"), "0.005");
    for api in [Api::Chat, Api::Responses] {
        let tier = |tier| {
            cost_of(&target(Value::Null), api, json!({"usage": counts(1_000, 0, Value::Null), "service_tier": tier}))
        };
        assert_eq!(["priority", "default", "flex", "ultrafast"].map(tier), ["0.01", "0.005", "0.0025", "0.03"]);
    }
    let worst = |more| cost::worst_case(&request(Api::Messages, more), &target(Value::Null)).unwrap();
    assert_eq!(worst(json!({"speed": "fast"})), 6 * worst(Value::Null));
}

#[test]
fn a_tier_that_the_operator_sets_is_in_a_written_price_but_not_in_the_catalogs() {
    let cost = |price: Value, tier: Value| {
        let keys = json!({"provider": "openai", "model": "gpt-4o", "price": price, "params": {"set": {"service_tier": "flex"}}});
        cost_of(&target(keys), Api::Chat, json!({"usage": counts(1_000, 0, Value::Null), "service_tier": tier}))
    };
    let tiers = [json!("flex"), Value::Null, json!("default")];
    assert_eq!(tiers.clone().map(|tier| cost(json!({"input": 1, "output": 4}), tier)), ["0.001", "0.001", "0.002"]);
    assert_eq!(tiers.map(|tier| cost(json!("list"), tier)), ["0.00125", "0.00125", "0.0025"]);
}

#[test]
fn the_last_tier_that_a_stream_names_counts() {
    let (target, request) = (target(Value::Null), request(Api::Responses, json!({"stream": true})));
    let created = json!({"type": "response.created", "response": {"service_tier": "priority"}});
    let response = json!({"status": "completed", "service_tier": "default", "usage": counts(1_000, 0, Value::Null)});
    let events =
        format!("data: {created}\n\ndata: {}\n\n", json!({"type": "response.completed", "response": response}));
    let mut decoder = Decoder::new(ReplyRules::for_own_reply(Api::Responses), &request);
    decoder.read_opening(&target.provider, events.as_bytes(), true);
    assert_eq!(cost::billed(&target, &decoder.usage(&request), decoder.extras()), Some(5_000_000));
}

#[test]
fn a_search_has_a_price_unless_the_file_says_otherwise() {
    let tools = json!({"server_tool_use": {"web_search_requests": 3}});
    assert_eq!(cost_of_message(&target(Value::Null), 0, 1, tools), "0.030025");
}

#[test]
fn a_providers_own_figure_is_charged_where_it_is_higher() {
    let cost = |keys, more| cost_of(&target(keys), Api::Chat, json!({"usage": counts(1_000, 0, more)}));
    let upstream = json!({"upstream_inference_cost": 0.4});
    for (more, charged) in [
        (json!({"cost": 0.45}), "0.45"),
        (json!({"cost": 0.45, "cost_details": upstream}), "0.45"),
        (json!({"cost": 0.02, "cost_details": upstream, "is_byok": true}), "0.42"),
        (json!({"cost": {"total_cost": 0.45}}), "0.45"),
        (json!({"cost_in_usd_ticks": 4_500_000_000_u64}), "0.45"),
        (json!({"cost": 0.001}), "0.005"),
        (json!({"cost": -1}), "0.005"),
        (json!({"cost": "much"}), "0.005"),
    ] {
        assert_eq!(cost(Value::Null, more.clone()), charged, "{more}");
    }
    let unpriced = [json!({"cost": 0.45}), Value::Null].map(|more| cost(json!({"price": null}), more));
    assert_eq!(unpriced, ["0.45", "unknown"]);
}
