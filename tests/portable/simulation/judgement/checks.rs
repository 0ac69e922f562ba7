//! How soon a recovery is noticed, and what `check_every` finds without a user's request.

use serde_json::json;

use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

/// How long the target stays unused after an outage of that length.
fn unused_after(outage: u64, failure: Act, mut scenario: Scenario) -> u64 {
    scenario.always("a", failure);
    scenario.traffic(&json!({}), 250, outage, 60_000);
    scenario.always("a", ANSWER);
    let requests = scenario.traffic(&json!({}), 250, 40_000, 60_000);
    requests.iter().find(|request| request.target() == "a").unwrap().asked_at - requests[0].asked_at
}

#[test]
fn a_target_that_fails_quickly_is_back_within_15_seconds_and_one_whose_probes_are_dear_may_take_longer() {
    let longest = |settings: serde_json::Value, failure: Act| {
        let outages = [60_000, 70_000, 80_000];
        outages.map(|outage| unused_after(outage, failure.clone(), Scenario::new(settings.clone()))).into_iter().max()
    };
    assert!(longest(json!({}), refusal(503, "Down")) < Some(15_000));
    assert!(longest(json!({"breaker": {"max_recovery_timeout": "30s"}}), refusal(503, "Down")) > Some(15_000));
    let slow = json!({"timeouts": {"response": "2s"}, "breaker": {"detect_hangs": false}});
    assert!(longest(slow, Act::Hang) > Some(15_000));
}

#[test]
fn checks_find_a_dead_standby_and_are_paid_for() {
    let mut scenario = Scenario::new(json!({"targets": {"a": {"check_every": "10s"}, "b": {"check_every": "10s"}}}));
    scenario.traffic(&json!({}), 1_000, 35_000, 5_000);
    assert_eq!((scenario.checks(), scenario.calls_to("b")), (3, 3), "a target in use needs no check");
    assert_eq!(scenario.stat(&["fusebox_cost_nanousd_total", "target=b"]), 3 * 26_000);
    assert_eq!(scenario.stat(&["fusebox_checks_nanousd_total"]), 3 * 26_000);

    scenario.always("b", refusal(500, "Oops"));
    scenario.wait(15_000);
    assert!(!scenario.is_usable("b"));
}

#[test]
fn checks_find_a_recovered_primary_and_no_user_probes_it() {
    for outage in [refusal(503, "Down"), refusal(401, "Incorrect API key")] {
        let mut scenario = Scenario::new(json!({"targets": {"a": {"check_every": "2s"}}}));
        scenario.always("a", outage);
        scenario.traffic(&json!({}), 250, 5_000, 5_000);
        let by_users = |scenario: &Scenario| scenario.calls_to("a") - scenario.checks();
        let before = by_users(&scenario);
        scenario.traffic(&json!({}), 250, 100_000, 5_000);
        assert_eq!(by_users(&scenario), before);

        scenario.always("a", ANSWER);
        scenario.wait(3_500);
        assert!(scenario.is_usable("a"));
    }
}

#[test]
fn a_check_that_is_rejected_blames_no_one_and_leaves_probing_to_users() {
    let mut scenario = Scenario::new(json!({"targets": {"a": {"check_every": "2s"}}}));
    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 250, 5_000, 5_000);
    scenario.script("a", |body| if body["seed"].is_null() { refusal(400, "Too short") } else { ANSWER });
    assert_eq!(scenario.traffic(&json!({}), 250, 25_000, 5_000).last().unwrap().target(), "a");
    scenario.wait(60_000);
    assert!(scenario.is_usable("a") && scenario.stat(&["fusebox_checks_total", "outcome=rejected"]) > 20);
}

#[test]
fn a_check_keeps_to_a_wait_that_the_provider_asked_for() {
    let mut scenario = Scenario::new(json!({"targets": {"a": {"check_every": "1s"}}}));
    scenario.always("a", Act::RateLimit(60));
    scenario.ask(json!({}));
    scenario.wait(59_000);
    assert_eq!(scenario.checks(), 0);
}

#[test]
fn a_slow_standby_stays_usable() {
    let mut scenario = Scenario::new(json!({"targets": {"b": {"check_every": "1s"}}}));
    scenario.always("b", Act::AnswerAfter(90_000));
    scenario.wait(600_000);
    assert!(scenario.checks() > 5 && scenario.is_usable("b"));
}

#[test]
fn a_check_moves_on_from_an_api_that_the_key_lacks() {
    let apis = json!({"providers": {"b": {"apis": ["chat", "completions"]}}, "targets": {"b": {"check_every": "1s"}}});
    let mut scenario = Scenario::new(apis);
    scenario.script("b", |body| if body["prompt"].is_null() { refusal(401, "Missing scopes") } else { ANSWER });
    scenario.wait(30_000);
    assert!(scenario.checks() > 10 && scenario.is_usable("b"));
}

fn states(scenario: &mut Scenario) -> [String; 2] {
    let report = scenario.read("/fusebox/status").1;
    [0, 1].map(|position| report["targets"][position]["state"].as_str().unwrap().to_owned())
}

