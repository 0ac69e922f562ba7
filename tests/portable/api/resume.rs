//! Finishing a broken stream at another target.

use std::sync::Arc;

use fusebox::api::request::Request;
use fusebox::config::{Api, Fault, Target};
use fusebox::provider::failure::Failure;
use fusebox::stream::decoder::{Flow, Opening, Verdict};
use fusebox::translate::sent::MAX_RESUMED_TEXT_BYTES;
use serde_json::{Value, json};

use super::streams::{DONE, chunk_with, delta, event, finish, opener, text, usage};
use super::{
    Client, NOW, body_for, decoder_for, json_of, merged, path_for, request, stream_request, target, target_with,
};
use crate::test;

fn prefilling(kind: &str) -> Arc<Target> {
    target_with(json!({"kind": kind}), json!({"resume": "prefill"}))
}

fn streamed(more: Value) -> Request {
    request(Api::Chat, merged(json!({"stream": true}), more))
}

fn asked(target: &Target, fields: Value, sent: &str) -> Value {
    let request = streamed(fields);
    let client = Client::after(&request, text(sent));
    json_of(&body_for(&request, target, Some(client.writer.sent().unwrap())))
}

/// The events that follow `sent`, when the second target replies with `reply`.
fn completed(target: &Arc<Target>, sent: &str, status: u16, reply: &str) -> Result<Vec<Value>, Failure> {
    let request = stream_request(Api::Chat);
    let mut client = Client::at(target.clone(), &request);
    client.feed(opener() + &text(sent), true);
    client.writer.interrupt(&client.usage());
    client.received.clear();

    client.decoder = decoder_for(&request, target);
    client.decoder.note_continuation(client.writer.sent().unwrap());
    let mut stream = reply.as_bytes().to_vec();
    if reply.starts_with('{') {
        let verdict = client.decoder.read_whole(&request, &target.provider, status, &Vec::new(), &stream, NOW);
        if let Verdict::Failed(failure) = verdict {
            return Err(failure);
        }
        stream = request.protocol().as_stream(&stream).unwrap();
        client.decoder.rewind();
    }
    if let Opening::Failed(failure) = client.decoder.read_opening(&target.provider, &stream, true) {
        return Err(failure);
    }
    client.decoder.rewind();
    match client.feed(stream, true) {
        Flow::Broken(failure) => Err(failure),
        _ => Ok(client.events()),
    }
}

fn text_in(events: &[Value]) -> String {
    events.iter().filter_map(|event| event["choices"][0]["delta"]["content"].as_str()).collect()
}

fn is_resumable(request: &Request) -> bool {
    request.can_be_taken_over() && request.asks_for_one_text()
}

fn joined(target: &Arc<Target>, sent: &str, written: &str) -> String {
    let events = completed(target, sent, 200, &(text(written) + &finish("stop") + DONE)).unwrap();
    format!("{sent}{}", text_in(&events))
}

#[test]
fn only_a_request_for_one_plain_text_is_resumable() {
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let plain = [
        Value::Null,
        json!({"n": 1, "logprobs": false, "response_format": {"type": "text"}, "modalities": ["text"]}),
        json!({"tools": tools, "tool_choice": "auto"}),
    ];
    let others = [
        json!({"stream": false}),
        json!({"n": 2}),
        json!({"logprobs": true}),
        json!({"response_format": {"type": "json_object"}}),
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}),
        json!({"guided_regex": "[a-z]+"}),
        json!({"modalities": ["text", "audio"]}),
        json!({"tools": tools, "tool_choice": "required"}),
        json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well,"}]}),
    ];
    plain.into_iter().for_each(|fields| assert!(is_resumable(&streamed(fields.clone())), "{fields}"));
    others.into_iter().for_each(|fields| assert!(!is_resumable(&streamed(fields.clone())), "{fields}"));
    assert!(!is_resumable(&stream_request(Api::Completions)));
    assert!([Api::Responses, Api::Messages].iter().all(|api| is_resumable(&stream_request(*api))));
}

