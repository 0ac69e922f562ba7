//! Hangs that only real requests show, and the race for a stream that has stopped in mid-answer.

use serde_json::{Value, json};

use super::hangs::{kinds, with_history};
use crate::simulation::provider::{self, complete_text};
use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::simulation::stream::Part;
use crate::test;

/// Sends three words at once, and the rest after `pause`.
fn pausing(pause: u64) -> impl FnMut(&Value) -> Act {
    move |body| {
        let parts = provider::answer(body, provider::ANSWER, &json!({"prompt_tokens": 1, "completion_tokens": 8}));
        let delay = |number| if number < 5 || body["max_tokens"] == 1 { 10 } else { pause };
        Act::Send(parts.into_iter().enumerate().map(|(number, part)| (delay(number), part)).collect())
    }
}

#[test]
fn streams_that_all_stall_after_their_first_words_are_finished_elsewhere_and_no_more_are_sent() {
    let stream = json!({"stream": true});
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", pausing(3_600_000));
    let requests = scenario.traffic(&stream, 1_000, 120_000, 900_000);
    for request in &requests {
        assert_eq!(complete_text(&request.body).as_deref(), Some(provider::ANSWER));
        assert!(request.took() < 20_000, "{}", request.took());
    }
    assert!(requests.iter().filter(|request| request.target() == "a").count() < 20);
    assert!(scenario.requests_to("a") < 32 && !scenario.is_usable("a"), "{}", scenario.requests_to("a"));

    scenario.always("a", ANSWER);
    assert_eq!(scenario.ask(json!({})).target(), "a", "whole replies never stalled");
    assert_eq!(scenario.traffic(&stream, 1_000, 32_000, 900_000).last().unwrap().target(), "a");
    assert!(scenario.is_usable("a"));
}

#[test]
fn prompts_that_hang_while_checks_are_answered_are_found_and_so_is_the_recovery() {
    for fields in kinds() {
        let mut scenario = with_history(json!({}), &fields, 1_000);
        scenario.script("a", |body| if body["max_tokens"] == 1 { ANSWER } else { Act::Hang });
        let requests = scenario.traffic(&fields, 1_000, 120_000, 900_000);
        assert!(requests.iter().all(|request| request.target() == "b" && request.took() < 34_000));
        assert!(scenario.requests_to("a") < 45, "{}", scenario.requests_to("a"));
        assert_eq!(scenario.read("/fusebox/status").1["targets"][0]["state"], "silent");

        scenario.always("a", ANSWER);
        assert_eq!(scenario.traffic(&fields, 1_000, 32_000, 900_000).last().unwrap().target(), "a");
    }
}

#[test]
fn a_model_that_has_only_become_slow_wins_its_traffic_back() {
    for fields in kinds() {
        let mut scenario = with_history(json!({}), &fields, 1_000);
        scenario.script("a", |body| if body["max_tokens"] == 1 { ANSWER } else { Act::AnswerAfter(100_000) });
        scenario.traffic(&fields, 2_000, 300_000, 900_000);
        let before = scenario.requests_to("b");
        scenario.traffic(&fields, 2_000, 200_000, 900_000);
        assert_eq!((scenario.requests_to("b"), &scenario.read("/fusebox/status").1["changes"]), (before, &json!([])));
    }
}

#[test]
fn one_stream_that_pauses_goes_on_by_itself() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", pausing(100_000));
    let answered = scenario.ask(json!({"stream": true}));
    assert_eq!((complete_text(&answered.body).as_deref(), scenario.requests_to("b")), (Some(provider::ANSWER), 0));
}

#[test]
fn a_stream_that_goes_on_before_its_rival_has_a_word_keeps_its_answer() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", pausing(125_000));
    scenario.always("b", Act::AnswerAfter(8_000));
    let answered = scenario.ask(json!({"stream": true}));
    assert_eq!(complete_text(&answered.body).as_deref(), Some(provider::ANSWER));
    let attempts = |target, outcome| scenario.stat(&["fusebox_attempts_total", target, outcome]);
    assert_eq!([attempts("target=a", "outcome=ok"), attempts("target=b", "outcome=cancelled")], [1, 1]);
}

#[test]
fn a_stream_that_nobody_can_continue_may_pause_for_as_long_as_an_sdk_allows() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"resume": false}}}));
    scenario.script("a", pausing(590_000));
    assert_eq!(complete_text(&scenario.ask(json!({"stream": true})).body).as_deref(), Some(provider::ANSWER));
}

#[test]
fn a_rival_that_does_not_join_or_breaks_off_takes_nothing_from_a_stream_that_only_pauses() {
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 8});
    for (text, parts) in [("Something else altogether, and at some length", usize::MAX), (provider::ANSWER, 4)] {
        let mut scenario = Scenario::new(json!({}));
        scenario.script("a", pausing(140_000));
        let usage = usage.clone();
        scenario.script("b", move |body| {
            let sent = provider::answer(body, text, &usage).into_iter().take(parts);
            Act::Send(sent.chain([Part::Reset]).map(|part| (10, part)).collect())
        });
        let answered = scenario.ask(json!({"stream": true}));
        assert_eq!(complete_text(&answered.body).as_deref(), Some(provider::ANSWER), "{text}");
        assert!(scenario.requests_to("a") == 1 && scenario.requests_to("b") > 1);
    }
}

