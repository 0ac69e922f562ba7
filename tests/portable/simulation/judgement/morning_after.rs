//! What the gateway can tell of an outage, and of its spend, once that is past.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;

fn without_checks(more: Value) -> Scenario {
    Scenario::with([json!({"targets": {"a": {"check_every": "off"}, "b": {"check_every": "off"}}}), more])
}

fn incidents(scenario: &mut Scenario) -> Vec<Value> {
    scenario.wait(400);
    scenario.read("/fusebox/status").1["incident_history"].as_array().unwrap().clone()
}

fn outcomes(scenario: &Scenario, outcome: &str) -> u64 {
    scenario.stat(&["fusebox_requests_total", &format!("outcome={outcome};")])
}

fn causes(incident: &Value) -> Vec<(String, bool)> {
    let causes = incident["causes"].as_array().unwrap().iter().filter(|cause| cause["subject"] == "Target a");
    causes.map(|cause| (cause["text"].as_str().unwrap().to_owned(), cause["ended"].is_null())).collect()
}

#[test]
fn two_incidents_on_one_route_count_each_request_once_and_none_from_before() {
    let mut scenario = without_checks(json!({}));
    scenario.script("a", |body| if body["blip"] == true { refusal(503, "Blip") } else { ANSWER });
    scenario.ask(json!({"blip": true}));
    scenario.traffic(&json!({}), 1_000, 20_000, MINUTE);
    assert_eq!((outcomes(&scenario, "failed_over"), incidents(&mut scenario).len()), (1, 0));

    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 1_000, 3 * MINUTE, MINUTE);
    scenario.always("b", refusal(503, "Down"));
    scenario.traffic(&json!({}), 1_000, 30_000, MINUTE);
    let found = incidents(&mut scenario);
    let total = |field: &str| found.iter().map(|incident| incident[field].as_u64().unwrap()).sum::<u64>();
    assert_eq!(found.len(), 2);
    assert_eq!((total("saved"), total("lost")), (180, 30));
    assert_eq!((outcomes(&scenario, "failed_over"), outcomes(&scenario, "failed")), (181, 30));
}

#[test]
fn an_incident_that_is_found_from_a_minutes_figures_has_the_requests_behind_them() {
    let mut scenario = without_checks(json!({}));
    scenario.script("a", |body| if body["seed"].as_u64().unwrap() % 4 == 2 { refusal(500, "Oops") } else { ANSWER });
    scenario.traffic(&json!({}), 1_000, 40_000, MINUTE);
    assert_eq!(incidents(&mut scenario)[0]["saved"], 10);
}

#[test]
fn a_request_that_outlasts_its_incident_still_counts() {
    let mut scenario = without_checks(json!({}));
    scenario.always("a", refusal(503, "Down"));
    scenario.script("b", |body| if body["slow"] == true { Act::AnswerAfter(5 * MINUTE) } else { ANSWER });
    scenario.traffic(&json!({}), 500, 3_000, MINUTE);
    let slow = scenario.send(json!({"slow": true}), 10 * MINUTE);
    scenario.wait(100);
    scenario.always("a", ANSWER);
    scenario.response_to(slow);
    scenario.ask(json!({}));
    assert_eq!(incidents(&mut scenario)[0]["saved"], outcomes(&scenario, "failed_over"));
}

#[test]
fn a_cause_follows_what_is_true_now_and_another_kind_of_failure_is_another_cause() {
    let mut scenario = without_checks(json!({"breaker": {"recovery_timeout": "1s", "max_recovery_timeout": "1s"}}));
    scenario.script("a", |body| if body["seed"].as_u64().unwrap() % 3 == 2 { refusal(500, "Oops") } else { ANSWER });
    scenario.traffic(&json!({}), 1_000, 10_000, MINUTE);
    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 200, 3_000, MINUTE);
    let incident = incidents(&mut scenario).remove(0);
    assert!(causes(&incident)[0].0.contains("HTTP 503") && causes(&incident).len() == 1, "{incident}");

    scenario.always("a", ANSWER);
    while incidents(&mut scenario)[0]["ended"].is_null() {
        scenario.traffic(&json!({}), 100, 2_000, MINUTE);
    }
    assert!(causes(&incidents(&mut scenario)[0])[0].0.starts_with("Its breaker is open"));
    scenario.always("a", Act::Refuse(401, json!({"error": {"code": "invalid_api_key"}})));
    scenario.traffic(&json!({}), 200, 1_000, MINUTE);
    let [incident] = incidents(&mut scenario).try_into().unwrap();
    let [(first, false), (second, true)] = &causes(&incident)[..] else { panic!("{incident}") };
    assert!(first.contains("HTTP 503") && second.contains("key was refused"), "{incident}");
}

#[test]
fn a_fallback_that_is_cheaper_or_has_no_price_says_so() {
    for (price, has_price) in [(json!({"input": 0, "output": 0}), true), (json!({"per_image": 1}), false)] {
        let provider = json!({"base_url": "http://127.0.0.1:1/v1"});
        let mut scenario = without_checks(json!({
            "providers": {"c": provider}, "targets": {"c": {"provider": "c", "price": price}},
            "routes": {"*": {"targets": ["a", "c"]}},
        }));
        scenario.always("a", refusal(503, "Down"));
        scenario.traffic(&json!({}), 500, 2_000, MINUTE);
        let incident = incidents(&mut scenario).remove(0);
        assert_eq!(incident["extra_cost_usd"].as_f64().map(|extra| extra < 0.0), has_price.then_some(true));
        assert_eq!(incident["unpriced_requests"], if has_price { 0 } else { 4 });
    }
}

#[test]
fn minutes_are_kept_for_a_day_and_spend_for_92_days() {
    let mut scenario = without_checks(json!({}));
    let mut dates = Vec::new();
    for _ in 0..95 {
        scenario.leap(DAY);
        scenario.ask(json!({}));
        scenario.wait(300);
        dates.push(scenario.read("/fusebox/status").1["time"].as_str().unwrap().get(..10).unwrap().to_owned());
    }
    assert_eq!(scenario.read("/fusebox/history").1["minutes"].as_array().unwrap().len(), 1);
    let (status, refused) = scenario.read(&format!("/v1/costs?from={}", dates[2]));
    assert!(status == "400" && refused["error"]["message"].as_str().unwrap().contains(&dates[3]), "{refused}");
    let report = scenario.read(&format!("/v1/costs?from={}", dates[3])).1;
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| row["day"].as_str().unwrap()).collect::<Vec<_>>(), dates[3..]);
    assert!(rows.iter().all(|row| row["requests"] == 1));

    let this_month = dates.iter().filter(|date| date.get(..7) == dates[94].get(..7)).count();
    assert_eq!(scenario.read("/v1/costs?by=route").1["rows"][0]["requests"], this_month);
}
