use serde_json::json;

use super::failure;
use crate::test;

fn from_headers(headers: &[(&str, &str)]) -> Option<u64> {
    failure(429, headers, "{}").retry_after
}

#[test]
fn retry_after_in_each_form() {
    let forms = [
        ("retry-after", "7", 7_000),
        ("retry-after", " 1.5 ", 1_500),
        ("retry-after", "86400", 86_400_000),
        ("retry-after", "Fri, 15 Jan 2027 08:00:30 GMT", 30_000),
        ("retry-after", "2027-01-15T08:01:00Z", 60_000),
        ("retry-after", "1800000009", 9_000),
        ("retry-after-ms", "250.2", 251),
        ("x-ms-retry-after-ms", "40", 40),
    ];
    for (name, value, wait) in forms {
        assert_eq!(from_headers(&[(name, value)]), Some(wait), "{name}: {value}");
        assert_eq!(failure(503, &[(name, value)], "").retry_after, Some(wait), "{name}: {value}");
    }
    assert_eq!(from_headers(&[("retry-after", "2"), ("retry-after-ms", "1200")]), Some(1_200));
}

#[test]
fn nonsense_and_the_past_are_no_hint() {
    for value in ["", "0", "-5", "soon", "NaN", "inf", "\u{c0}", "Wed, 21 Oct 2015 07:28:00 GMT"] {
        assert_eq!(from_headers(&[("retry-after", value)]), None, "{value}");
    }
    assert_eq!(from_headers(&[("retry-after-ms", "0"), ("retry-after", "3")]), Some(3_000));
}

#[test]
fn the_reset_of_the_limit_that_ran_out() {
    let openai = |requests, tokens| {
        from_headers(&[
            ("x-ratelimit-remaining-requests", requests),
            ("x-ratelimit-reset-requests", "2m59.56s"),
            ("x-ratelimit-remaining-tokens", tokens),
            ("x-ratelimit-reset-tokens", "20ms"),
        ])
    };
    assert_eq!([openai("9", "0"), openai("0", "0"), openai("9", "9")], [Some(20), Some(179_560), None]);
    assert_eq!(from_headers(&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1800000004000")]), Some(4_000));
    for limit in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let [remaining, reset] = ["remaining", "reset"].map(|part| format!("anthropic-ratelimit-{limit}-{part}"));
        assert_eq!(from_headers(&[(&remaining, "0"), (&reset, "2027-01-15T08:00:12Z")]), Some(12_000));
    }
}

#[test]
fn a_reset_does_not_excuse_an_outage() {
    let headers = [("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "6m0s")];
    assert_eq!((from_headers(&headers), failure(503, &headers, "").retry_after), (Some(360_000), None));
}

#[test]
fn geminis_retry_info() {
    for (delay, wait) in [("38s", 38_000), ("45.837906927s", 45_838)] {
        let details =
            json!([{"links": []}, {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]);
        let body = json!([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}]);
        assert_eq!(failure(429, &[], body.to_string()).retry_after, Some(wait));
    }
}

#[test]
fn a_wait_in_the_message() {
    let messages = [
        ("Rate limit reached for gpt-4.1. Please try again in 1.2s. Visit the docs.", Some(1_200)),
        ("Please try again in 644ms.", Some(644)),
        ("Rate limit reached for model `llama` in organization `o`. Please try again in 7m12.5s.", Some(432_500)),
        ("Exceeded token rate limit. Please retry after 86400 seconds. Please go here.", Some(86_400_000)),
        ("Please retry after 1 second.", Some(1_000)),
        ("Please retry in 26.5s.", Some(26_500)),
        ("Please try again in a moment.", None),
    ];
    for (message, wait) in messages {
        assert_eq!(
            failure(429, &[], json!({"error": {"message": message}}).to_string()).retry_after,
            wait,
            "{message}"
        );
    }
}
