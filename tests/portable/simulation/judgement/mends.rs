//! A fallback that refuses is asked again, and what it then accepts is remembered for no more than that proved.

use fusebox::fit::mending::MOST_MENDS;
use serde_json::{Value, json};

use crate::api::merged;
use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

/// The first target is down, so every request comes to `b`.
fn outage(more: Value, b: impl FnMut(&Value) -> Act + 'static) -> Scenario {
    let mut scenario = Scenario::new(more);
    scenario.always("a", refusal(503, "Down"));
    scenario.script("b", b);
    scenario
}

/// The bodies that `b` got for a request, which it must have answered.
fn bodies_for(scenario: &mut Scenario, fields: Value) -> Vec<Value> {
    let before = scenario.calls.len();
    let answered = scenario.ask(fields);
    assert_eq!(answered.header(":status"), "200", "{}", String::from_utf8_lossy(&answered.body));
    let calls = scenario.calls[before..].iter().filter(|call| call.target == "b" && !call.is_check);
    calls.map(|call| call.body.clone()).collect()
}

fn lessons(scenario: &mut Scenario) -> Vec<Value> {
    let (_, status) = scenario.read("/fusebox/status");
    let target = status["targets"].as_array().unwrap().iter().find(|target| target["name"] == "b").unwrap();
    target["lessons"].as_array().unwrap().clone()
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap().to_owned();
    words.map(|word| word.split_at(1)).fold(first, |all, (initial, rest)| all + &initial.to_uppercase() + rest)
}

fn made_up_word(rng: &mut fastrand::Rng) -> String {
    (0..rng.u8(5..10)).map(|_| rng.lowercase()).collect()
}

/// An error that blames `field`, in a random shape and in words that exist in no language. The last shapes blame nothing.
fn random_refusal(field: &str, shape: usize, rng: &mut fastrand::Rng) -> Act {
    let [one, two, three] = [(); 3].map(|()| made_up_word(rng));
    let error = match shape {
        0 => json!({"error": {"message": format!("{one} {two}."), "param": field, "code": three}}),
        1 => json!({"detail": [{"type": one, "loc": ["body", field], "msg": two, "input": {"temperature": 0.3}}]}),
        2 => json!({"type": "error", "error": {"type": one, "message": format!("{field}: {two} {three}")}}),
        3 => json!([{"error": {"code": 400, "message": format!("{one} \"{}\": {two}.", camel_case(field))}}]),
        4 => json!({"object": "error", "message": {"detail": [{"loc": ["body", field], "msg": one}]}}),
        5 => {
            json!({"error": {"message": one, "metadata": {"raw": json!({"message": format!("{two} `{field}`")}).to_string()}}})
        }
        6 => json!({"errors": {field: [format!("{one} {two}")]}}),
        7 => json!({one: {two: format!("参数{field}无效")}}),
        8 => json!(format!("<html><body>{one} {} {two}</body></html>", field.to_uppercase())),
        9 => json!({"errors": [{"source": {"pointer": format!("/{field}")}, "title": one}]}),
        10 => json!({"message": format!("{one}: #/{} {two} [{three}]", field.replace('_', "-"))}),
        11 => json!({"error": format!("{one} {two} {three}")}),
        _ => json!({}),
    };
    Act::Refuse(if rng.bool() { 400 } else { 422 }, error)
}

/// They have no common factor, so the seeds meet every pair.
const HINTS: usize = 14;
const SHAPES: usize = 13;
const NAMING_SHAPES: usize = 11;

