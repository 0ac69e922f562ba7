use fusebox::config::{Api, Fault};
use fusebox::stream::decoder::{Decoder, MAX_OPENING_BYTES, Opening};
use serde_json::{Value, json};

use super::streams::{DONE, STREAMING, Sample, chunk_with, delta, event, finish, opener, text};
use super::{decoder_for, json_of, stream_request, target};
use crate::test;

fn new_decoder(api: Api) -> Decoder {
    decoder_for(&stream_request(api), &target("compatible"))
}

fn after_opening(api: Api, next: &str, end: bool) -> (Opening, Decoder) {
    let (mut decoder, target) = (new_decoder(api), target("compatible"));
    assert_eq!(decoder.read_opening(&target.provider, Sample::of(api).opening.as_bytes(), false), Opening::Waiting);
    (decoder.read_opening(&target.provider, next.as_bytes(), end), decoder)
}

fn fault_after_opening(api: Api, next: &str, end: bool) -> Option<Fault> {
    match after_opening(api, next, end).0 {
        Opening::Failed(failure) => Some(failure.fault),
        _ => None,
    }
}

#[test]
fn openers_and_keep_alives_are_not_output() {
    let azure = event(json!({"id": "", "choices": [], "prompt_filter_results": [{"prompt_index": 0}]}));
    let empty = delta(json!({"content": null, "tool_calls": [], "reasoning_content": ""}));
    for next in [&azure, &empty, ": keep-alive\n\n", ":\n\n", "\n\n\n", "data: pong\n\n", "event: ping\n\n"] {
        assert_eq!(after_opening(Api::Chat, next, false).0, Opening::Waiting, "{next}");
    }
}

