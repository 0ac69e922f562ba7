//! Behind a target that passes the model through, each model has a breaker of its own.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

/// Here a call's target is known by its model.
fn passing() -> Scenario {
    let tenants: serde_json::Map<_, _> =
        (0..40).map(|it| (format!("t{it}"), json!({"key_env": format!("t{it}")}))).collect();
    Scenario::new(json!({"targets": {"a": {"model": "*"}}, "tenants": tenants, "admin_key_env": "ADMIN"}))
}

/// The target that answers.
fn ask(scenario: &mut Scenario, model: &str, number: usize) -> String {
    let answered = scenario.ask(json!({"model": model, "user": format!("t{}", number % 40), "seed": number}));
    answered.target().to_owned()
}

fn models(scenario: &mut Scenario) -> Value {
    scenario.wait(200);
    let report = scenario.read("/fusebox/status").1;
    let listed = report["targets"][0]["models"].as_array().unwrap().iter();
    listed.map(|model| (model["name"].as_str().unwrap().to_owned(), model["state"].clone())).collect()
}

#[test]
fn only_the_model_that_fails_moves() {
    for (trouble, state) in [(refusal(529, "Overloaded"), "open"), (Act::RateLimit(60), "resting")] {
        let mut scenario = passing();
        scenario.always("opus", trouble);
        for number in 0..60 {
            assert_eq!([ask(&mut scenario, "opus", number), ask(&mut scenario, "opus", number + 1)], ["b", "b"]);
            assert!(number % 3 > 0 || ask(&mut scenario, "sonnet", number) == "a");
        }
        assert!(scenario.requests_to("opus") <= 6, "{}", scenario.requests_to("opus"));
        assert_eq!(models(&mut scenario), json!({"opus": state, "sonnet": "closed"}));
        let gauges =
            |model| scenario.stat(&["fusebox_breaker_state", model]) + scenario.stat(&["fusebox_resting", model]);
        assert!(gauges("model=opus") > 0 && gauges("target=a") == gauges("model=opus"));
        assert_eq!(scenario.stat(&["fusebox_model_calls_total", "model=sonnet", "outcome=ok"]), 20);
        let report = scenario.read("/fusebox/status").1;
        assert_eq!((&report["status"], &report["targets"][0]["state"]), (&json!("degraded"), &json!("model trouble")));
        assert!(report["findings"][0]["text"].as_str().unwrap().starts_with("Model opus: "), "{report}");

        scenario.always("opus", ANSWER);
        scenario.wait(75_000);
        assert_eq!(scenario.read("/v1/health").1["status"], "healthy");
    }
}

#[test]
fn only_the_model_that_hangs_moves() {
    let mut scenario = passing();
    scenario.always("hung", Act::Hang);
    for number in 0..300 {
        scenario.send(json!({"model": "hung", "user": "t0", "seed": number}), 60_000);
        assert!(number % 15 > 0 || ask(&mut scenario, "well", number) == "a");
        scenario.wait(1_000);
    }
    assert!(scenario.requests_to("hung") < 15);
    assert_eq!(models(&mut scenario), json!({"hung": "silent", "well": "closed"}));
}

#[test]
fn a_refused_key_or_an_empty_account_covers_every_model() {
    for code in ["invalid_api_key", "insufficient_quota"] {
        let mut scenario = passing();
        assert_eq!(ask(&mut scenario, "sonnet", 0), "a");
        let status = if code == "invalid_api_key" { 401 } else { 429 };
        scenario.always("opus", Act::Refuse(status, json!({"error": {"code": code}})));
        assert_eq!([ask(&mut scenario, "opus", 1), ask(&mut scenario, "sonnet", 2)], ["b", "b"], "{code}");
    }
}

#[test]
fn a_model_that_rejects_everything_shows_until_another_answers() {
    let mut scenario = passing();
    ask(&mut scenario, "opus", 0);
    scenario.always("opus", refusal(400, "No"));
    for number in 0..20 {
        ask(&mut scenario, "opus", number);
        scenario.wait(400);
    }
    scenario.wait(180_000);
    assert_eq!(scenario.read("/v1/health").1["status"], "degraded");
    ask(&mut scenario, "sonnet", 0);
    scenario.wait(180_000);
    assert_eq!(models(&mut scenario), json!({"sonnet": "closed"}));
}

#[test]
fn made_up_names_take_no_place_and_in_an_outage_flush_nothing() {
    let mut scenario = passing();
    ask(&mut scenario, "opus", 0);
    scenario.always("opus", refusal(529, "Overloaded"));
    (0..10).for_each(|number| drop(ask(&mut scenario, "opus", number)));
    let unknown = Act::Refuse(404, json!({"error": {"code": "model_not_found"}}));
    for (prefix, act) in [("typo", unknown.clone()), ("junk", refusal(500, "Oops"))] {
        assert_eq!(models(&mut scenario), json!({"opus": "open"}));
        for number in 0..200 {
            scenario.always(&format!("{prefix}{number}"), act.clone());
            ask(&mut scenario, &format!("{prefix}{number}"), number);
        }
    }
    let listed = models(&mut scenario);
    assert_eq!((&listed["opus"], listed.as_object().unwrap().len()), (&json!("open"), 1 + 32 + 1));
    assert!(scenario.stat(&["fusebox_model_calls_total", "model=other"]) > 0);

    scenario.always("opus", ANSWER);
    (0..200).for_each(|number| scenario.always(&format!("junk{number}"), unknown.clone()));
    scenario.wait(120_000);
    assert_eq!(models(&mut scenario), json!({"opus": "closed"}));
}

#[test]
fn a_server_that_answers_to_any_name_fills_the_table_but_takes_no_place_away() {
    let mut scenario = passing();
    scenario.operate("POST", "/fusebox/targets/a/open?model=opus");
    assert!((0..300).all(|number| ask(&mut scenario, &format!("name{number}"), number) == "a"));
    assert_eq!((models(&mut scenario).as_object().unwrap().len(), ask(&mut scenario, "opus", 0)), (64 + 1, "b".into()));
}

#[test]
fn one_model_can_be_forced() {
    let mut scenario = passing();
    let (status, reply) = scenario.operate("POST", "/fusebox/targets/a/open?model=org%2Fopus");
    assert_eq!((status.as_str(), &reply["model"], &reply["forced"]), ("200", &json!("org/opus"), &json!("open")));
    scenario.wait(200);
    assert_eq!([ask(&mut scenario, "org/opus", 0), ask(&mut scenario, "org/opus", 1)], ["b", "b"]);
    assert_eq!(ask(&mut scenario, "sonnet", 0), "a");
    for wrong in ["a/open?modle=opus", "a/open?model=two+words", "b/open?model=opus"] {
        assert_eq!(scenario.operate("POST", &format!("/fusebox/targets/{wrong}")).0, "400");
    }
    scenario.operate("POST", "/fusebox/targets/a/auto?model=org/opus");
    assert_eq!(ask(&mut scenario, "org/opus", 0), "a");
}