#[test]
fn any_hint_refused_in_any_shape_is_mended_and_the_next_request_needs_one_call() {
    for seed in 0..(HINTS * SHAPES) as u64 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let novel = format!("{}_{}", made_up_word(&mut rng), made_up_word(&mut rng));
        let hints = json!({
            "temperature": 0.3, "top_p": 0.9, "top_k": 40, "seed": 7, "presence_penalty": 0.5, "frequency_penalty": 0.5,
            "logit_bias": {"13": 1}, "reasoning_effort": "low", "service_tier": "auto", "prompt_cache_key": "k",
            "parallel_tool_calls": false, "metadata": {"team": "x"}, "verbosity": "low", novel: true,
        });
        let field = hints.as_object().unwrap().keys().nth(seed as usize % HINTS).unwrap().clone();
        let shape = seed as usize % SHAPES;
        let (error, refused) = (random_refusal(&field, shape, &mut rng), field.clone());
        let mut scenario = outage(json!({}), move |body| if body[&refused].is_null() { ANSWER } else { error.clone() });
        let meaning = json!({"tools": [{"type": "function", "function": {"name": "f"}}], "max_tokens": 100, "stream": rng.bool()});
        let fields = merged(hints.clone(), meaning.clone());

        let bodies = bodies_for(&mut scenario, fields.clone());
        let kept = if shape < NAMING_SHAPES { &fields } else { &meaning };
        assert_eq!(bodies.len(), 2, "seed {seed}: {field}");
        for (name, value) in kept.as_object().unwrap().iter().filter(|(name, _)| **name != field) {
            assert_eq!(&bodies[1][name], value, "seed {seed}: {name} went with {field}");
        }

        let calls = scenario.calls_to("b");
        let next = scenario.ask(merged(fields, json!({"messages": [{"role": "user", "content": "Another"}]})));
        assert_eq!(scenario.calls_to("b"), calls + 1, "seed {seed}: {field}");
        assert!(next.header("x-fusebox-dropped").split(", ").any(|name| name == field), "seed {seed}: {field}");
        assert!(scenario.is_usable("b"));
    }
}

fn writing_at_most_8192(body: &Value) -> Act {
    if body["max_tokens"].as_u64() > Some(8192) { refusal(400, "max_tokens must be at most 8192") } else { ANSWER }
}

#[test]
fn a_stated_limit_holds_for_every_request_until_the_lesson_expires() {
    let mut scenario = outage(json!({}), writing_at_most_8192);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 32_000})).len(), 2);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 64_000, "top_p": 0.5})).len(), 1);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 50}))[0]["max_tokens"], 50);
    assert_eq!(scenario.ask(json!({"max_tokens": 9000})).header("x-fusebox-changed"), "max_tokens");
    let [lesson] = &lessons(&mut scenario)[..] else { panic!("there is not one lesson") };
    assert_eq!(json!([lesson["mend"], lesson["applies_to"]]), json!(["lower the output limit to 8192", "all"]));

    scenario.wait(3_600_000);
    assert_eq!(lessons(&mut scenario), [] as [Value; 0]);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 32_000})).len(), 2);
}

#[test]
fn one_callers_bad_value_changes_nothing_for_anothers_good_one() {
    let is_good =
        |body: &Value| body["temperature"].is_null() || body["temperature"].as_f64().is_some_and(|it| it <= 2.0);
    for words in ["temperature is invalid", "temperature must be at most 2", "Unsupported value: 'temperature'", "No."]
    {
        let mut scenario = outage(json!({}), move |body| if is_good(body) { ANSWER } else { refusal(400, words) });
        for bad in [json!(9), json!("hot"), json!([1])] {
            bodies_for(&mut scenario, json!({"temperature": bad, "top_p": 0.5}));
            let good = bodies_for(&mut scenario, json!({"temperature": 0.3, "top_p": 0.5}));
            assert_eq!(json!([good.len(), good[0]["temperature"], good[0]["top_p"]]), json!([1, 0.3, 0.5]), "{words}");
        }
    }
}

#[test]
fn the_room_that_one_long_prompt_leaves_is_no_limit_for_others() {
    let room_for = |body: &Value| 32_768 - body["messages"][0]["content"].as_str().unwrap().len() as u64 / 4;
    let mut scenario = outage(json!({}), move |body| match room_for(body) {
        room if body["max_tokens"].as_u64() > Some(room) => refusal(400, &format!("max_tokens must be at most {room}")),
        _ => ANSWER,
    });
    for room in [700, 1024] {
        let long = json!([{"role": "user", "content": "word".repeat(32_768 - room)}]);
        assert_eq!(bodies_for(&mut scenario, json!({"messages": long, "max_tokens": 4000}))[1]["max_tokens"], room);
        assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 4000}))[0]["max_tokens"], 4000);
    }
}

