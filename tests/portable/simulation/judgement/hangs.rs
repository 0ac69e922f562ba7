//! A target that hangs is avoided within seconds, and one that is only slow is left alone.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Answered, Scenario, refusal};
use crate::test;

pub fn kinds() -> [Value; 2] {
    [json!({}), json!({"stream": true})]
}

pub fn with_history(settings: Value, fields: &Value, takes: u64) -> Scenario {
    let mut scenario = Scenario::new(settings);
    scenario.always("a", Act::AnswerAfter(takes));
    scenario.traffic(fields, takes, 5 * takes, 2 * takes);
    scenario
}

/// How long after the first request the last one came that went unanswered.
fn unanswered_for(requests: &[Answered]) -> u64 {
    let last = requests.iter().rfind(|request| request.target().is_empty());
    last.map_or(0, |last| last.asked_at - requests[0].asked_at)
}

#[test]
fn callers_with_a_short_timeout_are_answered_again_within_15_seconds_and_then_always() {
    for (fields, interval) in kinds().into_iter().flat_map(|fields| [(fields.clone(), 500), (fields, 3_000)]) {
        let mut scenario = with_history(json!({}), &fields, 1_000);
        scenario.always("a", Act::Hang);
        let requests = scenario.traffic(&fields, interval, 120_000, 3_000);
        assert!((1..12_000).contains(&unanswered_for(&requests)), "{}", unanswered_for(&requests));
        assert!(!scenario.is_usable("a"));

        scenario.always("a", ANSWER);
        let requests = scenario.traffic(&fields, interval, 30_000, 3_000);
        assert_eq!((unanswered_for(&requests), requests.last().unwrap().target()), (0, "a"));
    }
}

#[test]
fn with_no_history_a_hang_is_avoided_within_13_seconds() {
    for (fields, patience) in kinds().into_iter().flat_map(|fields| [(fields.clone(), 3_000), (fields, 20_000)]) {
        let mut scenario = Scenario::new(json!({}));
        scenario.always("a", Act::Hang);
        let requests = scenario.traffic(&fields, 500, 180_000, patience);
        let longest = if patience > 13_000 { 0 } else { 13_000 };
        assert!(unanswered_for(&requests) <= longest, "{}", unanswered_for(&requests));
        assert_eq!(requests[80].header("x-fusebox-failover"), "a=timeout");
        assert!(!scenario.is_usable("a"));
    }
}

#[test]
fn a_target_that_hangs_for_streams_alone_is_found_too() {
    let stream = json!({"stream": true});
    let mut scenario = with_history(json!({}), &stream, 1_000);
    scenario.script("a", |body| if body["stream"] == true { Act::Hang } else { ANSWER });
    assert!(unanswered_for(&scenario.traffic(&stream, 500, 60_000, 3_000)) < 12_000);
}

#[test]
fn a_model_that_always_takes_90_seconds_is_left_alone() {
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", Act::AnswerAfter(90_000));
    let first = scenario.traffic(&json!({}), 5_000, 100_000, 200_000);
    assert!(first.iter().all(|request| !request.target().is_empty()) && scenario.is_usable("a"));

    let checks = scenario.checks();
    scenario.wait(100_000);
    let later = scenario.traffic(&json!({}), 5_000, 200_000, 200_000);
    assert!(later.iter().all(|request| request.target() == "a"));
    assert_eq!(scenario.checks(), checks);
}

#[test]
fn streams_and_whole_replies_have_their_own_times_and_a_large_request_gets_longer() {
    let [whole, stream] = kinds();
    let mut scenario = with_history(json!({}), &stream, 300);
    scenario.script("a", |body| Act::AnswerAfter(if body["stream"] == true { 300 } else { 8_000 }));
    scenario.traffic(&whole, 8_000, 24_000, 60_000);
    scenario.traffic(&whole, 1_000, 5_000, 60_000);
    scenario.always("a", Act::AnswerAfter(6_000));
    scenario.traffic(&json!({"stream": true, "padding": "x".repeat(1 << 20)}), 1_000, 3_000, 60_000);
    assert_eq!((scenario.checks(), scenario.calls_to("b")), (1, 0), "only the first whole reply has no history");
}

#[test]
fn an_impatient_caller_or_a_few_long_answers_take_nothing_from_the_others() {
    for (history, takes, patience) in [(true, 1_000, 100), (false, 8_000, 3_000), (true, 100_000, 3_000)] {
        let mut scenario = if history { with_history(json!({}), &json!({}), 1_000) } else { Scenario::new(json!({})) };
        let usual = if history { 1_000 } else { takes };
        scenario.script("a", move |body| Act::AnswerAfter(if body["user"] == "hasty" { takes } else { usual }));
        scenario.traffic(&json!({"user": "hasty"}), 500, 90_000, patience);
        assert_eq!((scenario.requests_to("b"), scenario.ask(json!({})).target()), (0, "a"), "{takes}");
    }
}