#[test]
fn only_a_stream_of_plain_text_is_resumable() {
    let kept = |fields, next: String| {
        Client::after(&streamed(fields), text("Hi") + &next).writer.sent().map(|sent| sent.text().to_owned())
    };
    assert_eq!(kept(Value::Null, delta(json!({"reasoning_content": "Hm"})) + &text("\n🌍")).unwrap(), "Hi\n🌍");
    let beyond_text = [
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]})),
        delta(json!({"refusal": "No"})),
        delta(json!({"audio": {"data": "AAAA"}})),
        delta(json!({"reasoning_details": [{"type": "reasoning.text", "signature": "abc"}]})),
        delta(json!({"extra_content": {"google": {"thought_signature": "abc"}}})),
        chunk_with(json!({"choices": [{"index": 1, "delta": {"content": "B"}}]})),
        finish("stop"),
    ];
    beyond_text.into_iter().for_each(|next| assert_eq!(kept(Value::Null, next.clone()), None, "{next}"));
    assert_eq!(kept(json!({"max_tokens": 3}), text("ten bytes!")), None);
    assert!(kept(Value::Null, text(&"x".repeat(MAX_RESUMED_TEXT_BYTES - 2))).is_some());
    assert_eq!(kept(Value::Null, text(&"x".repeat(MAX_RESUMED_TEXT_BYTES - 1))), None);
}

#[test]
fn instruct_adds_two_turns_and_leaves_the_callers_alone() {
    let messages = json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]);
    let body = asked(&target("openai"), json!({"messages": messages}), "Say \"é\" wor");
    let [system, user, assistant, instruction] = &body["messages"].as_array().unwrap()[..] else { panic!("{body}") };
    assert_eq!(json!([system, user]), messages);
    assert_eq!(*assistant, json!({"role": "assistant", "content": "Say \"é\" wor"}));
    assert!(instruction["role"] == "user" && instruction["content"].as_str().unwrap().ends_with("Say \"é\" wor"));
    assert_eq!(asked(&target("openai"), json!({"messages": messages}), "\n")["messages"], messages);
}

#[test]
fn prefill_uses_each_providers_own_form() {
    let last = |kind| asked(&prefilling(kind), Value::Null, "Hello ")["messages"].as_array().unwrap()[1..].to_vec();
    assert_eq!(last("openrouter"), [json!({"role": "assistant", "content": "Hello "})]);
    assert_eq!(last("anthropic"), [json!({"role": "assistant", "content": "Hello"})]);
    for kind in ["deepseek", "mistral"] {
        assert_eq!(last(kind), [json!({"role": "assistant", "content": "Hello ", "prefix": true})]);
    }
    let vllm = asked(&prefilling("vllm"), Value::Null, "Hello ");
    assert!(vllm["continue_final_message"] == true && vllm["add_generation_prompt"] == false);
    let path = |target: Arc<Target>, resuming| path_for(&streamed(Value::Null), &target, None, resuming);
    assert_eq!(path(prefilling("deepseek"), true), "/beta/chat/completions");
    assert_eq!(path(prefilling("deepseek"), false), "/v1/chat/completions");
    assert_eq!(path(target("deepseek"), true), "/v1/chat/completions");
}

#[test]
fn the_output_limit_is_reduced_under_whatever_name_it_has() {
    let (limit, ten_tokens) = (json!({"max_tokens": 100}), "word".repeat(10));
    assert_eq!(asked(&target("openai"), limit.clone(), &ten_tokens)["max_completion_tokens"], 90);
    for name in ["n_predict", "max_completion_tokens"] {
        let renaming = target_with(Value::Null, json!({"params": {"rename": {"max_tokens": name}}}));
        assert_eq!(asked(&renaming, limit.clone(), &ten_tokens)[name], 90);
    }
}