#[test]
fn mends_are_bounded_and_teach_nothing_unless_the_request_is_answered() {
    let blame_any = |body: &Value| {
        let hint = body.as_object().unwrap().keys().find(|name| name.starts_with("hint_"));
        refusal(400, &format!("Unknown parameter: '{}'", hint.map_or("it", String::as_str)))
    };
    let mut scenario = outage(json!({}), blame_any);
    let hints: Value = (b'a'..=b'z').map(|letter| (format!("hint_{}", letter as char), json!(1))).collect();
    assert_eq!(scenario.ask(hints).header(":status"), "503");
    assert_eq!(scenario.calls_to("b") - scenario.checks(), 1 + MOST_MENDS);
    assert_eq!(lessons(&mut scenario), [] as [Value; 0]);
}

#[test]
fn the_table_of_lessons_has_a_fixed_size() {
    let b = |body: &Value| if body["top_k"].is_null() { writing_at_most_8192(body) } else { refusal(400, "Bad top_k") };
    let mut scenario = outage(json!({}), b);
    bodies_for(&mut scenario, json!({"max_tokens": 9000}));
    for value in 0..100 {
        bodies_for(&mut scenario, json!({"top_k": value}));
    }
    assert_eq!(lessons(&mut scenario).len(), 64);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 9000})).len(), 1, "a fact about the model gave way");
}

#[test]
fn a_mistake_and_a_content_refusal_come_back_unchanged() {
    let mistake = json!({"error": {"message": "temperature must be at most 2", "param": "temperature"}});
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", Act::Refuse(400, mistake.clone()));
    assert_eq!(scenario.ask(json!({"temperature": 9})).body, mistake.to_string().as_bytes());
    assert_eq!(scenario.calls.len(), 1);

    let content =
        json!({"error": {"message": "The prompt was filtered.", "param": "prompt", "code": "content_filter"}});
    let third = json!({"targets": {"c": {"provider": "b"}}, "routes": {"*": {"targets": ["a", "b", "c"]}}});
    let mut scenario = outage(third, |_| ANSWER);
    scenario.always("b", Act::Refuse(400, content.clone()));
    assert_eq!(scenario.ask(json!({"temperature": 0.3})).body, content.to_string().as_bytes());
    assert_eq!([scenario.calls_to("b"), scenario.calls_to("c")], [1, 0]);
}

#[test]
fn a_target_that_cannot_take_a_request_is_passed_over_but_an_estimate_refuses_nothing() {
    let long = json!({"messages": [{"role": "user", "content": "word ".repeat(8000)}]});
    let mut scenario = Scenario::new(json!({"targets": {"a": {"context_window": 4096}}}));
    assert_eq!(scenario.ask(long.clone()).target(), "b");
    assert_eq!(scenario.calls_to("a"), 0);
    assert_eq!(scenario.ask(json!({})).target(), "a");
    scenario.always("b", refusal(503, "Down"));
    assert_eq!(scenario.ask(long).target(), "a");
}

#[test]
fn a_full_window_is_known_by_its_numbers_in_any_words() {
    let long = json!({"messages": [{"role": "user", "content": "word ".repeat(8000)}]});
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", refusal(400, "Die Eingabe ist mit 9731 Einheiten zu lang; erlaubt sind 8192."));
    assert_eq!(scenario.ask(long).target(), "b");
    assert_eq!(scenario.ask(json!({})).header(":status"), "400", "the numbers are not about a short prompt");
}

#[test]
fn a_text_model_that_answers_an_image_with_404_keeps_its_text_traffic() {
    let mut scenario = Scenario::new(json!({}));
    let has_image = |body: &Value| body["messages"][0]["content"].is_array();
    scenario.script("a", move |body| {
        if has_image(body) { refusal(404, "No endpoints found that support image input") } else { ANSWER }
    });
    let part = json!({"type": "image_url", "image_url": {"url": "https://llm.example/cat.png"}});
    let with_images = scenario.traffic(&json!({"messages": [{"role": "user", "content": [part]}]}), 100, 3_000, 5_000);
    assert!(with_images.iter().all(|request| request.target() == "b"));
    assert_eq!(scenario.ask(json!({})).target(), "a");
}