#[test]
fn it_can_be_turned_off() {
    let mut scenario = with_history(json!({"breaker": {"detect_hangs": false}}), &json!({}), 1_000);
    scenario.always("a", Act::Hang);
    scenario.traffic(&json!({}), 500, 50_000, 3_000);
    assert_eq!((scenario.checks(), scenario.calls_to("b")), (0, 0));
}

#[test]
fn the_fastest_target_gets_most_traffic_and_a_change_is_noticed() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"strategy": "fastest"}}}));
    for (slow, fast) in [("a", "b"), ("b", "a")] {
        scenario.always(slow, Act::AnswerAfter(900));
        scenario.always(fast, Act::AnswerAfter(200));
        scenario.traffic(&json!({}), 100, 30_000, 5_000);
        let requests = scenario.traffic(&json!({}), 100, 40_000, 5_000);
        let to_slow = requests.iter().filter(|request| request.target() == slow).count();
        assert!((5..50).contains(&to_slow), "{to_slow} of 400 went to {slow}");
    }
}

#[test]
fn a_target_that_passes_the_model_through_is_checked_with_the_model_that_hangs() {
    let fields = json!({"model": "hanging"});
    let mut scenario = Scenario::new(json!({"targets": {"a": {"model": "*"}}}));
    scenario.always("hanging", Act::Hang);
    let requests = scenario.traffic(&fields, 500, 180_000, 3_000);
    assert_eq!((requests.last().unwrap().target(), scenario.is_usable("a")), ("b", false));
    assert!(scenario.checks() > 0 && scenario.calls.iter().all(|call| ["hanging", "b"].contains(&&*call.target)));
}

#[test]
fn a_check_that_waits_behind_long_answers_leaves_a_routes_only_target_usable() {
    let mut scenario = with_history(json!({"routes": {"*": {"targets": ["a"]}}}), &json!({}), 200);
    scenario.always("a", Act::AnswerAfter(30_000));
    let requests = scenario.traffic(&json!({}), 3_000, 27_000, 60_000);
    assert!(scenario.checks() > 0 && requests.iter().all(|request| request.target() == "a"));
}

#[test]
fn a_hang_that_fills_every_slot_is_found() {
    let settings = json!({"targets": {"a": {"max_concurrency": 4}}, "routes": {"*": {"spill_after": "500ms"}}});
    let mut scenario = with_history(settings, &json!({}), 1_000);
    scenario.always("a", Act::Hang);
    assert!(unanswered_for(&scenario.traffic(&json!({}), 250, 60_000, 3_000)) < 12_000);
}

#[test]
fn a_lone_request_after_a_start_is_answered_within_15_seconds() {
    for fields in kinds() {
        let mut scenario = Scenario::new(json!({}));
        scenario.always("a", Act::Hang);
        let answered = scenario.ask(fields);
        assert_eq!((answered.target(), answered.header("x-fusebox-failover")), ("b", "a=timeout"));
        assert!(answered.took() < 12_500, "{}", answered.took());
    }
}

#[test]
fn requests_that_wait_move_as_soon_as_the_hang_is_found() {
    for fields in kinds() {
        let mut scenario = with_history(json!({}), &fields, 1_000);
        scenario.always("a", Act::Hang);
        let requests = scenario.traffic(&fields, 250, 20_000, 900_000);
        let first_to_move = requests.iter().filter_map(|request| request.ended_at).min().unwrap();
        assert!(first_to_move < requests[0].asked_at + 10_000);
        for request in requests {
            assert!(request.target() == "b" && request.ended_at < Some(first_to_move.max(request.asked_at) + 1_500));
        }
    }
}

#[test]
fn two_targets_that_hang_are_both_raced() {
    let third = json!({"providers": {"c": {"base_url": "http://127.0.0.1:1/v1"}}, "targets": {"c": {"provider": "c"}}});
    let mut scenario = Scenario::with([third, json!({"routes": {"*": {"targets": ["a", "b", "c"]}}})]);
    ["a", "b"].into_iter().for_each(|name| scenario.always(name, Act::Hang));
    let answered = scenario.ask(json!({}));
    assert!(answered.target() == "c" && answered.took() < 25_000, "{}", answered.took());
}

