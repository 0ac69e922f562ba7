//! The APIs for one task each: their paths, their answers and their prices.

use std::sync::Arc;

use fusebox::api::facts::Operation::{self, EditImage, Generate, RerankV2, TranslateAudio};
use fusebox::api::path::operation_at;
use fusebox::api::request::Request;
use fusebox::billing::cost;
use fusebox::config::Api::{self, Chat, Images, Moderations, Rerank, Speech, Transcriptions};
use fusebox::config::{Config, Target, usd_text};
use fusebox::fit::check::apis_to_check;
use fusebox::stream::decoder::{Flow, Verdict};
use fusebox::stream::writer::StreamWriter;
use serde_json::{Value, json};

use super::{NOW, body_for, decoder_for, headers, json_of, path_for, request, target_with};
use crate::test;

/// `VENDOR/MODEL`, as the catalog has it.
fn listed(name: &str) -> Arc<Target> {
    let config = Config::parse(json!({"routes": {"*": [name]}}).to_string().as_bytes()).unwrap();
    Arc::clone(&config.targets[name])
}

fn priced(price: Value) -> Arc<Target> {
    target_with(Value::Null, json!({"price": price}))
}

fn cost_of(target: &Target, request: &Request, reply: &str) -> String {
    let mut decoder = decoder_for(request, target);
    match decoder.read_whole(request, &target.provider, 200, &headers(&[]), reply.as_bytes(), NOW) {
        Verdict::Answer(usage) => cost::billed(target, &usage, decoder.extras()).map_or("unknown".into(), usd_text),
        Verdict::Failed(_) => "no answer".into(),
    }
}

fn cost_of_json(target: &Target, api: Api, reply: Value) -> String {
    cost_of(target, &request(api, Value::Null), &reply.to_string())
}

#[test]
fn each_path_leads_to_its_providers_own() {
    let azure = json!({"kind": "azure", "base_url": "https://r.example", "api_version": "2025-04-01-preview"});
    let second_version = json!({"base_url": "https://llm.example/v2"});
    let at_azure = |path| format!("/openai/deployments/m{path}?api-version=2025-04-01-preview");
    for (called, expected, provider, sent) in [
        ("/v1/audio/transcriptions", (Transcriptions, Generate), &azure, at_azure("/audio/transcriptions")),
        ("/v1/audio/translations", (Transcriptions, TranslateAudio), &Value::Null, "/v1/audio/translations".into()),
        ("/v1/audio/speech/", (Speech, Generate), &Value::Null, "/v1/audio/speech".into()),
        ("/v1/images/generations", (Images, Generate), &Value::Null, "/v1/images/generations".into()),
        ("/v1/images/edits", (Images, EditImage), &azure, at_azure("/images/edits")),
        ("/v1/moderations", (Moderations, Generate), &Value::Null, "/v1/moderations".into()),
        ("/v1/rerank", (Rerank, Generate), &second_version, "/v1/rerank".into()),
        ("/v2/rerank", (Rerank, RerankV2), &second_version, "/v2/rerank".into()),
        ("/v1/v2/rerank", (Rerank, RerankV2), &Value::Null, "/v1/rerank".into()),
    ] {
        assert_eq!(operation_at(called), Some(expected));
        let request = Request::parse(expected.0, expected.1, "{}".into()).unwrap();
        assert_eq!(path_for(&request, &target_with(provider.clone(), Value::Null), None, None), sent);
    }
    assert_eq!(["/v2/chat/completions", "/v1/audio", "/v1/images/variations"].map(operation_at), [None; 3]);
}