#[test]
fn a_fallback_is_untried_until_it_is_checked_after_a_minute_and_then_each_hour() {
    let mut scenario = Scenario::new(json!({"targets": {"unrouted": {"provider": "a"}}}));
    scenario.traffic(&json!({}), 1_000, 58_000, 5_000);
    assert_eq!((states(&mut scenario), scenario.checks()), (["closed".into(), "untried".into()], 0));
    assert_eq!(scenario.read("/fusebox/status").1["findings"], json!([]));
    scenario.wait(3_000);
    assert_eq!((states(&mut scenario), scenario.checks()), (["closed".into(), "closed".into()], 1));
    scenario.wait(3_500_000);
    let age = scenario.read("/v1/health").1["last_heard_ms_ago"].as_u64().unwrap();
    assert_eq!((age / 10_000, scenario.checks()), (350, 1));
    scenario.wait(110_000);
    assert_eq!((scenario.calls_to("b"), scenario.checks()), (2, 3));
}

#[test]
fn a_fallback_with_a_wrong_key_or_model_is_found_before_it_is_needed() {
    let unknown = Act::Refuse(404, json!({"error": {"code": "model_not_found"}}));
    for (failure, reason) in
        [(refusal(401, "Incorrect API key"), "auth"), (refusal(401, "No"), "auth"), (unknown, "unknown_model")]
    {
        let mut scenario = Scenario::new(json!({}));
        scenario.always("b", failure);
        scenario.wait(70_000);
        let report = scenario.read("/fusebox/status").1;
        assert_eq!(
            (&report["status"], &report["targets"][1]["last_error"]["reason"]),
            (&json!("degraded"), &json!(reason))
        );
        scenario.always("b", ANSWER);
        scenario.wait(80_000);
        assert_eq!(scenario.read("/v1/health").1["status"], "healthy", "{reason}");
    }
}

#[test]
fn a_server_that_fails_in_every_api_but_its_own_is_not_blamed() {
    let mut scenario = Scenario::new(json!({"providers": {"b": {"apis": ["chat", "completions"]}}}));
    scenario.script("b", |body| if body["prompt"].is_null() { refusal(500, "No chat template") } else { ANSWER });
    scenario.wait(70_000);
    assert_eq!(scenario.read("/fusebox/status").1["targets"][1]["last_error"], json!(null));
    assert_eq!(states(&mut scenario)[1], "closed");
}

#[test]
fn health_comes_back_without_traffic_unless_checks_are_off() {
    for (settings, status) in [(json!({}), "healthy"), (json!({"targets": {"b": {"check_every": "off"}}}), "degraded")]
    {
        for span in [100, 5_000] {
            let mut scenario = Scenario::new(settings.clone());
            scenario.ask(json!({}));
            ["a", "b"].into_iter().for_each(|name| scenario.always(name, refusal(503, "Down")));
            scenario.traffic(&json!({}), 100, span, 60_000);
            ["a", "b"].into_iter().for_each(|name| scenario.always(name, ANSWER));
            scenario.wait(90_000);
            assert_eq!(scenario.read("/v1/health").1["status"], status);
        }
    }
}

#[test]
fn a_dear_model_is_checked_less_often() {
    let mut scenario = Scenario::new(json!({"targets": {"b": {"price": {"input": 20, "output": 50}}}}));
    scenario.wait(6_000_000);
    assert_eq!([scenario.calls_to("a"), scenario.calls_to("b")], [2, 1]);
}

#[test]
fn a_target_that_passes_the_model_through_is_checked_with_a_cheap_one() {
    let passing = json!({"providers": {"b": {"kind": "openai"}}, "targets": {"b": {"model": "*"}}});
    let mut scenario = Scenario::new(passing);
    scenario.always("gpt-oss-20b", Act::Refuse(404, json!({"error": {"code": "model_not_found"}})));
    scenario.wait(62_000);
    assert_eq!(scenario.read("/v1/health").1["status"], "healthy");
    assert!(scenario.calls.iter().any(|call| !["a", "gpt-oss-20b"].contains(&&*call.target)), "it asks for the next");
}

#[test]
fn a_pools_dead_key_is_checked_without_blame_for_its_target() {
    let mut scenario = Scenario::new(json!({"providers": {"a": {"api_keys": [{"env": "ONE"}, {"env": "OTHER"}]}}}));
    let mut acts = [refusal(401, "Incorrect API key"), ANSWER].into_iter();
    scenario.script("a", move |_| acts.next().unwrap_or(refusal(401, "Incorrect API key")));
    assert_eq!(scenario.ask(json!({})).target(), "a");
    for _ in 0..40 {
        scenario.wait(5_000);
        assert_eq!(states(&mut scenario)[0], "key trouble");
    }
    assert_eq!(scenario.calls_to("a"), 2 + 3);
    scenario.always("a", ANSWER);
    scenario.wait(60_000);
    assert_eq!(states(&mut scenario)[0], "closed");
}
