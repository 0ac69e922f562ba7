//! A request with nowhere else to go does no worse than it would without a gateway.

use serde_json::{Value, json};

use crate::simulation::scenario::{ANSWER, Act, Answered, Scenario, refusal};
use crate::test;

const TOO_LONG: &str = "prompt is too long: 300000 tokens > 200000 maximum";

fn fails_first(times: usize, failure: Act) -> impl FnMut(&Value) -> Act {
    let mut acts = std::iter::repeat_n(failure, times);
    move |_| acts.next().unwrap_or(ANSWER)
}

fn ask_of(settings: Value, a: Act, b: Act) -> (Answered, [usize; 2]) {
    let mut scenario = Scenario::new(settings);
    scenario.always("a", a);
    scenario.always("b", b);
    (scenario.ask(json!({})), ["a", "b"].map(|target| scenario.calls_to(target)))
}

fn says(response: &Answered, words: &str) -> bool {
    String::from_utf8_lossy(&response.body).contains(words)
}

#[test]
fn the_last_target_that_can_take_a_request_gets_two_retries() {
    let embeddings_only = json!({"providers": {"b": {"apis": ["embeddings"]}}});
    // Only once it is that target's turn does the gateway find that Messages has no `n`.
    let skipped = json!({"providers": {"b": {"apis": ["messages"]}}});
    for (settings, stream) in [(embeddings_only.clone(), false), (embeddings_only, true), (skipped, false)] {
        let mut scenario = Scenario::new(settings);
        scenario.script("a", fails_first(2, refusal(529, "Overloaded")));
        assert_eq!(scenario.ask(json!({"n": 1 + u8::from(!stream), "stream": stream})).target(), "a");
    }
    let mut scenario = Scenario::new(json!({}));
    scenario.script("a", fails_first(1, refusal(529, "Overloaded")));
    assert_eq!((scenario.ask(json!({})).target(), scenario.calls_to("a")), ("b", 1));
}

#[test]
fn an_sdk_is_told_not_to_retry_only_after_those_retries_or_before_a_long_wait() {
    let down = || refusal(503, "Down");
    let no_retries = json!({"targets": {"a": {"retries": 0}, "b": {"retries": 0}}});
    let quick = json!({"timeouts": {"response": "1s"}});
    let table = [
        (json!({}), down(), "503", "false", [3, 3]),
        (no_retries, down(), "503", "", [1, 1]),
        (quick, Act::Hang, "503", "", [1, 1]),
        (json!({}), Act::RateLimit(300), "429", "false", [1, 1]),
        (json!({}), Act::RateLimit(20), "429", "", [1, 1]),
        (json!({}), refusal(401, "Incorrect API key"), "503", "false", [1, 1]),
    ];
    for (settings, act, status, should_retry, calls) in table {
        let (response, made) = ask_of(settings, act.clone(), act);
        assert_eq!(
            (response.header(":status"), response.header("x-should-retry"), made),
            (status, should_retry, calls)
        );
    }
}

#[test]
fn a_full_context_window_is_known_in_each_servers_words() {
    let words = [
        "max_tokens=900 cannot be greater than max_model_len=512.",
        "However, the model's context length is only 4096 tokens",
        "the prompt is longer than the context length currently available to the model",
        "the input length exceeds the context length",
    ];
    for words in words {
        assert_eq!(ask_of(json!({}), refusal(400, words), ANSWER).0.header("x-fusebox-failover"), "a=context_window");
    }
}

#[test]
fn a_full_context_window_is_not_hidden_by_another_targets_error() {
    for other in [refusal(400, "Unknown field"), refusal(503, "Down"), refusal(401, "Incorrect API key")] {
        let (response, _) = ask_of(json!({}), refusal(400, TOO_LONG), other);
        assert!(response.header(":status") == "400" && says(&response, TOO_LONG));
    }
    assert!(says(&ask_of(json!({}), refusal(503, "Down"), refusal(400, TOO_LONG)).0, TOO_LONG));
    // A fallback may only be stricter, so its other rejections are not passed off as the caller's fault.
    assert_eq!(ask_of(json!({}), refusal(503, "Down"), refusal(400, "Unknown field")).0.header(":status"), "503");
}

#[test]
fn retry_rejected_offers_an_invalid_request_to_the_next_target_but_never_refused_content() {
    let (on, first) = (json!({"routes": {"*": {"retry_rejected": true}}}), || refusal(400, "First"));
    assert_eq!(ask_of(json!({}), first(), ANSWER).1, [1, 0]);
    assert_eq!(ask_of(on.clone(), first(), ANSWER).0.target(), "b");
    for second in [refusal(422, "Second"), refusal(503, "Down")] {
        let (response, _) = ask_of(on.clone(), first(), second);
        assert!(response.header(":status") == "400" && says(&response, "First"));
    }
    let filtered = Act::Refuse(400, json!({"error": {"code": "content_filter", "message": "Blocked"}}));
    assert_eq!(ask_of(on, filtered, ANSWER).1, [1, 0]);
}