#[test]
fn only_a_reply_that_has_its_answer_is_one() {
    let target = priced(json!({"input": 0}));
    for (api, reply, is_answer) in [
        (Transcriptions, json!({"text": ""}), true),
        (Transcriptions, json!({"error": "failed to read audio data"}), false),
        (Images, json!({"data": [{"url": "u"}]}), true),
        (Images, json!({"data": []}), true),
        (Images, json!({"detail": "Model is loading"}), false),
        (Images, json!({"images": [{"url": "u"}]}), true),
        (Images, json!({"detail": "Out of memory", "traceback": "x".repeat(4000)}), false),
        (Images, json!({"code": 30001, "message": "Insufficient balance", "data": []}), false),
        (Images, json!({}), false),
        (Rerank, json!([]), true),
        (Rerank, json!([{"index": 0, "score": 1}]), true),
        (Speech, json!({"audio_data": "A".repeat(4000)}), true),
        (Rerank, json!({"results": []}), true),
        (Rerank, json!({"data": [{"index": 0}]}), true),
        (Moderations, json!({"results": [{"flagged": false}]}), true),
        (Moderations, json!({"results": []}), false),
        (Moderations, json!({"message": "upstream is down"}), false),
        (Speech, json!({"message": "upstream is down"}), false),
    ] {
        assert_eq!(cost_of_json(&target, api, reply.clone()) == "0", is_answer, "{reply}");
    }
    let plain = request(Transcriptions, json!({"response_format": "srt"}));
    let replies = ["[Music]", "", "{braces}", r#"{"detail": "Model is loading"}"#];
    assert_eq!(replies.map(|reply| cost_of(&target, &plain, reply)), ["0", "0", "0", "no answer"]);
    assert_eq!(cost_of(&target, &request(Transcriptions, Value::Null), "Bad Gateway"), "no answer");
}

#[test]
fn a_reply_that_is_not_json_is_judged_by_its_body_and_a_job_is_an_answer() {
    let target = priced(json!({"input": 0}));
    let plain = request(Transcriptions, json!({"response_format": "text"}));
    for (request, status, label, body, is_answer) in [
        (&plain, 200, "text/html; charset=utf-8", " Hello.\n", true),
        (&plain, 200, "text/html", "<h1>Welcome</h1>", false),
        (&plain, 200, "text/plain", "<inaudible> Hello", true),
        (&request(Transcriptions, Value::Null), 200, "text/plain", "Model is loading", false),
        (&request(Images, Value::Null), 200, "image/png", "PNG", true),
        (&request(Images, Value::Null), 202, "application/json", r#"{"id": "job"}"#, true),
        (&request(Images, Value::Null), 200, "text/plain", "Hello", false),
    ] {
        let head = headers(&[("content-type", label)]);
        let mut decoder = decoder_for(request, &target);
        let verdict = decoder.read_whole(request, &target.provider, status, &head, body.as_bytes(), NOW);
        assert_eq!(matches!(verdict, Verdict::Answer(_)), is_answer, "{label} {body}");
    }
    let by_default = target_with(Value::Null, json!({"params": {"default": {"response_format": "text"}}}));
    assert_eq!(cost_of(&by_default, &request(Transcriptions, Value::Null), "Hello"), "unknown");
}

#[test]
fn each_unit_is_priced_by_the_catalog() {
    let two_images = json!([{"url": "a"}, {"url": "b"}]);
    let of_image = json!({
        "input_tokens": 1100, "input_tokens_details": {"text_tokens": 100, "image_tokens": 1000},
        "output_tokens": 5000, "output_tokens_details": {"text_tokens": 1000, "image_tokens": 4000},
    });
    let of_audio = json!({"input_tokens": 1100, "input_token_details": {"audio_tokens": 1000}, "output_tokens": 100});
    let searches = |count: u64| json!({"results": [], "meta": {"billed_units": {"search_units": count}}});
    for (model, api, reply, expected) in [
        ("openai/whisper-1", Transcriptions, json!({"text": "", "usage": {"seconds": 90}}), "0.009"),
        ("openai/whisper-1", Transcriptions, json!({"text": "", "duration": "30.5"}), "0.00305"),
        ("openai/gpt-4o-transcribe", Transcriptions, json!({"text": "", "usage": of_audio}), "0.00725"),
        ("openai/gpt-image-1.5", Images, json!({"data": two_images, "usage": of_image}), "0.1465"),
        ("xai/grok-imagine-image", Images, json!({"data": two_images}), "0.04"),
        ("xai/grok-imagine-image", Images, json!({"data": []}), "0"),
        ("cohere/rerank-v3.5", Rerank, searches(3), "0.006"),
        ("jina/jina-reranker-v3", Rerank, json!({"results": [], "usage": {"total_tokens": 2000}}), "0.0001"),
        ("openai/omni-moderation-latest", Moderations, json!({"results": [{}]}), "0"),
    ] {
        assert_eq!(cost_of_json(&listed(model), api, reply), expected, "{model}");
    }
}

#[test]
fn a_cost_is_unknown_without_its_price_or_its_quantity() {
    let image = json!({"data": [{"url": "a"}]});
    let chat =
        json!({"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 900, "completion_tokens": 100}});
    for (target, api, reply, expected) in [
        (listed("groq/whisper-large-v3"), Transcriptions, json!({"text": "Hi"}), "unknown"),
        (listed("openai/gpt-image-2"), Images, image.clone(), "unknown"),
        (listed("openai/dall-e-3"), Images, image.clone(), "unknown"),
        (priced(json!({"per_minute": 1})), Images, image.clone(), "unknown"),
        (priced(json!({"per_image": 1})), Chat, chat.clone(), "unknown"),
        (priced(json!({"per_minute": 0})), Transcriptions, json!({"text": "Hi"}), "0"),
        (priced(json!({"per_request": 0.5})), Transcriptions, json!({"text": "Hi"}), "0.5"),
        (priced(json!({"per_image": 1, "input": 5, "output": 5})), Images, image, "1"),
        (priced(json!({"per_request": 0.5, "input": 5, "output": 5})), Chat, chat, "0.505"),
    ] {
        assert_eq!(cost_of_json(&target, api, reply), expected, "{} {api:?}", target.model);
    }
}

#[test]
fn a_new_model_is_priced_like_those_of_its_own_task() {
    let newer = listed("openai/gpt-image-9");
    assert_eq!((newer.is_price_estimated, newer.price), (true, listed("openai/gpt-image-2.6-flare").price));
}

#[test]
fn a_stream_is_whole_only_with_the_last_event_of_each_answer() {
    let target = priced(json!({"per_image": 1}));
    let flow_of = |api, fields: Value, events: &[&str]| {
        let request = request(api, fields);
        let mut decoder = decoder_for(&request, &target);
        let stream: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        let mut writer = StreamWriter::new(&request, true);
        writer.forward(&mut decoder, &request, &target.provider, stream.as_bytes(), true, &|_, _| None);
        decoder.flow() == Flow::Finished
    };
    let delta = r#"{"type":"transcript.text.delta","delta":"Hi"}"#;
    let done = r#"{"type":"transcript.text.done","text":"Hi"}"#;
    let chunk = r#"{"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let image = r#"{"type":"image_generation.completed","b64_json":"AAAA"}"#;
    let partial = r#"{"type":"image_generation.partial_image","b64_json":"AAAA"}"#;
    let sounds = [r#"{"type":"conversation.item.audio_output.delta"}"#, r#"{"object":"audio.tts.chunk","b64":"AAAA"}"#];
    for (api, count, events, is_whole) in [
        (Transcriptions, 1, &[delta, done, "[DONE]"][..], true),
        (Transcriptions, 1, &[delta, done], true),
        (Transcriptions, 1, &[chunk, chunk, "[DONE]"], true),
        (Transcriptions, 1, &[delta], false),
        (Transcriptions, 1, &[delta, "[DONE]"], false),
        (Transcriptions, 1, &[delta, r#"{"type":"error","message":"Oops"}"#], false),
        (Images, 2, &[image, image], true),
        (Images, 2, &[image], true),
        (Images, 2, &[image, partial], false),
        (Speech, 1, &[sounds[0], "[DONE]"], true),
        (Speech, 1, &[sounds[1], "[DONE]"], true),
        (Speech, 1, &sounds, false),
        (Speech, 1, &[sounds[0], r#"{"detail":"The model failed"}"#, "[DONE]"], false),
        (Speech, 1, &[sounds[0], r#"{"type":"audio.failed"}"#, "[DONE]"], false),
    ] {
        assert_eq!(flow_of(api, json!({"stream": true, "n": count}), events), is_whole, "{events:?}");
    }
}

#[test]
fn a_whole_edit_becomes_the_event_that_a_stream_of_edits_ends_with() {
    let reply = json!({"created": 5, "size": "1024x1024", "data": [{"b64_json": "AAAA"}]}).to_string();
    let as_stream =
        |operation: Operation| request(Images, Value::Null).protocol().as_stream(reply.as_bytes(), operation);
    let stream = String::from_utf8(as_stream(EditImage).unwrap()).unwrap();
    let data = stream.strip_prefix("event: image_edit.completed\ndata: ").unwrap();
    let expected = json!({"type": "image_edit.completed", "b64_json": "AAAA", "created_at": 5, "size": "1024x1024"});
    assert_eq!(json_of(data.as_bytes()), expected);
}

#[test]
fn a_target_is_checked_in_the_api_of_its_task() {
    let named = |model: &str| target_with(Value::Null, json!({"model": model}));
    for (target, used, expected) in [
        (listed("groq/canopylabs/orpheus-v1-english"), &[][..], Speech),
        (named("Systran/faster-whisper-small"), &[], Transcriptions),
        (named("BAAI/bge-reranker-v2-m3"), &[], Rerank),
        (named("FLUX.1-dev"), &[], Images),
        (named("moderation-llm"), &[Chat], Chat),
        (priced(json!({"per_minute": 1})), &[], Transcriptions),
        (target_with(json!({"apis": ["moderations"]}), Value::Null), &[], Moderations),
        (named("ours"), &[Rerank], Rerank),
        (named("ours"), &[Rerank, Chat], Chat),
        (named("influx-chat"), &[], Chat),
        (listed("openai/gpt-5.6"), &[Images], Chat),
    ] {
        let apis = apis_to_check(&target, used);
        assert_eq!(apis[0], expected, "{}", target.model);
        assert!(apis[1..].iter().all(|api| api.task().is_none()), "{}", target.model);
    }
    assert_eq!(apis_to_check(&listed("openai/whisper-1"), &[Chat]), [Transcriptions]);
    assert_eq!(apis_to_check(&named("moderation-llm"), &[])[..2], [Moderations, Chat]);
}

#[test]
fn a_default_yields_to_the_clients_own_value_in_each_api() {
    let defaults = json!({"params": {"default": {"reasoning_effort": "high", "max_tokens": 500, "top_p": 0.5}}});
    let target = target_with(Value::Null, defaults);
    let sent = |api, fields| json_of(&body_for(&request(api, fields), &target, None));
    let chat = sent(Chat, json!({"top_p": 1}));
    assert_eq!(
        [&chat["reasoning_effort"], &chat["max_tokens"], &chat["top_p"]],
        [&json!("high"), &json!(500), &json!(1)]
    );
    let own = sent(Chat, json!({"reasoning_effort": "low", "max_completion_tokens": 9}));
    assert_eq!([&own["reasoning_effort"], &own["max_tokens"]], [&json!("low"), &Value::Null]);
    let responses = sent(Api::Responses, json!({"reasoning": {"summary": "auto"}}));
    let expected = json!({
        "model": "m", "input": "Hello", "reasoning": {"summary": "auto", "effort": "high"}, "max_output_tokens": 500,
        "top_p": 0.5,
    });
    assert_eq!(responses, expected);
}

#[test]
fn a_default_stays_out_of_a_request_that_it_would_make_invalid() {
    let sent = |model: &str, defaults: &Value, api, fields| {
        let provider = json!({"apis": ["messages", "embeddings", "images"]});
        let target = target_with(provider, json!({"model": model, "params": {"default": defaults}}));
        json_of(&body_for(&request(api, fields), &target, None))
    };
    let on = json!({"reasoning_effort": "high", "max_tokens": 500, "temperature": 1, "thinking": {"type": "adaptive"}});
    for api in [Api::Embeddings, Images] {
        let sent = sent("*", &on, api, Value::Null);
        assert!(on.as_object().unwrap().keys().all(|name| sent.get(name).is_none()), "{sent}");
    }
    assert_eq!(sent("ours", &on, Images, Value::Null)["temperature"], 1);
    let thinks = |model, defaults, fields| sent(model, defaults, Api::Messages, fields).get("thinking").is_some();
    assert!(thinks("claude-opus-5", &on, Value::Null));
    let off = json!({"thinking": {"type": "disabled"}});
    let prefill = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]);
    for fields in [json!({"temperature": 0}), json!({"tool_choice": {"type": "any"}}), json!({"messages": prefill})] {
        let cases = [("claude-opus-5", &on), ("claude-opus-5", &off), ("glm-4.6", &on)];
        assert_eq!(cases.map(|(model, defaults)| thinks(model, defaults, fields.clone())), [false, true, true]);
    }
}
