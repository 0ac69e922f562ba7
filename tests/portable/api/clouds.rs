use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fusebox::config::Api;
use fusebox::stream::aws_events::AwsEvents;
use serde_json::{Value, json};

use super::{headers, merged, path_for, request, target_with};
use crate::test;

fn url_of(provider: Value, model: &str, api: Api) -> String {
    let target = target_with(merged(json!({"base_url": "", "api_key_env": "KEY"}), provider), json!({"model": model}));
    target.provider.endpoint.origin() + &path_for(&request(api, Value::Null), &target, None, None)
}

#[test]
fn a_clouds_url_follows_from_its_place_however_its_base_url_was_copied() {
    let bedrock = "https://bedrock-runtime.eu-west-1.amazonaws.com";
    for copied in ["".to_owned(), format!("{bedrock}/"), format!("{bedrock}/openai/v1")] {
        let provider = json!({"kind": "bedrock", "region": " EU-West-1 ", "base_url": copied});
        assert_eq!(
            url_of(provider.clone(), "a/claude:0", Api::Messages),
            format!("{bedrock}/model/a%2Fclaude:0/invoke")
        );
        assert_eq!(url_of(provider, "oss", Api::Chat), format!("{bedrock}/openai/v1/chat/completions"));
    }
    let hosts = [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")];
    for (location, host) in hosts {
        let host = format!("https://{host}.googleapis.com");
        let place = format!("{host}/v1/projects/p/locations/{location}");
        for copied in ["".to_owned(), host.clone(), format!("{host}/v1/"), format!("{place}/endpoints/openapi")] {
            let provider = json!({"kind": "vertex", "project": "p", "location": location, "base_url": copied});
            let claude = format!("{place}/publishers/anthropic/models/claude@1:rawPredict");
            assert_eq!(url_of(provider.clone(), "claude@1", Api::Messages), claude);
            assert_eq!(url_of(provider, "gemini", Api::Chat), format!("{place}/endpoints/openapi/chat/completions"));
        }
    }
}

fn frame(named: &[(&'static str, &'static str)], payload: Value) -> Vec<u8> {
    let named = named.iter().map(|(name, value)| Header::new(*name, HeaderValue::String((*value).into())));
    let mut frame = Vec::new();
    write_message_to(&Message::new_from_parts(named.collect(), payload.to_string()), &mut frame).unwrap();
    frame
}

fn chunk(event: &str) -> Vec<u8> {
    frame(&[(":message-type", "event"), (":event-type", "chunk")], json!({"bytes": STANDARD.encode(event)}))
}

fn as_sse(pieces: &[&[u8]]) -> String {
    let mut events = AwsEvents::of(&headers(&[("content-type", "application/vnd.amazon.eventstream")])).unwrap();
    String::from_utf8(pieces.iter().flat_map(|piece| events.feed(piece)).collect()).unwrap()
}

const PING: &str = "event: ping\ndata: {\"type\":\"ping\"}\n\n";

#[test]
fn aws_frames_become_the_same_events_wherever_they_are_cut() {
    let unknown = frame(&[(":message-type", "event"), (":event-type", "new")], json!({}));
    let stream = [chunk("{\r\n\"type\":\"ping\"}"), unknown, chunk(r#"{"type":"ping"}"#)].concat();
    for at in 0..=stream.len() {
        assert_eq!(as_sse(&[&stream[..at], &stream[at..]]), PING.repeat(2));
    }
    assert!(AwsEvents::of(&headers(&[("content-type", "text/event-stream")])).is_none());
}

#[test]
fn an_exception_becomes_anthropics_error_of_the_same_meaning() {
    let kinds = [
        ("throttlingException", "rate_limit_error"),
        ("validationException", "invalid_request_error"),
        ("serviceUnavailableException", "overloaded_error"),
        ("modelTimeoutException", "api_error"),
    ];
    for (name, kind) in kinds {
        let sse =
            as_sse(&[&frame(&[(":message-type", "exception"), (":exception-type", name)], json!({"message": "No."}))]);
        let error: Value = serde_json::from_str(sse.strip_prefix("event: error\ndata: ").unwrap()).unwrap();
        assert_eq!((&error["error"]["type"], &error["error"]["message"]), (&json!(kind), &json!("No.")));
    }
    let error = frame(&[(":message-type", "error"), (":error-message", "Broken.")], Value::Null);
    assert!(as_sse(&[&error]).contains("Broken."));
}

#[test]
fn no_damage_to_a_frame_passes_for_an_event() {
    let sound = chunk(r#"{"type":"ping"}"#);
    for (at, flip) in (0..sound.len()).flat_map(|at| [1, 0x10, 0x80, 0xff].map(|flip| (at, flip))) {
        let mut damaged = sound.clone();
        damaged[at] ^= flip;
        let sse = as_sse(&[&sound, &damaged, &sound]);
        let rest = sse.strip_prefix(PING).unwrap();
        // A length that has grown is waited for, and the stream then ends too early.
        assert!((rest.is_empty() && at < 4) || (rest.contains("corrupt") && !rest.contains("ping")), "{at}: {rest}");
    }
    assert!(as_sse(&[&[0; 64]]).contains("corrupt"));
}