#[test]
fn the_client_sees_one_id_one_finish_and_one_usage() {
    let stream = opener() + &text("ld") + &text(".") + &finish("length") + &usage(30, 2) + DONE;
    let whole = json!({"id": "other", "model": "second", "usage": {"prompt_tokens": 30, "completion_tokens": 2},
        "choices": [{"message": {"content": "ld."}, "finish_reason": "length"}]});
    for reply in [stream.replace("first", "second").replace("chatcmpl-1", "other"), whole.to_string()] {
        let events = completed(&target("openai"), "Hello wor", 200, &reply).unwrap();
        let [texts @ .., finish, usage, done] = &events[..] else { panic!("{events:?}") };
        for chunk in texts.iter().chain([finish, usage]) {
            assert!(chunk["id"] == "chatcmpl-1" && chunk["created"] == 17 && chunk["model"] == "second", "{chunk}");
        }
        assert_eq!(text_in(texts), "ld.");
        for chunk in texts {
            let delta = json!({"content": text_in(std::slice::from_ref(chunk))});
            assert_eq!(chunk["choices"], json!([{"index": 0, "delta": delta, "finish_reason": null}]));
        }
        assert!(finish["choices"][0]["finish_reason"] == "length" && done == "[DONE]");
        let input = 30 + stream_request(Api::Chat).estimated_input_tokens();
        // The cost of the first part is added by the exchange, which knows every attempt.
        let both = json!({"prompt_tokens": input, "completion_tokens": 5, "total_tokens": input + 5,
            "cost": 0.000032, "estimated": true});
        assert_eq!(usage["usage"], both);
    }
}