#[test]
fn a_reply_that_takes_400_seconds_is_delivered() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", |body| if body["max_tokens"] == 1 { ANSWER } else { Act::AnswerAfter(400_000) });
    assert_eq!((scenario.ask(json!({})).target(), scenario.requests_to("b")), ("a", 0));

    let mut alone = Scenario::new(json!({"routes": {"*": {"targets": ["a"]}}}));
    alone.always("a", Act::AnswerAfter(400_000));
    assert!(kinds().into_iter().all(|fields| alone.ask(fields).header(":status") == "200"));
    assert_eq!(alone.stat(&["fusebox_breaker_state"]), 0);
}

#[test]
fn a_server_that_is_busy_for_25_seconds_is_not_blamed() {
    for has_history in [false, true] {
        let mut scenario =
            if has_history { with_history(json!({}), &json!({}), 200) } else { Scenario::new(json!({})) };
        let (clock, free_at) = (scenario.clock(), scenario.now() + 25_000);
        scenario.script("a", move |_| Act::AnswerAfter(free_at.saturating_sub(clock()) + 200));
        let requests = scenario.traffic(&json!({}), 1_000, 30_000, 60_000);
        assert!(requests.iter().all(|request| request.header(":status") == "200"));
        assert_eq!(requests.last().unwrap().target(), "a");
        let report = scenario.read("/fusebox/status").1;
        assert_eq!((&report["changes"], &report["targets"][0]["errors"]), (&json!([]), &json!(0)));
        assert_eq!((&report["status"], &report["targets"][0]["last_error"]), (&json!("healthy"), &Value::Null));
    }
}

#[test]
fn a_silence_opens_the_breaker_once_an_sdk_would_have_given_up_and_ends_without_traffic() {
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", Act::Hang);
    scenario.ask(json!({}));
    scenario.wait(570_000);
    assert_eq!([scenario.stat(&["fusebox_silent"]), scenario.stat(&["fusebox_breaker_state"])], [1, 0]);
    scenario.wait(40_000);
    assert!(scenario.stat(&["fusebox_breaker_state"]) > 0);
    scenario.always("a", ANSWER);
    scenario.wait(20_000);
    assert!(scenario.is_usable("a"));
}

#[test]
fn a_stream_without_a_first_word_gets_a_rival_after_two_minutes_and_a_written_limit_cuts_it() {
    for (timeouts, took, outcome) in
        [(json!({"response": "600s"}), 120, "cancelled"), (json!({"first_token": "200s"}), 200, "timeout")]
    {
        let mut scenario = Scenario::new(json!({"timeouts": timeouts}));
        scenario.script("a", |body| if body["max_tokens"] == 1 { ANSWER } else { Act::Hang });
        assert_eq!(scenario.ask(json!({"stream": true})).took() / 1_000, took);
        assert_eq!(scenario.stat(&["fusebox_attempts_total", "target=a", outcome]), 1);
    }
}

#[test]
fn a_request_whose_limit_cannot_pay_for_a_race_leaves_the_hang_after_two_minutes() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"max_cost_usd": 0.003}}}));
    scenario.always("a", Act::Hang);
    let answered = scenario.ask(json!({"max_tokens": 1_000}));
    assert_eq!((answered.target(), answered.took() / 1_000), ("b", 120));
}

#[test]
fn one_whole_reply_that_hangs_alone_still_fails_over_before_its_deadline() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", |body| if body["max_tokens"] == 1 { ANSWER } else { Act::Hang });
    let answered = scenario.ask(json!({}));
    assert_eq!((answered.target(), answered.took() / 1_000), ("b", 480));
}

#[test]
fn a_rivals_refusal_does_not_end_a_request_that_the_first_target_answers() {
    let filtered = Act::Refuse(400, json!({"error": {"code": "content_filter", "message": "Blocked"}}));
    for no in [filtered, refusal(400, "Unknown field")] {
        let mut scenario = Scenario::new(json!({}));
        scenario.always("a", Act::AnswerAfter(18_000));
        scenario.always("b", no);
        let answered = scenario.ask(json!({}));
        assert_eq!((answered.header(":status"), answered.target(), scenario.requests_to("b") > 0), ("200", "a", true));
    }
}

#[test]
fn an_only_target_that_loads_its_model_is_not_down() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"targets": ["a"]}}}));
    scenario.always("a", Act::AnswerAfter(25_000));
    scenario.send(json!({}), 60_000);
    scenario.wait(24_000);
    let report = scenario.read("/fusebox/status").1;
    assert_eq!((&report["status"], &report["incidents"]), (&json!("degraded"), &json!([])));
}
