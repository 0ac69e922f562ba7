//! A target that rejects every request is down, and one that rejects only bad requests is not.

use serde_json::json;

use crate::simulation::scenario::{ANSWER, Scenario, refusal};
use crate::test;

#[test]
fn a_target_that_rejects_a_check_too_is_down_until_it_answers() {
    let words = [(400, "This organization has been disabled."), (400, "Konto gesperrt"), (422, "账户已停用")];
    for (status, words) in words {
        let mut scenario = Scenario::new(json!({}));
        scenario.always("a", refusal(status, words));
        let requests = scenario.traffic(&json!({}), 500, 120_000, 5_000);
        let lost = requests.iter().take_while(|request| request.header(":status") != "200").count();
        assert!(lost <= 3 && requests[lost..].iter().all(|request| request.target() == "b"), "{words}: {lost}");
        assert!(!scenario.is_usable("a"));

        scenario.always("a", ANSWER);
        assert_eq!(scenario.traffic(&json!({}), 500, 60_000, 5_000).last().unwrap().target(), "a");
        scenario.always("a", refusal(400, "Bad request"));
        assert_eq!(scenario.ask(json!({})).header(":status"), "400", "a mistake comes back again");
    }
}

#[test]
fn one_request_that_is_sent_again_and_again_finds_the_outage_too() {
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", refusal(400, "Konto gesperrt"));
    let requests = scenario.traffic(&json!({"seed": 1}), 500, 32_000, 5_000);
    assert_eq!(requests.last().unwrap().target(), "b");
}

#[test]
fn a_caller_who_sends_only_bad_requests_takes_no_target_down_and_causes_few_checks() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", |body| if body["temperature"] == 9 { refusal(400, "Too hot") } else { ANSWER });
    let requests = scenario.traffic(&json!({"temperature": 9}), 100, 60_000, 5_000);
    assert!(requests.iter().all(|request| request.header(":status") == "400"));
    let checks = scenario.calls_to("a") - scenario.requests_to("a");
    assert!((1..=6).contains(&checks), "{checks}");
    assert!(scenario.is_usable("a") && scenario.requests_to("b") == 0);
}

#[test]
fn rejections_between_answers_cause_no_check() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", |body| if body["seed"].as_u64().unwrap_or(1) % 2 == 0 { refusal(400, "No") } else { ANSWER });
    scenario.traffic(&json!({}), 500, 60_000, 5_000);
    assert_eq!(scenario.checks(), 0);
}

/// Here a call's target is known by its model.
fn passing() -> Scenario {
    Scenario::new(json!({"targets": {"a": {"model": "*"}}}))
}

#[test]
fn a_model_that_rejects_plain_requests_does_not_take_its_vendors_others_down() {
    let mut scenario = passing();
    scenario.always("audio", refusal(400, "This model needs audio"));
    scenario.traffic(&json!({"model": "audio"}), 500, 2_500, 5_000);
    assert_eq!((scenario.checks(), scenario.ask(json!({"model": "text"})).target()), (1, "a"));
}

#[test]
fn a_closed_account_is_found_behind_a_target_that_passes_the_model_through() {
    let mut scenario = passing();
    scenario.always("any", refusal(400, "Konto gesperrt"));
    let requests = scenario.traffic(&json!({}), 500, 60_000, 5_000);
    assert!(requests[3..].iter().all(|request| request.target() == "b"));
    assert!(!scenario.is_usable("a"));
}
