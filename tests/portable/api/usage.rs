use fusebox::config::Api;
use fusebox::provider::usage::Usage;
use fusebox::stream::decoder::Verdict;
use serde_json::{Value, json};

use super::streams::{DONE, Sample, chunk_with, event, finish, text};
use super::{Client, headers, judge, parse, request, stream_request, target, tokens, verdict};
use crate::test;

fn of_reply(api: Api, usage: Value) -> Usage {
    let mut reply = match api {
        Api::Chat => json!({"choices": [{"message": {"content": "12345678"}, "finish_reason": "stop"}]}),
        Api::Completions => json!({"choices": [{"text": "12345678", "finish_reason": "stop"}]}),
        Api::Messages => json!({"content": [{"type": "text", "text": "12345678"}], "stop_reason": "end_turn"}),
        Api::Gemini => {
            json!({"candidates": [{"content": {"parts": [{"text": "12345678"}]}, "finishReason": "STOP"}]})
        }
        Api::Responses => {
            json!({"status": "completed", "output": [{"type": "message", "content": [{"text": "12345678"}]}]})
        }
        _ => json!({"data": [{"embedding": [0.5, -1e-7]}]}),
    };
    reply[if api == Api::Gemini { "usageMetadata" } else { "usage" }] = usage;
    let Verdict::Answer(usage) = verdict(api, 200, &[], reply.to_string()) else { panic!("{reply}") };
    usage
}

fn of_stream(api: Api, stream: String) -> Usage {
    Client::after(&stream_request(api), stream).usage()
}

#[test]
fn each_providers_chat_usage_whole_and_streamed() {
    let cases = [
        (
            json!({"prompt_tokens": 2006, "completion_tokens": 300, "total_tokens": 2306,
                "prompt_tokens_details": {"cached_tokens": 1920, "cache_write_tokens": 6, "audio_tokens": 0}}),
            tokens(80, 1920, 6, 300),
        ),
        (
            json!({"prompt_tokens": 20, "completion_tokens": 996, "total_tokens": 1016,
                "completion_tokens_details": {"reasoning_tokens": 572}}),
            tokens(20, 0, 0, 996),
        ),
        // Gemini leaves thinking out of the completion.
        (json!({"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}), tokens(20, 0, 0, 996)),
        (
            json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105,
                "prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36}),
            tokens(36, 64, 0, 5),
        ),
        (
            json!({"queue_time": 0.03, "prompt_tokens": 18, "completion_tokens": 556, "cost": 0.95}),
            tokens(18, 0, 0, 556),
        ),
        (json!({"prompt_tokens": 9.0, "completion_tokens": "4", "prompt_tokens_details": null}), tokens(9, 0, 0, 4)),
        (
            json!({"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 50}}),
            tokens(0, 9, 0, 4),
        ),
        (json!({"prompt_tokens": 1e30, "completion_tokens": 1}), tokens(100_000_000, 0, 0, 1)),
    ];
    for (usage, expected) in cases {
        assert_eq!(of_reply(Api::Chat, usage.clone()), expected, "{usage}");
        assert_eq!(of_reply(Api::Completions, usage.clone()), expected, "{usage}");
        let stream = text("Hi") + &finish("stop") + &chunk_with(json!({"choices": [], "usage": usage})) + DONE;
        assert_eq!(of_stream(Api::Chat, stream), expected, "{usage}");
    }
}

#[test]
fn usage_in_odd_places() {
    let usage = json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18});
    let last = json!([{"index": 0, "delta": {"content": "!"}, "finish_reason": "stop"}]);
    let endings = [
        json!({"choices": last, "usage": usage}),
        json!({"choices": last, "x_groq": {"id": "req_1", "usage": usage}}),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop", "usage": usage}]}),
    ];
    for ending in endings {
        let client = Client::after(&stream_request(Api::Chat), text("Hi") + &chunk_with(ending) + DONE);
        assert_eq!(client.usage(), tokens(11, 0, 0, 7));
        let reported: Vec<_> = client.events().into_iter().filter(|event| event["usage"].is_object()).collect();
        assert_eq!((reported.len(), &reported[0]["usage"]["cost"]), (1, &json!(0.000018)));
    }
}

#[test]
fn running_totals_are_never_summed() {
    let chunk = |output: u64| {
        let usage = json!({"prompt_tokens": 20, "completion_tokens": output, "total_tokens": 20 + output});
        chunk_with(json!({"choices": [{"delta": {"content": "word "}}], "usage": usage}))
    };
    let stream = (1..=5).map(chunk).collect::<String>() + &finish("stop") + DONE;
    assert_eq!(of_stream(Api::Chat, stream.clone()), tokens(20, 0, 0, 5));
    assert_eq!(Client::after(&request(Api::Chat, json!({"stream": true})), &stream).raw(), stream);
}

#[test]
fn anthropic_counts_its_cache_beside_the_input() {
    let usage = |output| {
        json!({"input_tokens": 18, "cache_read_input_tokens": 8831, "cache_creation_input_tokens": 200,
            "cache_creation": {"ephemeral_5m_input_tokens": 200}, "output_tokens": output})
    };
    assert_eq!(of_reply(Api::Messages, usage(40)), tokens(18, 8831, 200, 40));
    let delta = |usage| event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}));
    let stream = event(json!({"type": "message_start", "message": {"usage": usage(1)}}))
        + &Sample::of(Api::Messages).output
        + &delta(json!({"output_tokens": 30}))
        + &delta(json!({"input_tokens": null, "cache_read_input_tokens": 0, "output_tokens": 40}));
    assert_eq!(of_stream(Api::Messages, stream), tokens(18, 8831, 200, 40));
}