#[test]
fn every_kind_of_output_commits() {
    let call = json!({"index": 0, "id": "call_1", "function": {"name": "weather", "arguments": ""}});
    let block = |block: Value| event(json!({"type": "content_block_start", "content_block": block}));
    let outputs = [
        (Api::Chat, delta(json!({"tool_calls": [call]}))),
        (Api::Chat, delta(json!({"reasoning_content": "Hm"}))),
        (Api::Chat, delta(json!({"reasoning": "Hm"}))),
        (Api::Chat, delta(json!({"refusal": "I can't"}))),
        (Api::Chat, delta(json!({"content": [{"type": "text", "text": "Hi"}]}))),
        (Api::Chat, delta(json!({"audio": {"data": "AAAA"}}))),
        (Api::Chat, finish("length")),
        (Api::Chat, finish("content_filter")),
        (Api::Responses, event(json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm"}))),
        (Api::Responses, event(json!({"type": "response.output_item.added", "item": {"type": "function_call"}}))),
        (Api::Responses, event(json!({"type": "response.incomplete", "response": {"error": null}}))),
        (Api::Messages, block(json!({"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {}}))),
        (Api::Messages, event(json!({"type": "content_block_delta", "delta": {"thinking": "Hm"}}))),
        (Api::Messages, event(json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}}))),
    ];
    for (api, output) in outputs.into_iter().chain(STREAMING.map(|api| (api, Sample::of(api).output))) {
        assert_eq!(after_opening(api, &output, false).0, Opening::Output, "{output}");
    }
}

#[test]
fn an_error_after_the_opener_is_read_like_any_other() {
    let quota = json!({"type": "insufficient_quota", "code": "insufficient_quota", "message": "You exceeded it."});
    let failed = |code| event(json!({"type": "response.failed", "response": {"error": {"code": code}}}));
    let anthropic = |kind, text| event(json!({"type": "error", "error": {"type": kind, "message": text}}));
    let overflow = event(json!({"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}));
    let openrouter = json!({"error": {"code": 429}, "choices": [{"delta": {"content": ""}, "finish_reason": "error"}]});
    let cases = [
        (Api::Chat, event(json!({"error": quota})), Fault::Quota),
        (Api::Chat, chunk_with(openrouter), Fault::RateLimit),
        (Api::Chat, chunk_with(json!({"x_groq": {"error": "over capacity"}})), Fault::ProviderError),
        (Api::Chat, finish("insufficient_system_resource"), Fault::ProviderError),
        (Api::Chat, "error: {\"code\":400,\"type\":\"exceed_context_size_error\"}\n\n".into(), Fault::ContextWindow),
        (Api::Chat, "[{\"error\":{\"code\":429,\"status\":\"RESOURCE_EXHAUSTED\"}}]\n\n".into(), Fault::RateLimit),
        (Api::Responses, event(json!({"type": "error", "error": quota})), Fault::Quota),
        (Api::Responses, event(json!({"type": "error", "code": "insufficient_quota"})), Fault::Quota),
        (Api::Responses, failed("rate_limit_exceeded"), Fault::RateLimit),
        (Api::Responses, failed("server_error"), Fault::ProviderError),
        (Api::Responses, failed("invalid_image_url"), Fault::CallerError),
        (Api::Responses, failed("invalid_prompt"), Fault::ContentFilter),
        (Api::Messages, anthropic("overloaded_error", "Overloaded"), Fault::ProviderError),
        (
            Api::Messages,
            anthropic("invalid_request_error", "Blocked by content filtering policy"),
            Fault::ContentFilter,
        ),
        (Api::Messages, overflow, Fault::ContextWindow),
    ];
    for (api, error, fault) in cases {
        assert_eq!(fault_after_opening(api, &error, false), Some(fault), "{error}");
    }
}

#[test]
fn an_ending_or_a_corrupt_event_before_output_is_the_providers_fault() {
    for api in STREAMING {
        for (next, end) in [("", true), ("data: {\"cho", true), (DONE, false), ("data: {\"a\":}\n\n", false)] {
            assert_eq!(fault_after_opening(api, next, end), Some(Fault::ProviderError), "{api:?} {next}");
        }
    }
    let stop = event(json!({"type": "message_stop"}));
    assert_eq!(fault_after_opening(Api::Messages, &stop, false), Some(Fault::ProviderError));
}

#[test]
fn the_first_decision_is_final() {
    let error = event(json!({"error": {"message": "Overloaded"}}));
    assert_eq!(after_opening(Api::Chat, &(text("Hi") + &error), true).0, Opening::Output);
    let (failed, mut decoder) = after_opening(Api::Chat, &error, false);
    assert_eq!(decoder.read_opening(&target("compatible").provider, text("Hi").as_bytes(), false), failed);
}

#[test]
fn an_error_event_becomes_a_body_that_an_sdk_can_read() {
    let error = json!({"code": "invalid_prompt", "message": "No."});
    let failed = event(json!({"type": "response.failed", "response": {"error": error}}));
    assert_eq!(json_of(after_opening(Api::Responses, &failed, false).1.error_body()), json!({"error": error}));
    let (_, decoder) = after_opening(Api::Chat, "event: error\ndata: it \"broke\"\n\n", false);
    assert_eq!(json_of(decoder.error_body()), json!({"error": {"message": "it \"broke\""}}));
    let (_, decoder) = after_opening(Api::Chat, "event: error\ndata: \u{feff}{\"message\":\"No.\"}\n\n", false);
    assert_eq!(decoder.error_body(), br#"{"message":"No."}"#);
}

#[test]
fn an_opening_is_held_only_up_to_its_limit() {
    let (mut decoder, target) = (new_decoder(Api::Chat), target("compatible"));
    let comment = format!(":{}\n\n", " ".repeat(MAX_OPENING_BYTES / 16 - 3));
    for _ in 0..16 {
        assert_eq!(decoder.read_opening(&target.provider, comment.as_bytes(), false), Opening::Waiting);
    }
    assert!(matches!(decoder.read_opening(&target.provider, opener().as_bytes(), false), Opening::Failed(_)));
}
