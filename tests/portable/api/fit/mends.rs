//! What is sent after a refusal. The refusals are written after providers' documentation and users' reports.

use fusebox::api::request::Request;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::fit::mending::MOST_MENDS;
use serde_json::{Value, json};

use super::{city_schema, forcing_weather, image_part, old_screenshot, stranger, vendor, weather_tool, with_schema};
use crate::api::translation::{Destination, only};
use crate::api::{json_of, merged, request};
use crate::test;

fn said(message: &str) -> String {
    json!({"error": {"message": message}}).to_string()
}

/// The body of the second try.
fn after(to: &Destination, request: &Request, refusal: &str) -> Option<Value> {
    let mut plan = to.mended(request, &to.plan(request), 400, refusal)?;
    Some(json_of(&plan.body(request, &to.target, None)))
}

/// Every body that a target gets if it always refuses in these words.
fn tries(to: &Destination, request: &Request, refusal: &str) -> Vec<Value> {
    let plans = std::iter::successors(Some(to.plan(request)), |plan| to.mended(request, plan, 400, refusal));
    plans.take(99).map(|mut plan| json_of(&plan.body(request, &to.target, None))).collect()
}

#[test]
fn a_limit_is_lowered_to_the_number_that_the_refusal_gives() {
    let refusals = [
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens, whereas you provided 32000.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_tokens` must be less than or equal to `8192`",
        "Unable to submit request because it has a maxTokens value of 32000 but the supported range is from 1 (inclusive) to 8193 (exclusive).",
        "The valid range of max_tokens is [1, 8192] (code 20015)",
        "max_tokens for Llama 70 must be <= 8192",
        "max_tokens darf höchstens 8,192 sein",
        "max_tokens参数非法：限制数值范围[1,8192]",
    ];
    for refusal in refusals {
        let body =
            after(&stranger(Chat), &request(Chat, json!({"max_tokens": 32_000, "seed": 1})), &said(refusal)).unwrap();
        assert_eq!(json!([body["max_tokens"], body["seed"]]), json!([8192, 1]), "{refusal}");
    }
}

#[test]
fn a_limit_takes_the_name_that_the_refusal_asks_for() {
    let refusal = said(
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    );
    let body = after(&stranger(Chat), &request(Chat, json!({"max_tokens": 500})), &refusal).unwrap();
    assert_eq!(json!([body["max_tokens"], body["max_completion_tokens"]]), json!([null, 500]));
}

#[test]
fn a_limit_whose_name_was_at_fault_gets_its_value_back() {
    let bodies = tries(&stranger(Chat), &request(Chat, json!({"max_tokens": 32_000})), &said("Bad max_tokens"));
    let limits = bodies.iter().take(5).map(|body| json!([body["max_tokens"], body["max_completion_tokens"]]));
    assert_eq!(
        limits.collect::<Value>(),
        json!([[32_000, null], [8192, null], [4096, null], [2048, null], [null, 32_000]])
    );
}

#[test]
fn a_stop_that_the_gateway_keeps_does_not_end_the_mends() {
    let asked = request(Messages, json!({"max_tokens": 30_000, "stop_sequences": ["END"]}));
    assert_eq!(after(&stranger(Responses), &asked, &said("No.")).unwrap()["max_output_tokens"], 8192);
}

#[test]
fn a_prompt_is_mended_only_as_far_as_its_weight_allows() {
    let hints_left = |turns: usize| {
        let hints: Value = (0..20).map(|number| (format!("k{number}"), json!(1))).collect();
        let turn = merged(json!({"role": "user", "content": "x"}), hints);
        let asked = request(Chat, json!({"messages": vec![turn; turns], "seed": 1}));
        let body = after(&stranger(Chat), &asked, &said("No.")).unwrap();
        assert_eq!(body["seed"], Value::Null);
        body["messages"][0].as_object().unwrap().len() - 2
    };
    assert_eq!([hints_left(10), hints_left(25_000)], [0, 20]);
}

#[test]
fn a_hint_takes_the_nearest_value_that_the_refusal_offers() {
    let cases = [
        (json!({"temperature": 1.7}), "temperature: range: 0..1", "temperature", json!(1)),
        (json!({"temperature": 0.2}), "temperature is not for Llama 3 (error 1210)", "temperature", Value::Null),
        (json!({"max_tokens": 1}), "max_tokens must be at least 16", "max_tokens", json!(16)),
        (json!({"top_p": 1}), "top_p must be at most 0.99", "top_p", json!(0.99)),
        (
            json!({"reasoning_effort": "xhigh"}),
            "Unsupported value: 'reasoning_effort' does not support 'xhigh'. Supported values are: 'low', 'medium', and 'high'.",
            "reasoning_effort",
            json!("high"),
        ),
    ];
    for (more, refusal, name, value) in cases {
        assert_eq!(after(&stranger(Chat), &request(Chat, more), &said(refusal)).unwrap()[name], value);
    }
}

#[test]
fn a_field_inside_the_prompt_is_dropped_wherever_it_stands() {
    let turns =
        json!([{"role": "user", "name": "ann", "content": "Hi"}, {"role": "user", "name": "bo", "content": "Ho"}]);
    let refusal = json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "messages", 0, "user", "name"], "input": "ann"}]});
    let body =
        after(&stranger(Chat), &request(Chat, json!({"messages": turns, "seed": 1})), &refusal.to_string()).unwrap();
    assert_eq!(body["messages"], json!([{"role": "user", "content": "Hi"}, {"role": "user", "content": "Ho"}]));
    assert_eq!(body["seed"], 1);
}

#[test]
fn system_messages_are_joined_for_a_template_that_takes_one() {
    let turns = json!([
        {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"},
        {"role": "system", "content": "Answer in French."}, {"role": "user", "content": "Go"},
    ]);
    for refusal in ["System message must be at the beginning.", "Jinja template error"] {
        let body = after(&stranger(Chat), &request(Chat, json!({"messages": turns})), &said(refusal)).unwrap();
        let messages = body["messages"].as_array().unwrap();
        assert!(messages[0]["role"] == "system" && messages[1..].iter().all(|message| message["role"] == "user"));
        assert!(["Be brief.", "Answer in French."].iter().all(|rule| body.to_string().contains(rule)));
    }
}

#[test]
fn only_an_old_image_gives_way() {
    let refusal = said("image input is not supported - hint: you may need to provide the mmproj");
    let old = request(Messages, json!({"messages": old_screenshot(), "max_tokens": 9}));
    let sent = after(&stranger(Chat), &old, &refusal).unwrap().to_string();
    assert!(sent.contains("cannot read") && !sent.contains("iVBOR"));
    let new = request(Chat, json!({"messages": [{"role": "user", "content": [image_part()]}], "seed": 1}));
    assert_eq!(after(&stranger(Chat), &new, &refusal), None);
}

#[test]
fn a_refusal_that_names_another_api_moves_the_request_there() {
    let refusal = said(
        "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. Please use /v1/responses instead.",
    );
    let (to, asked) =
        (vendor("openai", "m"), request(Chat, json!({"tools": [weather_tool()], "reasoning_effort": "high"})));
    let mut plan = to.mended(&asked, &to.plan(&asked), 400, &refusal).unwrap();
    assert_eq!(plan.api(), Responses);
    assert_eq!(json_of(&plan.body(&asked, &to.target, None))["reasoning"]["effort"], "high");
}

#[test]
fn a_refused_keyword_is_dropped_from_the_schemas_of_tools() {
    let properties = json!({"uniqueItems": {"type": "array", "uniqueItems": true}});
    let tool = json!({"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": properties}}});
    let refusal = said("Unknown name \"uniqueItems\" at 'tools[0].function_declarations[0].parameters'");
    let body = after(&stranger(Chat), &request(Chat, json!({"tools": [tool]})), &refusal).unwrap();
    assert_eq!(body["tools"][0]["function"]["parameters"]["properties"], json!({"uniqueItems": {"type": "array"}}));
}

#[test]
fn meaning_is_in_every_try_whatever_the_refusal_says() {
    let more = merged(merged(forcing_weather(), with_schema(city_schema())), json!({"max_tokens": 32_000, "seed": 1}));
    let asked = request(Chat, merged(more, json!({"logprobs": true, "stream": true})));
    for blamed in
        ["tools", "tool_choice", "response_format", "messages", "logprobs", "stream", "max_tokens", "model", "it"]
    {
        let refusal = json!({"error": {"message": format!("Unknown parameter: '{blamed}'"), "param": blamed}});
        let bodies = tries(&stranger(Chat), &asked, &refusal.to_string());
        assert!(bodies.len() <= 1 + MOST_MENDS);
        for body in bodies {
            let prompt = body["messages"].to_string();
            assert!(prompt.contains("Hello") && body["tools"][0] == weather_tool(), "{blamed}: {body}");
            assert!(body["tool_choice"].is_object() || prompt.contains("calling the tool weather"), "{blamed}: {body}");
            assert!(body["response_format"]["json_schema"].is_object() || prompt.contains("city"), "{blamed}: {body}");
            assert!(body["max_tokens"].is_u64() || body["max_completion_tokens"].is_u64(), "{blamed}: {body}");
            assert_eq!(json!([body["logprobs"], body["stream"], body["model"]]), json!([true, true, "m"]));
        }
    }
}

#[test]
fn the_operators_parameters_and_a_privacy_setting_outlast_a_refusal_that_names_nothing() {
    let to = super::fallback(json!({}), json!({"params": {"set": {"top_k": 5}}}));
    let asked = request(Chat, json!({"provider": {"zdr": true}, "seed": 1}));
    let bodies = tries(&to, &asked, &said("No."));
    assert_eq!(bodies.last().unwrap()["seed"], Value::Null);
    assert!(bodies.iter().all(|body| body["top_k"] == 5 && body["provider"]["zdr"] == true));
}

#[test]
fn the_model_that_a_request_was_written_for_is_not_asked_again() {
    let refusal = json!({"error": {"message": "temperature must be at most 2", "param": "temperature"}});
    assert_eq!(after(&only(Chat), &request(Chat, json!({"temperature": 9})), &refusal.to_string()), None);
}
