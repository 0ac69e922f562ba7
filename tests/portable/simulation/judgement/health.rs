//! What health, the status report and the alerts say, each time that traffic is in trouble and once it is not.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Scenario, refusal};
use crate::test;

const MINUTE: u64 = 60_000;

/// The status, once `/v1/health` has been found to agree with it.
fn status(scenario: &mut Scenario) -> Value {
    scenario.wait(400);
    let (report, health) = (scenario.read("/fusebox/status").1, scenario.read("/v1/health").1);
    assert_eq!(report["status"], health["status"]);
    assert!(report["headline"].as_str().unwrap().to_lowercase().starts_with(report["status"].as_str().unwrap()));
    report
}

fn texts(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

fn alerts(report: &Value) -> Vec<String> {
    let mut keys = texts(&report["incidents"], "key");
    keys.sort();
    keys
}

fn finding(report: &Value, subject: &str) -> String {
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["subject"] == subject);
    found.unwrap_or_else(|| panic!("no {subject} in {}", report["findings"]))["text"].as_str().unwrap().to_owned()
}

fn without_checks() -> Scenario {
    Scenario::new(json!({"targets": {"a": {"check_every": "off"}, "b": {"check_every": "off"}}}))
}

fn with_c(routes: Value) -> Scenario {
    let provider = json!({"base_url": "http://127.0.0.1:1/v1"});
    Scenario::new(json!({"providers": {"c": provider}, "targets": {"c": {"provider": "c"}}, "routes": routes}))
}

#[test]
fn a_target_that_hangs_is_never_healthy_once_clients_give_up() {
    for detect_hangs in [true, false] {
        let mut scenario = Scenario::new(json!({"breaker": {"detect_hangs": detect_hangs}}));
        scenario.always("a", Act::Hang);
        for request in 0..160 {
            scenario.send(json!({"seed": request}), 20_000);
            scenario.wait(100);
            let report = status(&mut scenario);
            let is_known = request > if detect_hangs { 23 } else { 44 };
            assert!(!is_known || report["status"] != "healthy", "after {request} requests");
        }
        let report = status(&mut scenario);
        assert_eq!(report["status"], if detect_hangs { "degraded" } else { "down" });
        assert_eq!(report["since_start"]["abandoned"].as_u64().unwrap() > 40, !detect_hangs);
        assert!(!alerts(&report).is_empty() && report["incident_history"].as_array().unwrap().len() == 1);
    }
}

#[test]
fn requests_that_only_wait_are_trouble_too() {
    let mut scenario = Scenario::new(json!({"breaker": {"detect_hangs": false}}));
    scenario.always("a", Act::Hang);
    (0..3).for_each(|_| _ = scenario.send(json!({}), 10 * MINUTE));
    scenario.wait(MINUTE + 1_000);
    assert!(finding(&status(&mut scenario), "Route *").starts_with("3 requests are waiting"));
}

#[test]
fn a_few_users_who_leave_or_send_nonsense_are_no_trouble() {
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", |body| if body["bad"] == true { refusal(400, "No") } else { Act::AnswerAfter(1_000) });
    for _ in 0..10 {
        scenario.send(json!({}), 800);
        scenario.send(json!({"bad": true}), MINUTE);
        scenario.traffic(&json!({}), 100, 900, MINUTE);
    }
    let report = status(&mut scenario);
    assert_eq!((&report["status"], &report["last_minute"]["abandoned"]), (&json!("healthy"), &json!(10)));
    assert_eq!(report["incident_history"], json!([]));
}

#[test]
fn a_fallback_that_rejects_every_request_shows_why_and_is_not_called_usable() {
    let mut scenario = Scenario::new(json!({}));
    scenario.always("a", refusal(529, "Overloaded"));
    scenario.always("b", refusal(400, "max_tokens is too large"));
    scenario.traffic(&json!({}), 1_000, 10_000, MINUTE);
    let report = status(&mut scenario);
    assert!(finding(&report, "Target a").ends_with("No other target is left for: *."), "{report}");
    assert_eq!(report["targets"][1]["last_error"]["status"], 400);
}

#[test]
fn an_incident_tells_of_the_breaker_and_names_only_those_who_stood_in() {
    let mut scenario = Scenario::new(json!({}));
    scenario.traffic(&json!({}), 1_000, 3_000, MINUTE);
    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 1_000, 20_000, MINUTE);
    let incident = &status(&mut scenario)["incident_history"][0];
    assert!(incident["causes"][0]["text"].as_str().unwrap().contains("breaker is open"), "{incident}");
    assert!(incident["effect"].as_str().unwrap().contains("failed over to b"), "{incident}");
}

