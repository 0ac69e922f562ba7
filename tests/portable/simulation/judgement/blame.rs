//! One request, or one caller, never takes a target from everyone. A real outage still does.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

fn coded(status: u16, code: &str) -> Act {
    Act::Refuse(
        status,
        json!({"type": "error", "error": {"type": "error", "message": "No.", "details": {"error_code": code}}}),
    )
}

/// What one request can draw from a healthy target. The last four are in no table.
fn own_troubles() -> Vec<Act> {
    vec![
        coded(403, "organization_media_urls_disabled"),
        refusal(403, "CachedContent not found (or permission denied)"),
        refusal(401, "You have insufficient permissions for this operation. Missing scopes: api.responses.write."),
        coded(404, "image_not_found"),
        refusal(429, "Flex does not have sufficient resources available to fulfill your request."),
        refusal(500, "Error: Jinja Exception: Conversation roles must alternate"),
        refusal(404, "Something that nobody has seen yet"),
        refusal(500, "Something that nobody has seen yet"),
        refusal(502, "Bad Gateway"),
        Act::Reset,
    ]
}

fn tenants() -> Value {
    json!({"tenants": {"good": {"key_env": "good"}, "bad": {"key_env": "bad"}}})
}

fn failing_for_bad(settings: Value, trouble: Act) -> Scenario {
    let mut scenario = Scenario::new(settings);
    scenario.script("a", move |body| if body["user"] == "bad" { trouble.clone() } else { ANSWER });
    scenario
}

#[test]
fn only_the_request_that_is_refused_moves_on() {
    for (trouble, varies) in own_troubles().into_iter().flat_map(|trouble| [(trouble.clone(), false), (trouble, true)])
    {
        let mut scenario = failing_for_bad(json!({}), trouble);
        for _ in 0..3 {
            assert_eq!(scenario.ask(json!({})).target(), "a");
            for number in 0..if varies { 8 } else { 40 } {
                assert_eq!(scenario.ask(json!({"user": "bad", "seed": number * u8::from(varies)})).target(), "b");
            }
            assert!(scenario.is_usable("a"));
        }
    }
}

#[test]
fn a_first_request_that_is_refused_for_an_unclear_reason_rests_nothing() {
    for trouble in own_troubles() {
        let mut scenario = failing_for_bad(json!({}), trouble);
        assert_eq!(scenario.ask(json!({"user": "bad"})).target(), "b");
        assert_eq!(scenario.ask(json!({})).target(), "a");
    }
}

#[test]
fn no_single_tenant_can_open_a_healthy_breaker_whatever_it_sends() {
    for seed in 0..6 {
        let (mut scenario, mut rng) = (Scenario::new(tenants()), fastrand::Rng::with_seed(seed));
        let acts = [own_troubles(), vec![refusal(429, "Slow down"), Act::Hang, ANSWER]].concat();
        let count = acts.len();
        scenario.script("a", move |body| body["seed"].as_u64().map_or(ANSWER, |act| acts[act as usize].clone()));
        for _ in 0..5 {
            assert_eq!(scenario.ask(json!({"user": "good"})).target(), "a", "seed {seed}");
            let favourite = rng.usize(..count);
            for number in 0..100 {
                let act = if rng.u8(..20) == 0 { rng.usize(..count) } else { favourite };
                let fields = json!({"user": "bad", "seed": act, "stream": rng.bool(), "top_p": number});
                scenario.send(fields, rng.u64(1..40_000));
                scenario.wait(rng.u64(..300));
            }
            assert!(scenario.is_usable("a"), "seed {seed}");
        }
    }
}

#[test]
fn an_unmistakable_sign_rests_the_provider_at_once() {
    let codes = ["organization_on_hold", "cmek_key_disabled", "claude_code_key_creator_not_member"];
    let mut signs: Vec<_> = codes.map(|code| (coded(400, code), "auth")).into();
    signs.extend([
        (refusal(401, "Incorrect API key provided"), "auth"),
        (coded(429, "contract_spend_limit_reached"), "quota"),
    ]);
    signs.push((refusal(404, "The model a does not exist"), "unknown_model"));
    for (sign, reason) in signs {
        let mut scenario = failing_for_bad(json!({}), sign);
        scenario.ask(json!({}));
        assert_eq!(scenario.ask(json!({"user": "bad"})).header("x-fusebox-failover"), format!("a={reason}"));
        assert_eq!(scenario.ask(json!({})).header("x-fusebox-failover"), "a=resting");
    }
}

#[test]
fn a_requests_own_retries_confirm_nothing_unless_confirming_is_off() {
    for confirms in [true, false] {
        let settings = json!({"routes": {"*": {"targets": ["a"]}}, "breaker": {"confirm_failures": confirms}});
        let mut scenario = failing_for_bad(settings, refusal(500, "Oops"));
        (0..3).for_each(|_| _ = scenario.ask(json!({"user": "bad"})));
        assert_eq!(scenario.is_usable("a"), confirms);
    }
}

