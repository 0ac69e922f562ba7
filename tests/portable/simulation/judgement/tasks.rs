//! Checks, hangs and blame where a call is dear, or a model is for one task.

use fusebox::syntax::message::{Reply, pair};
use serde_json::{Value, json};

use crate::simulation::scenario::{Act, Answered, Scenario, refusal};
use crate::simulation::stream::reply_parts;
use crate::test;

const IMAGES: &str = "/v1/images/generations";

fn after(delay: u64, body: &Value) -> Act {
    let headers = vec![pair("content-type", "application/json")];
    let parts = reply_parts(Reply { status: 200, headers, body: body.to_string().into() });
    Act::Send(parts.into_iter().map(|part| (delay, part)).collect())
}

fn image_after(delay: u64) -> Act {
    after(delay, &json!({"data": [{"b64_json": "AAAA"}]}))
}

/// Lists its models, knows no API of text, and does this for an image.
fn painter(for_image: Act) -> impl FnMut(&Value) -> Act {
    move |body| match body["prompt"].as_str() {
        _ if body["is_listing"] == true => after(5, &json!({"data": []})),
        Some(prompt) if prompt.starts_with("A cat") => for_image.clone(),
        _ => Act::Refuse(404, json!({"detail": "Not Found"})),
    }
}

/// Both targets are known for images by their price.
fn studio(more: Value) -> Scenario {
    let priced = json!({"price": {"per_image": 0.04}});
    let mut scenario = Scenario::with([json!({"targets": {"a": priced, "b": priced}}), more]);
    ["a", "b"].into_iter().for_each(|name| scenario.script(name, painter(image_after(50))));
    scenario
}

fn order(scenario: &mut Scenario, number: usize, patience: u64) -> usize {
    scenario.post(IMAGES, &json!({"model": "any", "prompt": format!("A cat, number {number}")}), patience)
}

fn draw(scenario: &mut Scenario) -> Answered {
    let number = order(scenario, 0, 900_000);
    scenario.response_to(number)
}

fn state_of_b(scenario: &mut Scenario) -> Value {
    scenario.read("/fusebox/status").1["targets"][1]["state"].clone()
}

#[test]
fn a_check_asks_for_the_list_of_models_and_never_for_an_image() {
    let often = json!({"check_every": "10s"});
    let mut scenario = studio(json!({"targets": {"a": often, "b": often}}));
    scenario.wait(120_000);
    assert!(scenario.calls.len() > 10 && scenario.calls.iter().all(|call| call.body["is_listing"] == true));
    assert_eq!((state_of_b(&mut scenario), scenario.stat(&["fusebox_cost_nanousd_total"])), (json!("closed"), 0));
}

#[test]
fn a_listing_finds_a_wrong_key_and_its_repair_but_a_missing_list_blames_nobody() {
    let mut scenario = studio(json!({}));
    scenario.always("a", Act::Refuse(501, json!({})));
    scenario.always("b", refusal(401, "Incorrect API key"));
    scenario.wait(90_000);
    assert!(scenario.is_usable("a") && !scenario.is_usable("b"));
    scenario.script("b", painter(image_after(50)));
    scenario.wait(60_000);
    assert!(scenario.is_usable("b"));
}

#[test]
fn a_listing_finds_a_provider_that_is_away_and_its_return() {
    let mut scenario = studio(json!({}));
    scenario.always("b", refusal(503, "Down"));
    scenario.wait(90_000);
    assert_eq!(state_of_b(&mut scenario), "open");
    scenario.script("b", painter(image_after(50)));
    scenario.wait(600_000);
    assert_eq!(state_of_b(&mut scenario), "closed");
}

#[test]
fn a_listing_that_fails_counts_for_less_than_real_calls() {
    let mut scenario = studio(json!({"targets": {"a": {"check_every": "10s"}}}));
    draw(&mut scenario);
    scenario.script("a", |body| if body["is_listing"] == true { refusal(503, "Down") } else { image_after(50) });
    for _ in 0..5 {
        scenario.wait(60_000);
        assert_eq!(draw(&mut scenario).target(), "a");
    }
    scenario.always("a", refusal(503, "Down"));
    (0..6).for_each(|_| drop(draw(&mut scenario)));
    scenario.wait(900_000);
    scenario.script("a", painter(refusal(503, "Down")));
    scenario.wait(900_000);
    assert!(!scenario.is_usable("a"));
}

#[test]
fn refused_content_is_never_offered_to_another_painter() {
    let mut scenario = studio(json!({}));
    scenario.script("a", painter(refusal(422, "The image may contain NSFW content")));
    for number in 0..5 {
        order(&mut scenario, number, 900_000);
        scenario.wait(40_000);
    }
    assert_eq!((scenario.requests_to("a"), scenario.requests_to("b")), (5, 0));
}

#[test]
fn images_move_on_from_a_target_that_rejects_one_after_another() {
    let mut scenario = studio(json!({}));
    scenario.script("a", painter(refusal(400, "This account is closed")));
    let answerers = [0, 1, 2, 3].map(|number| {
        let number = order(&mut scenario, number, 900_000);
        scenario.response_to(number).target().to_owned()
    });
    assert_eq!(answerers, ["a", "a", "b", "b"]);
    scenario.script("b", painter(refusal(400, "The size is wrong")));
    assert_eq!(draw(&mut scenario).header(":status"), "400");
}