#[test]
fn ten_minutes_of_three_targets_are_one_incident_that_stays_readable() {
    let mut scenario =
        with_c(json!({"*": {"targets": ["a", "b", "c"]}, "b": {"targets": ["b"]}, "c": {"targets": ["c"]}}));
    scenario.traffic(&json!({}), 1_000, 5_000, MINUTE);
    ["a", "b", "c"].into_iter().for_each(|name| scenario.always(name, refusal(503, "Overloaded")));
    let began = status(&mut scenario)["time"].as_str().unwrap().to_owned();
    scenario.traffic(&json!({}), 4_000, 10 * MINUTE, MINUTE);
    let report = status(&mut scenario);
    assert_eq!((&report["status"], &report["incident_history"][0]["ended"]), (&json!("down"), &Value::Null));
    assert!(report["incidents"][0]["age_ms"].as_u64().unwrap() > 9 * MINUTE);
    assert_eq!(alerts(&report), ["breaker_open/a", "breaker_open/b", "breaker_open/c"]);

    ["a", "b", "c"].into_iter().for_each(|name| scenario.always(name, ANSWER));
    for model in ["any", "b", "c"] {
        scenario.traffic(&json!({"model": model}), 1_000, 20_000, MINUTE);
    }
    scenario.wait(3 * MINUTE);
    let report = status(&mut scenario);
    let [incident] = report["incident_history"].as_array().unwrap().as_slice() else { panic!("{report}") };
    assert_eq!((&report["status"], alerts(&report).len()), (&json!("healthy"), 0));
    assert_eq!(incident["started"].as_str().unwrap().get(..18), began.get(..18));
    assert!((10 * MINUTE..11 * MINUTE).contains(&incident["duration_ms"].as_u64().unwrap()), "{incident}");
    assert!(incident["ended"].is_string() && incident["causes"][0]["text"].as_str().unwrap().contains("HTTP 503"));
    assert!(
        ["a", "b", "c"].iter().all(|name| texts(&incident["causes"], "subject").contains(&format!("Target {name}")))
    );
    assert_eq!(incident["requests"]["unanswered"], scenario.stat(&["fusebox_requests_total", "outcome=failed;"]));
    assert_eq!(texts(&report["changes"], "change").iter().filter(|change| change.starts_with("opened:")).count(), 3);
}

#[test]
fn an_outage_stays_down_through_a_pause_in_traffic_but_strict_health_lets_the_probes_in() {
    for act in [refusal(503, "Overloaded"), Act::Refuse(401, json!({"error": {"code": "invalid_api_key"}}))] {
        let mut scenario = without_checks();
        ["a", "b"].into_iter().for_each(|name| scenario.always(name, act.clone()));
        scenario.traffic(&json!({}), 100, 1_000, MINUTE);
        assert_eq!(scenario.read("/v1/health?strict=1").0, "503");
        scenario.wait(3 * MINUTE);
        let report = status(&mut scenario);
        assert_eq!(
            (&report["status"], texts(&report["targets"], "health")),
            (&json!("down"), vec!["down".to_owned(); 2])
        );
        assert_eq!((scenario.read("/v1/health?strict=1").0.as_str(), alerts(&report).len()), ("200", 2));

        scenario.always("a", ANSWER);
        scenario.traffic(&json!({}), 100, 1_000, MINUTE);
        let report = status(&mut scenario);
        assert_eq!(texts(&report["targets"], "health"), ["healthy", "down"]);
        assert_eq!((&report["status"], alerts(&report).len()), (&json!("degraded"), 1));
    }
}

#[test]
fn a_target_that_fails_a_third_of_its_calls_is_a_warning_and_one_that_failed_once_is_only_marked() {
    let mut scenario = without_checks();
    scenario
        .script("a", |body| if body["seed"].as_u64().unwrap_or(2) % 3 == 2 { refusal(500, "Oops") } else { ANSWER });
    scenario.ask(json!({}));
    scenario.wait(2 * MINUTE);
    let report = status(&mut scenario);
    assert_eq!(
        (texts(&report["targets"], "state"), alerts(&report)),
        (vec!["failing".into(), "closed".into()], vec![])
    );

    scenario.traffic(&json!({}), 500, MINUTE, MINUTE);
    let report = status(&mut scenario);
    assert_eq!((&report["status"], alerts(&report)), (&json!("degraded"), vec!["target_failing/a".to_owned()]));
    assert!(finding(&report, "Target a").contains("calls in the last minute failed (provider_error, HTTP 500)"));

    scenario.always("a", ANSWER);
    scenario.traffic(&json!({}), 500, MINUTE, MINUTE);
    let report = status(&mut scenario);
    assert_eq!((&report["status"], alerts(&report).len()), (&json!("healthy"), 0));
}

#[test]
fn a_route_is_answered_by_those_who_answer_its_own_requests() {
    let mut scenario = with_c(json!({"*": {"targets": ["a", "b", "c"]}, "small": {"targets": ["c"]}}));
    scenario.always("a", refusal(503, "Overloaded"));
    for model in ["small", "any"] {
        scenario.traffic(&json!({"model": model}), 200, 2_000, MINUTE);
    }
    let report = status(&mut scenario);
    assert!(finding(&report, "Target a").ends_with("Route * is answered by b."));
    assert_eq!(report["routes"][0]["apis"][0]["answered_by"], json!({"b": 10}));
    assert_eq!(report["incident_history"][0]["effect"], "Requests on *: 10 failed over to b.");
}

#[test]
fn a_target_that_cannot_serve_the_clients_api_is_no_fallback() {
    let mut scenario =
        Scenario::new(json!({"providers": {"b": {"apis": ["embeddings"]}}, "alerts": {"open_for": "1s"}}));
    scenario.always("a", refusal(503, "Overloaded"));
    scenario.traffic(&json!({}), 500, 4_000, MINUTE);
    let report = status(&mut scenario);
    assert_eq!(report["status"], "down");
    assert!(texts(&report["incidents"], "summary")[0].ends_with("No other target is left for: *."));
}
