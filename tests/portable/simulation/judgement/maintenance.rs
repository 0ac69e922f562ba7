//! Maintenance takes targets out without an alert, and neither it nor forcing erases an incident's cause.

use serde_json::{Value, json};

use crate::api::merged;
use crate::simulation::scenario::{Act, Scenario, refusal};
use crate::test;

const OF_A: &str = "/fusebox/providers/a/maintenance";

fn with_admin(more: Value) -> Scenario {
    Scenario::with([json!({"admin_key_env": "ADMIN", "alerts": {"open_for": 0}}), more])
}

#[test]
fn a_provider_is_out_until_its_end_and_nobody_is_paged() {
    let second = json!({"targets": {"a2": {"provider": "a"}}, "routes": {"only": {"targets": ["a2"]}}});
    let mut scenario = with_admin(second);
    let (status, reply) = scenario.operate("POST", &format!("{OF_A}?reason=New+GPUs&for=10m"));
    assert_eq!(
        (status.as_str(), &reply["out"], &reply["routes_without_target"]),
        ("200", &json!(["a", "a2"]), &json!(["only"]))
    );
    scenario.wait(1);
    let moved = scenario.traffic(&json!({}), 10_000, 200_000, 5_000);
    assert!(moved.iter().all(|request| request.header("x-fusebox-failover") == "a=maintenance"));
    let report = scenario.read("/fusebox/status").1;
    assert_eq!(
        (&report["targets"][0]["state"], &report["targets"][0]["maintenance"]["reason"]),
        (&json!("maintenance"), &json!("New GPUs"))
    );
    assert_eq!(report["incident_history"], json!([]));

    let refused = scenario.traffic(&json!({"model": "only"}), 1_000, 30_000, 5_000);
    assert!(refused.iter().all(|request| request.header(":status") == "503" && request.took() == 0));
    assert!(!String::from_utf8_lossy(&refused[0].body).contains("GPUs"));
    assert_eq!(scenario.read("/fusebox/status").1["incidents"], json!([]));
    assert_eq!((scenario.calls_to("a") + scenario.calls_to("a2"), scenario.stat(&["fusebox_maintenance"])), (0, 2));

    scenario.wait(400_000);
    assert_eq!((scenario.ask(json!({})).target(), scenario.stat(&["fusebox_maintenance"])), ("a", 0));
}

#[test]
fn it_ends_the_alerts_and_keeps_the_cause_and_so_does_forcing() {
    let bad_key = Act::Refuse(401, json!({"error": {"code": "invalid_api_key", "message": "Revoked"}}));
    let maintenance = format!("{OF_A}?reason=Looking");
    for (failure, sign, path, stays_firing) in [
        (refusal(503, "Revoked"), "HTTP 503", maintenance.as_str(), false),
        (bad_key.clone(), "HTTP 401", &maintenance, false),
        (refusal(503, "Revoked"), "HTTP 503", "/fusebox/targets/a/open", true),
        (bad_key, "HTTP 401", "/fusebox/targets/a/open", true),
    ] {
        let mut scenario = with_admin(json!({}));
        scenario.always("a", failure);
        scenario.traffic(&json!({}), 500, 1_500, 5_000);
        assert_ne!(scenario.read("/fusebox/status").1["incidents"], json!([]));
        scenario.operate("POST", path);
        scenario.wait(5_000);
        let report = scenario.read("/fusebox/status").1;
        let cause = &report["incident_history"][0]["causes"][0];
        assert!(cause["text"].as_str().unwrap().contains(sign) && cause["words"] == "Revoked", "{cause}");
        assert_eq!(report["incidents"] != json!([]), stays_firing, "{path}");
        assert_eq!(report["findings"][0]["text"].as_str().unwrap().contains(sign), stays_firing);
    }
}

#[test]
fn one_model_can_be_taken_out_and_put_back() {
    let mut scenario = with_admin(json!({"targets": {"a": {"model": "*"}}}));
    scenario.operate("POST", "/fusebox/targets/a/maintenance?model=opus&reason=Retiring");
    scenario.wait(200);
    assert_eq!(["opus", "sonnet"].map(|model| scenario.ask(json!({"model": model})).target().to_owned()), ["b", "a"]);
    assert_eq!(scenario.stat(&["fusebox_maintenance", "model=opus"]), 1);
    assert_eq!(scenario.read("/v1/health").1["status"], "healthy");
    scenario.operate("DELETE", "/fusebox/targets/a/maintenance?model=opus");
    scenario.wait(1);
    assert_eq!(scenario.ask(json!({"model": "opus"})).target(), "a");
}

#[test]
fn a_mistake_takes_nothing_out() {
    let mut scenario = with_admin(json!({}));
    let long = format!("?reason={}", "x".repeat(201));
    for query in [
        "",
        "?reason=+",
        "?reason=a%0Ab",
        &long,
        "?reason=x&for=soon",
        "?reason=x&for=0",
        "?reason=x&fro=1h",
        "?reason=x&model=m",
    ] {
        assert_eq!(scenario.operate("POST", &format!("{OF_A}{query}")).0, "400", "{query}");
    }
    assert_eq!(scenario.operate("POST", "/fusebox/providers/z/maintenance?reason=x").0, "404");
    assert_eq!(scenario.operate("GET", &format!("{OF_A}?reason=x")).0, "405");
    assert_eq!(scenario.ask(json!({})).target(), "a");
    assert_eq!(Scenario::new(json!({})).operate("POST", &format!("{OF_A}?reason=x")).0, "403");
}

#[test]
fn a_model_that_is_out_is_not_checked_and_its_requests_are_no_failure_of_the_route() {
    let passing =
        json!({"providers": {"a": {"kind": "openai"}}, "targets": {"a": {"model": "*", "check_every": "2s"}}});
    let mut scenario = with_admin(merged(passing, json!({"routes": {"*": {"targets": ["a"]}}})));
    scenario.ask(json!({"model": "opus"}));
    scenario.operate("POST", "/fusebox/targets/a/maintenance?model=opus&reason=Retiring");
    scenario.wait(1);
    scenario.traffic(&json!({"model": "opus"}), 1_000, 10_000, 5_000);
    assert_eq!((scenario.calls_to("opus"), &scenario.read("/fusebox/status").1["incidents"]), (1, &json!([])));
    assert_eq!(scenario.stat(&["fusebox_requests_total", "outcome=rejected"]), 10);
}