#[test]
fn a_rival_that_did_not_join_during_a_pause_still_rescues_a_later_break() {
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 8});
    let mut scenario = Scenario::new(json!({}));
    let mut source = pausing(140_000);
    scenario.script("a", move |body| {
        let Act::Send(parts) = source(body) else { panic!("a pause is sent in parts") };
        Act::Send(parts.into_iter().take(6).chain([(141_000, Part::Reset)]).collect())
    });
    let (clock, goes_on_at) = (scenario.clock(), scenario.now() + 140_000);
    scenario.script("b", move |body| {
        let unjoined = provider::answer(body, "Something else altogether, and at some length", &usage);
        if clock() < goes_on_at { Act::Send(unjoined.into_iter().map(|part| (10, part)).collect()) } else { ANSWER }
    });
    let answered = scenario.ask(json!({"stream": true}));
    assert_eq!((complete_text(&answered.body).as_deref(), scenario.requests_to("b")), (Some(provider::ANSWER), 3));
}

#[test]
fn a_rival_that_reasons_before_it_joins_has_not_stalled_and_is_not_taken_for_slow() {
    let stream = json!({"stream": true});
    let routes = json!({"routes": {"back": {"targets": ["b", "a"]}}});
    for b in [json!({"provider": "b"}), json!({"timeouts": {"first_token": 10}})] {
        let mut scenario = Scenario::with([routes.clone(), json!({"targets": {"b": b}})]);
        let to_b = json!({"stream": true, "model": "back"});
        scenario.traffic(&to_b, 200, 1_000, 5_000);
        scenario.script("a", pausing(3_600_000));
        scenario.script("b", |body| {
            let thought = json!({"id": "c", "choices": [{"index": 0, "delta": {"reasoning_content": "Hm. "}}]});
            let think = |step: u64| (step * 500, Part::Body(format!("data: {thought}\n\n").into(), false));
            let mut parts = provider::answer(body, provider::ANSWER, &json!({})).into_iter();
            let head = parts.next().map(|head| (10, head));
            Act::Send(head.into_iter().chain((1..80).map(think)).chain(parts.map(|part| (40_000, part))).collect())
        });
        let requests: Vec<_> =
            (0..3).map(|seed| scenario.send(json!({"stream": true, "seed": seed}), 900_000)).collect();
        scenario.wait(45_000);
        assert!(scenario.is_usable("b"));
        for request in requests {
            assert_eq!(complete_text(&scenario.response_to(request).body).as_deref(), Some(provider::ANSWER));
        }

        scenario.always("a", ANSWER);
        scenario.traffic(&stream, 1_000, 32_000, 900_000);
        scenario.always("b", Act::Hang);
        assert!(scenario.ask(to_b).took() < 15_000);
    }
}

#[test]
fn a_trial_with_a_long_answer_does_not_put_off_the_finding_of_the_next_hang() {
    let stream = json!({"stream": true});
    let mut scenario = with_history(json!({}), &stream, 200);
    scenario.script("a", pausing(3_600_000));
    scenario.traffic(&stream, 10, 30, 900_000);
    scenario.script("a", |body| {
        let parts = provider::answer(body, &"word ".repeat(1_000), &json!({}));
        Act::Send(parts.into_iter().zip(1..).map(|(part, number)| (number * 40, part)).collect())
    });
    scenario.wait(6_000);
    assert_eq!(scenario.ask(stream.clone()).target(), "b");
    scenario.wait(45_000);
    assert!(scenario.is_usable("a"));

    scenario.always("a", Act::Hang);
    let answered = scenario.ask(stream);
    assert!(answered.target() == "b" && answered.took() < 10_000, "{}", answered.took());
}

#[test]
fn a_hang_is_found_though_the_target_rejects_its_checks() {
    for rejects_plain_ones in [false, true] {
        let mut scenario = with_history(json!({}), &json!({}), 1_000);
        scenario.script("a", move |body| {
            let is_plain = body["messages"][0]["content"] == "Say OK.";
            if body["seed"].is_null() && (rejects_plain_ones || !is_plain) { refusal(400, "No") } else { Act::Hang }
        });
        let requests = scenario.traffic(&json!({}), 1_000, 4_000, 900_000);
        let longest = if rejects_plain_ones { 34_000 } else { 12_000 };
        assert!(requests.iter().all(|request| request.target() == "b" && request.took() < longest));
    }
}

#[test]
fn a_few_long_answers_stay_with_their_target_and_a_call_that_loses_a_race_is_charged() {
    for (takes, target) in [(25_000, "a"), (100_000, "b")] {
        let mut scenario = with_history(json!({}), &json!({}), 1_000);
        let before = scenario.stat(&["fusebox_tokens_total", "target=a", "type=output"]);
        scenario.script("a", move |body| if body["max_tokens"] == 1 { ANSWER } else { Act::AnswerAfter(takes) });
        assert!(scenario.traffic(&json!({}), 10, 30, 900_000).iter().all(|request| request.target() == target));
        let charged = scenario.stat(&["fusebox_tokens_total", "target=a", "type=output"]) - before;
        assert_eq!(charged > 3_000, target == "b", "{charged}");
    }
}

#[test]
fn one_tenants_stalls_move_only_that_tenant_until_another_stalls_too() {
    let tenants = ["one", "two", "three"].map(|name| (name.to_owned(), json!({"key_env": name})));
    let of = |tenant: &str| json!({"user": tenant});
    for (stalling, others_target) in [(&["one"][..], "a"), (&["one", "two"][..], "b")] {
        let mut scenario = with_history(json!({"tenants": Value::from_iter(tenants.clone())}), &of("three"), 1_000);
        scenario
            .script("a", move |body| if stalling.iter().any(|it| body["user"] == *it) { Act::Hang } else { ANSWER });
        for tenant in stalling {
            assert!(scenario.traffic(&of(tenant), 10, 30, 900_000).iter().all(|request| request.target() == "b"));
        }
        assert_eq!(scenario.is_usable("a"), others_target == "a");
        assert_eq!([scenario.ask(of("one")).target(), scenario.ask(of("three")).target()], ["b", others_target]);
    }
}