#[test]
fn a_permission_that_a_passing_target_has_lost_fails_over_and_is_found() {
    let mut scenario = Scenario::new(json!({"targets": {"a": {"model": "*"}}}));
    scenario.always("any", refusal(403, "The role is not authorized to perform: bedrock:InvokeModel"));
    assert!(scenario.traffic(&json!({}), 100, 1_000, 5_000).iter().all(|request| request.target() == "b"));
    assert!(!scenario.is_usable("a"));
}

#[test]
fn a_budget_that_is_only_reserved_is_waited_for_or_lets_an_sdk_try_again() {
    for (queue, status) in [(1, "200"), (0, "503")] {
        let target = json!({"budget": {"usd": 1, "per": "day"}, "max_output_tokens": 300_000});
        let route = json!({"targets": ["a"], "queue": {"size": queue}});
        let mut scenario = Scenario::new(json!({"targets": {"a": target}, "routes": {"*": route}}));
        scenario.always("a", Act::AnswerAfter(5_000));
        let requests = scenario.traffic(&json!({"max_tokens": 300_000}), 10, 20, 60_000);
        assert_eq!((requests[1].header(":status"), requests[1].header("x-should-retry")), (status, ""));
    }
}

#[test]
fn the_usage_in_a_failed_reply_is_charged() {
    let mut scenario = Scenario::new(json!({}));
    let choice = json!({"index": 0, "message": {"content": ""}, "finish_reason": "error"});
    scenario.always("a", Act::Refuse(200, json!({"choices": [choice], "usage": {"prompt_tokens": 1000}})));
    assert_eq!(scenario.ask(json!({})).target(), "b");
    assert_eq!(scenario.stat(&["fusebox_cost_nanousd_total", "target=a"]), 1_000_000);
}

#[test]
fn an_operators_rule_is_unmistakable() {
    let rule = json!({"providers": {"a": {"failures": [{"status": 403, "means": "auth"}]}}});
    let mut scenario = failing_for_bad(rule, refusal(403, "Forbidden"));
    scenario.ask(json!({"user": "bad"}));
    assert!(!scenario.is_usable("a"));
}

#[test]
fn a_real_outage_lets_at_most_30_of_1000_requests_through_whoever_sends_them() {
    let outages = [refusal(500, "Oops"), refusal(503, "Down"), refusal(403, "No"), refusal(429, "Busy"), Act::Reset];
    // The settings, who is answered before the outage, who calls during it, and whether their requests differ.
    let callers = [
        (json!({}), "good", ["good"; 2], true),
        (json!({}), "good", ["good"; 2], false),
        (json!({}), "good", ["bad"; 2], false),
        (tenants(), "good", ["good", "bad"], true),
        (tenants(), "good", ["bad"; 2], true),
    ];
    for (outage, (settings, before, during, varies)) in
        outages.iter().flat_map(|it| callers.iter().map(move |c| (it, c)))
    {
        let mut scenario = Scenario::new(settings.clone());
        scenario.ask(json!({"user": before, "seed": 0}));
        scenario.always("a", outage.clone());
        for number in 0..1000 {
            scenario.send(json!({"user": during[number % 2], "seed": number * usize::from(*varies)}), 5_000);
            scenario.wait(4);
        }
        assert!(scenario.calls_to("a") <= 30, "{} calls from {during:?}", scenario.calls_to("a"));
        assert_eq!(
            scenario.is_usable("a"),
            during[0] != *before && matches!(outage, Act::Refuse(500 | 403 | 429, _) | Act::Reset)
        );
    }
}

#[test]
fn a_lone_caller_opens_the_breaker_once_nobody_has_been_answered_for_a_minute() {
    let mut scenario = Scenario::new(tenants());
    scenario.ask(json!({"user": "good"}));
    scenario.always("a", refusal(500, "Oops"));
    scenario.traffic(&json!({"user": "bad"}), 500, 90_000, 5_000);
    assert!(!scenario.is_usable("a"));
}

#[test]
fn a_closed_idle_connection_blames_no_one_but_a_reset_on_a_new_one_does() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"targets": ["a"]}}}));
    scenario.traffic(&json!({}), 1, 16, 5_000);
    let mut resets = std::iter::repeat_n(Act::Reset, 16);
    scenario.script("a", move |_| resets.next().unwrap_or(ANSWER));
    assert!(scenario.traffic(&json!({}), 1, 16, 5_000).iter().all(|request| request.target() == "a"));
    assert!(scenario.is_usable("a"));

    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", Act::Reset);
    scenario.traffic(&json!({}), 100, 500, 5_000);
    assert_eq!((scenario.calls_to("a"), scenario.is_usable("a")), (5, false));
}

#[test]
fn a_429_is_a_rate_limit_though_it_has_the_letters_of_a_tier() {
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", refusal(429, "Rate limit reached for gpt in organization org-reflex on requests per min"));
    scenario.traffic(&json!({}), 100, 1_000, 5_000);
    assert!(!scenario.is_usable("a"));
}