#[test]
fn a_fallback_that_only_the_catalog_thinks_blind_is_tried_last() {
    let targets = json!({"b": {"base_model": "deepseek/deepseek-v4-pro"}, "c": {"provider": "b"}});
    let mut scenario = outage(json!({"targets": targets, "routes": {"*": {"targets": ["a", "b", "c"]}}}), |_| ANSWER);
    let part = json!({"type": "image_url", "image_url": {"url": "https://llm.example/cat.png"}});
    let with_image = json!({"messages": [{"role": "user", "content": [part]}]});
    assert_eq!(scenario.ask(with_image.clone()).target(), "c");
    assert_eq!(scenario.calls_to("b"), 0);
    scenario.always("c", refusal(503, "Down"));
    assert_eq!(bodies_for(&mut scenario, with_image)[0]["messages"][0]["content"][0], part);
}

#[test]
fn a_field_that_is_unknown_in_one_place_and_a_limit_for_whole_replies_hold_for_nobody_else() {
    let mut scenario = outage(json!({}), |body| match body {
        _ if body["thinking"] == json!({"kind": "off", "display": "all"}) => {
            refusal(400, "thinking.display: Extra inputs are not permitted")
        }
        _ if body["max_tokens"].as_u64() > Some(4096) && body["stream"] != true => {
            refusal(400, "Requests with max_tokens > 4096 must have stream=true")
        }
        _ => ANSWER,
    });
    assert_eq!(bodies_for(&mut scenario, json!({"thinking": {"kind": "off", "display": "all"}})).len(), 2);
    assert_eq!(bodies_for(&mut scenario, json!({"max_tokens": 9000})).len(), 2);
    let good = json!({"thinking": {"kind": "on", "display": "all"}, "max_tokens": 9000, "stream": true});
    let sent = bodies_for(&mut scenario, good.clone()).remove(0);
    assert_eq!(merged(sent.clone(), good), sent);
}

#[test]
fn a_refused_label_is_learned_for_all_of_its_shape() {
    let mut scenario =
        outage(json!({}), |body| if body["seed"].is_u64() { refusal(400, "No 'seed' here") } else { ANSWER });
    assert_eq!([1, 2, 345].map(|seed| bodies_for(&mut scenario, json!({"seed": seed})).len()), [2, 1, 1]);

    let is_long = |body: &Value| body["user"].as_str().is_some_and(|user| user.len() > 64);
    let mut scenario = outage(json!({}), move |body| if is_long(body) { refusal(400, "Bad 'user'") } else { ANSWER });
    bodies_for(&mut scenario, json!({"user": "x".repeat(65)}));
    assert_eq!(bodies_for(&mut scenario, json!({"user": "ann"}))[0]["user"], "ann");
}

#[test]
fn a_target_that_has_learned_to_ask_for_a_schema_in_words_stays_the_last_resort() {
    let third = json!({"targets": {"c": {"provider": "b"}}, "routes": {"*": {"targets": ["a", "b", "c"]}}});
    let has_schema = |body: &Value| body["response_format"]["type"] == "json_schema";
    let mut scenario =
        outage(third, move |body| if has_schema(body) { refusal(400, "No 'json_schema'") } else { ANSWER });
    let schema = json!({"name": "reply", "schema": {"type": "object"}});
    let asked = json!({"response_format": {"type": "json_schema", "json_schema": schema}});
    scenario.always("c", refusal(500, "Oops"));
    assert_eq!(scenario.ask(asked.clone()).target(), "b");
    scenario.always("c", ANSWER);
    let calls = scenario.calls_to("b");
    assert_eq!(scenario.ask(asked).target(), "c");
    assert_eq!(scenario.calls_to("b"), calls);
}

#[test]
fn refused_content_is_known_by_its_form() {
    let errors = [
        json!({"code": "data_inspection_failed", "message": "No."}),
        json!({"code": "1301", "message": "系统检测到输入或生成内容可能包含不安全或敏感内容"}),
        json!({"message": "Your request was rejected as a result of our safety system."}),
    ];
    for error in errors {
        let mut scenario = outage(json!({}), move |_| Act::Refuse(400, json!({"error": error})));
        assert_eq!(scenario.ask(json!({"seed": 1})).header(":status"), "400");
        assert_eq!(scenario.calls_to("b"), 1);
    }
    let said = "Invalid request: unknown parameter 'safety_identifier'";
    let mut scenario =
        outage(json!({}), |body| if body["safety_identifier"].is_null() { ANSWER } else { refusal(400, said) });
    assert_eq!(bodies_for(&mut scenario, json!({"safety_identifier": "x"})).len(), 2);
}
