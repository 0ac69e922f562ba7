//! A route's `context_window_fallbacks` get the requests that are too long, and no others.

use serde_json::json;

use crate::simulation::scenario::{Scenario, refusal};
use crate::test;

fn scenario() -> Scenario {
    Scenario::new(json!({
        "targets": {"long": {"provider": "b"}},
        "routes": {"*": {"context_window_fallbacks": ["long"]}},
    }))
}

#[test]
fn an_outage_never_reaches_them() {
    let mut scenario = scenario();
    scenario.always("a", refusal(503, "Down"));
    assert_eq!(scenario.ask(json!({})).target(), "b");
    scenario.always("b", refusal(503, "Down"));
    let lost = scenario.traffic(&json!({}), 500, 10_000, 60_000);
    assert!(lost.iter().all(|request| request.header(":status") == "503"));
    assert_eq!(scenario.requests_to("long"), 0);
    assert_eq!(scenario.read("/v1/health").1["status"], "down");
}

#[test]
fn a_full_window_goes_to_them_before_the_other_fallbacks() {
    let mut scenario = scenario();
    scenario.always("a", refusal(400, "prompt is too long: 9000 tokens > 8000 maximum"));
    let answered = scenario.ask(json!({}));
    assert_eq!((answered.target(), answered.header("x-fusebox-failover")), ("long", "a=context_window"));
    scenario.always("long", refusal(503, "Down"));
    assert_eq!(scenario.ask(json!({})).target(), "b");
}

#[test]
fn one_that_a_client_names_is_called_first() {
    assert_eq!(scenario().ask(json!({"model": "long"})).target(), "long");
}