#[test]
fn the_rest_may_call_tools() {
    let piece = |id: Option<&str>, name: Option<&str>, arguments| {
        delta(json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let first = piece(Some("call_first"), Some("f"), "{\"x\"") + &piece(None, None, ":1}");
    let reply = first + &piece(Some("call_other"), Some("g"), "{}");
    let events = completed(&target("openai"), "Let me look.", 200, &(reply + DONE)).unwrap();
    let calls = [
        json!({"index": 0, "id": "call_first", "type": "function", "function": {"name": "f", "arguments": ""}}),
        json!({"index": 0, "function": {"arguments": "{\"x\""}}),
        json!({"index": 0, "function": {"arguments": ":1}"}}),
        json!({"index": 1, "id": "call_other", "type": "function", "function": {"name": "g", "arguments": ""}}),
        json!({"index": 1, "function": {"arguments": "{}"}}),
    ];
    for (event, call) in events.iter().zip(&calls) {
        assert_eq!(event["choices"][0]["delta"], json!({"tool_calls": [call]}));
    }
    assert_eq!(events[calls.len()]["choices"][0]["finish_reason"], "tool_calls");
}

#[test]
fn a_rest_that_is_itself_broken_is_not_used() {
    let limited = json!({"error": {"code": "rate_limit_exceeded"}});
    let cases = [
        (200, text("ld"), Fault::ProviderError),
        (200, opener() + DONE, Fault::ProviderError),
        (200, opener() + &finish("stop") + DONE, Fault::CallerError),
        (200, text("ld") + "data: {\n\n" + &finish("stop"), Fault::ProviderError),
        (200, text("ld") + &event(limited.clone()) + DONE, Fault::RateLimit),
        (200, limited.to_string(), Fault::RateLimit),
        (400, json!({"error": {"message": "No prefill"}}).to_string(), Fault::CallerError),
    ];
    for (status, reply, fault) in cases {
        assert_eq!(completed(&target("openai"), "Hello wor", status, &reply).unwrap_err().fault, fault, "{reply}");
    }
}

#[test]
fn what_an_instructed_model_repeats_is_trimmed() {
    let rome = "Rome was founded on seven hills beside the";
    let cases = [
        ("Hello wor", "ld.", "ld."),
        ("Hello wor", "Hello world.", "ld."),
        ("Hello wor", "world.", "ld."),
        ("It is a demo ", "demo answer.", "answer."),
        ("It is a demo", " demo answer.", " answer."),
        ("It is a demo ", "s a demo answer.", "answer."),
        ("It is a demo ", " answer.", "answer."),
        ("That is all.", "Next, we rest.", " Next, we rest."),
        ("Er sagte: Schöne Grü", "Grüße!", "ße!"),
        ("今天天气很好，我们一起去", "我们一起去公园吧。", "公园吧。"),
        ("Party 🎉🎈 time 🎉", "🎈 time 🎉🎊", "🎊"),
        (rome, "hills beside the Tiber.", " Tiber."),
        (rome, "Sure, here it is: Rome was founded on seven hills beside the Tiber.", " Tiber."),
        (rome, "...was founded on seven hills beside the Tiber.", " Tiber."),
        (rome, "Was founded on seven hills beside the Tiber.", " Tiber."),
        (rome, "Continuing: \"was founded on seven hills beside the\" Tiber.", " Tiber."),
    ];
    for (sent, written, added) in cases {
        assert_eq!(joined(&target("openai"), sent, written), format!("{sent}{added}"), "{written}");
    }
}

#[test]
fn a_model_that_only_repeats_itself_does_not_make_a_cut_answer_whole() {
    let repeated = |target, sent: &str| completed(&target, sent, 200, &(text(sent) + &finish("stop") + DONE));
    for cut in ["Rome was founded on seven", "The steps are:\n\n1.", "Run this:\n```sh\nmake # That is all."] {
        for target in [target("openai"), prefilling("mistral")] {
            assert_eq!(repeated(target, cut).unwrap_err().fault, Fault::CallerError, "{cut}");
        }
    }
    // Only a model that was given the text as its own may find it complete.
    for whole in ["Rome has seven hills.", "He said \"it is done.\"\n", "今天天气很好。", "Run this:\n```sh\nmake\n```"]
    {
        assert_eq!(text_in(&repeated(prefilling("mistral"), whole).unwrap()), "", "{whole}");
        assert_eq!(repeated(target("openai"), whole).unwrap_err().fault, Fault::CallerError, "{whole}");
    }
}

#[test]
fn a_repeat_that_is_meant_is_kept() {
    let cases = [
        ("x = [0, 0, 0, 0, 0, ", "0, 0, 0, 0, 0]"),
        ("It was in the ", "theatre."),
        ("The year 20", "20 was long."),
        ("if a then\n  if b then\n  end\n", "end\n"),
        ("A paragraph.\n", "\nAnother."),
        ("Use `a.b", ".C` here."),
        ("- The quick brown fox jumps over one\n", "- The quick brown fox jumps over two\n"),
    ];
    for target in [target("openai"), prefilling("vllm")] {
        for (sent, written) in cases {
            assert_eq!(joined(&target, sent, written), format!("{sent}{written}"));
        }
    }
    assert_eq!(joined(&prefilling("vllm"), "It is very ", "very good."), "It is very very good.");
    assert_eq!(
        joined(&prefilling("vllm"), "Go:\n  n += 1\n  f(n, n)\n", "  f(n, n)\n"),
        "Go:\n  n += 1\n  f(n, n)\n  f(n, n)\n"
    );
}

#[test]
fn a_prefill_that_is_echoed_or_trimmed_joins_cleanly() {
    assert_eq!(joined(&prefilling("mistral"), "Hi ", "Hi there."), "Hi there.");
    assert_eq!(joined(&prefilling("anthropic"), "One.\n\n", "\n\nTwo."), "One.\n\nTwo.");
}

#[test]
fn a_cut_at_any_character_is_mended_by_a_restart_or_by_the_words_asked_for() {
    let answers = [
        "The café opened in 1923. Its owner, Zoë, served crème brûlée — and nothing else!\n\nIt closed in 1931.",
        "東京は日本の首都で、人口はおよそ千四百万人です。春には桜 🌸 が咲き、多くの人が公園に集まります。",
        "```py\ndef add(a, b):\n    return a + b\n```\n1. First step\n2. Second step",
    ];
    let target = target("openai");
    for answer in answers {
        for (at, _) in answer.char_indices().skip(1) {
            let sent = &answer[..at];
            assert_eq!(joined(&target, sent, answer), answer, "a restart after {sent:?}");
            let body = asked(&target, Value::Null, sent);
            let (_, last_words) = body["messages"][2]["content"].as_str().unwrap().split_once("\n\n").unwrap();
            let obedient = &answer[sent.rfind(last_words).unwrap()..];
            assert_eq!(joined(&target, sent, obedient), answer, "{obedient:?} after {sent:?}");
        }
    }
}