#[test]
fn long_recordings_after_short_ones_are_not_sent_to_a_second_target() {
    let mut scenario = Scenario::new(json!({}));
    let hear = |delay| after(delay, &json!({"text": "Hi"}));
    scenario.script("a", move |body| hear(if body["is_long"] == true { 100_000 } else { 200 }));
    scenario.always("b", hear(200));
    let mut send = |number: usize, is_long: bool| {
        let body = json!({"model": "any", "url": format!("https://files.example/{number}.mp3"), "is_long": is_long});
        let sent = scenario.post("/v1/audio/transcriptions", &body, 900_000);
        scenario.wait(1_000);
        sent
    };
    let sent: Vec<_> = (0..34).map(|number| send(number, number >= 30)).collect();
    assert!(sent.into_iter().all(|number| scenario.response_to(number).target() == "a"));
    assert_eq!(scenario.calls.iter().filter(|call| call.body["is_long"] == true).count(), 4);
}

#[test]
fn a_listing_does_not_close_a_breaker_that_images_have_opened() {
    let mut scenario = studio(json!({}));
    scenario.script("a", painter(refusal(503, "Down")));
    (0..6).for_each(|_| assert_eq!(draw(&mut scenario).target(), "b"));
    scenario.wait(300_000);
    assert!(scenario.checks() > 0 && !scenario.is_usable("a"));
    scenario.script("a", painter(image_after(50)));
    (0..2).for_each(|_| assert_eq!(draw(&mut scenario).target(), "a"));
    assert!(scenario.is_usable("a"));
}

#[test]
fn slow_images_are_no_hang_and_get_no_rival() {
    let mut scenario = studio(json!({}));
    (0..5).for_each(|_| drop(draw(&mut scenario)));
    scenario.script("a", painter(image_after(280_000)));
    for number in 0..8 {
        order(&mut scenario, number, 900_000);
        scenario.wait(30_000);
        assert!(scenario.is_usable("a"));
    }
    scenario.script("a", painter(image_after(590_000)));
    assert_eq!(draw(&mut scenario).target(), "a");
    assert_eq!((scenario.requests_to("a"), scenario.requests_to("b")), (14, 0));
    assert_eq!(scenario.stat(&["fusebox_cost_nanousd_total"]), 14 * 40_000_000);
}

#[test]
fn new_images_leave_a_target_that_has_hung_and_none_is_asked_of_both() {
    type Script = Box<dyn FnMut(&Value) -> Act>;
    let cases: [(Script, u64, u64); 3] = [
        (Box::new(|_| Act::Hang), 900_000, 30_000),
        (Box::new(painter(Act::Hang)), 900_000, 360_000),
        (Box::new(painter(Act::Hang)), 60_000, 150_000),
    ];
    for (script, patience, within) in cases {
        let mut scenario = studio(json!({}));
        scenario.script("a", script);
        let orders = (within / 15_000) as usize;
        for number in 0..orders {
            order(&mut scenario, number, patience);
            scenario.wait(15_000);
        }
        let last = order(&mut scenario, orders, patience);
        assert_eq!(scenario.response_to(last).target(), "b", "within {within}");
        assert_eq!(scenario.requests_to("a") + scenario.requests_to("b"), orders + 1);
    }
}

#[test]
fn images_are_hedged_only_on_a_route_of_their_own() {
    let hedged = json!({"routes": {"*": {"hedge_after": "1s", "hedge_share": 1}}});
    let mut shared = Scenario::new(hedged.clone());
    shared.script("b", painter(image_after(50)));
    for (mut scenario, winner) in [(shared, "a"), (studio(hedged), "b")] {
        scenario.script("a", painter(image_after(20_000)));
        assert_eq!(draw(&mut scenario).target(), winner);
    }
}

#[test]
fn a_model_of_which_nothing_is_known_is_not_blamed_for_having_no_chat() {
    let mut scenario = Scenario::new(json!({}));
    ["a", "b"].into_iter().for_each(|name| scenario.script(name, painter(image_after(50))));
    scenario.wait(120_000);
    assert!(scenario.checks() > 0 && scenario.is_usable("a") && scenario.is_usable("b"));
    assert_eq!((draw(&mut scenario).target(), state_of_b(&mut scenario)), ("a", json!("untried")));
    scenario.wait(3_700_000);
    assert_eq!(state_of_b(&mut scenario), "closed", "its route's requests show how to check it");
}

#[test]
fn one_callers_wrong_api_rests_no_model() {
    let missing = Act::Refuse(404, json!({"error": {"code": "model_not_found", "message": "No such image model"}}));
    let mut for_text = Scenario::new(json!({}));
    for_text.always("a", missing.clone());
    draw(&mut for_text);
    let mut for_images = studio(json!({}));
    for_images.always("a", missing.clone());
    for_images.ask(json!({}));
    assert!(for_text.is_usable("a") && for_images.is_usable("a"));
    assert_eq!(draw(&mut for_images).target(), "b");
    assert!(!for_images.is_usable("a"));
}

#[test]
fn a_task_passes_over_the_models_that_are_for_other_work() {
    let mut scenario = Scenario::new(json!({
        "targets": {
            "text": {"provider": "a", "base_model": "gpt-5.6"},
            "voice": {"provider": "a", "base_model": "tts-1"},
        },
        "routes": {"*": {"targets": ["text", "voice", "a", "b"]}},
    }));
    scenario.script("a", painter(refusal(400, "The size is wrong")));
    let refused = draw(&mut scenario);
    assert_eq!((refused.header(":status"), scenario.calls.len(), refused.target()), ("400", 1, "a"));
}