#[test]
fn responses_and_embeddings() {
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 40}, "total_tokens": 150});
    assert_eq!(of_reply(Api::Responses, usage), tokens(40, 60, 0, 50));
    assert_eq!(of_reply(Api::Embeddings, json!({"prompt_tokens": 8, "total_tokens": 8})), tokens(8, 0, 0, 0));
    assert_eq!(of_reply(Api::Embeddings, json!({"total_tokens": 8})), tokens(8, 0, 0, 0));
}

#[test]
fn missing_usage_is_a_marked_estimate_and_never_zero() {
    for api in [Api::Chat, Api::Completions, Api::Responses, Api::Messages, Api::Embeddings] {
        let input = request(api, Value::Null).estimated_input_tokens();
        let output = if api == Api::Embeddings { 0 } else { 2 };
        for usage in [Value::Null, json!({}), json!({"prompt_tokens": 0, "completion_tokens": 0}), json!("n/a")] {
            assert_eq!(of_reply(api, usage), Usage { estimated: true, ..tokens(input, 0, 0, output) }, "{api:?}");
        }
    }
}

#[test]
fn a_cut_stream_keeps_what_was_reported_and_estimates_the_rest() {
    let more = event(json!({"type": "content_block_delta", "delta": {"text": "x".repeat(400)}}));
    let usage = of_stream(Api::Messages, Sample::of(Api::Messages).opening + &more);
    assert_eq!(usage, Usage { estimated: true, ..tokens(11, 0, 0, 101) });
}

#[test]
fn a_compressed_reply_is_an_answer_unless_its_text_is_needed() {
    let gzip = [("content-encoding", "gzip")];
    assert!(matches!(verdict(Api::Chat, 200, &gzip, b"\x1f\x8b\x08"), Verdict::Answer(Usage { estimated: true, .. })));
    let simple = parse(Api::Completions, r#"{"prompt":"Hello"}"#);
    let verdict = judge(&simple, &target("compatible"), 200, &headers(&gzip), b"\x1f\x8b\x08");
    assert!(matches!(verdict, Verdict::Failed(_)));
}

#[test]
fn an_image_is_estimated_as_an_image_and_not_by_its_bytes() {
    let estimate = |part: Value| {
        request(Api::Chat, json!({"messages": [{"role": "user", "content": [part]}]})).estimated_input_tokens()
    };
    let base64 = "A".repeat(400_000);
    assert!((1000..1020).contains(&estimate(json!({"image_url": {"url": format!("data:image/png;base64,{base64}")}}))));
    assert!((1000..1020).contains(&estimate(json!({"source": {"type": "base64", "data": base64}}))));
    assert!((100_000..100_020).contains(&estimate(json!({"text": base64}))));
    assert!(estimate(json!({"text": format!("data:text/plain;base64,{base64}")})) > 100_000);
    assert_eq!(request(Api::Embeddings, json!({"input": [[1, 2, 3], [4]]})).estimated_input_tokens(), 4);
}

#[test]
fn the_worst_case_covers_every_choice() {
    let most = |api, more| request(api, more).assumed_output_tokens(&target("compatible"));
    assert_eq!(most(Api::Chat, Value::Null), 4096);
    assert_eq!(most(Api::Chat, json!({"max_tokens": -1})), 4096);
    assert_eq!(most(Api::Chat, json!({"max_tokens": 10, "max_completion_tokens": 50, "n": 3})), 150);
    assert_eq!(most(Api::Completions, json!({"max_tokens": 10, "best_of": 2, "prompt": ["a", "b"]})), 40);
    assert_eq!(most(Api::Responses, json!({"max_output_tokens": 16})), 16);
    assert_eq!(most(Api::Chat, json!({"max_output_tokens": 1})), 4096);
    assert_eq!(most(Api::Responses, json!({"max_tokens": 1})), 4096);
    assert_eq!(most(Api::Embeddings, Value::Null), 0);
}
