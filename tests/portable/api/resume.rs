//! Finishing a broken stream at another target.

use std::sync::Arc;

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::{Api, Fault, Target};
use fusebox::provider::failure::Failure;
use fusebox::stream::decoder::{Flow, Opening, Verdict};
use fusebox::translate::sent::MAX_RESUMED_TEXT_BYTES;
use fusebox::translate::sent::OutputForm::{Call, Json, Other, Text};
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
    client.writer.interrupt(&client.decoder, &client.usage());
    client.received.clear();

    client.decoder = decoder_for(&request, target);
    client.decoder.note_continuation(client.writer.sent().unwrap());
    let mut stream = reply.as_bytes().to_vec();
    if reply.starts_with('{') {
        let verdict = client.decoder.read_whole(&request, &target.provider, status, &Vec::new(), &stream, NOW);
        if let Verdict::Failed(failure) = verdict {
            return Err(failure);
        }
        stream = request.protocol().as_stream(&stream, Operation::Generate).unwrap();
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

fn joined(target: &Arc<Target>, sent: &str, written: &str) -> Option<String> {
    let events = completed(target, sent, 200, &(text(written) + &finish("stop") + DONE)).ok()?;
    Some(text_in(&events))
}

#[test]
fn what_a_request_asks_for_decides_how_it_is_continued() {
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let cases = [
        (Value::Null, Some(Text)),
        (json!({"n": 1, "logprobs": false, "response_format": {"type": "text"}, "modalities": ["text"]}), Some(Text)),
        (json!({"tools": tools, "tool_choice": "auto"}), Some(Text)),
        (json!({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}}), Some(Text)),
        (json!({"response_format": {"type": "json_object"}}), Some(Json)),
        (json!({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}), Some(Json)),
        (json!({"tools": tools, "tool_choice": "required"}), Some(Call)),
        (json!({"guided_regex": "[a-z]+"}), Some(Other)),
        (
            json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well,"}]}),
            Some(Other),
        ),
        (json!({"stream": false}), None),
        (json!({"n": 2}), None),
        (json!({"logprobs": true}), None),
        (json!({"modalities": ["text", "audio"]}), None),
    ];
    for (fields, form) in cases {
        let request = streamed(fields.clone());
        assert_eq!(request.can_be_taken_over().then(|| request.output_form()), form, "{fields}");
    }
    assert!([Api::Responses, Api::Messages].iter().all(|api| stream_request(*api).output_form() == Text));
    let is_resumable = |fields, stream| Client::after(&streamed(fields), stream).writer.sent().is_some();
    assert!(is_resumable(json!({"guided_regex": "[a-z]+"}), delta(json!({"reasoning_content": "Hm"}))));
    assert!(!is_resumable(json!({"guided_regex": "[a-z]+"}), text("abc")));
}

#[test]
fn only_a_stream_of_plain_text_is_resumable() {
    let kept = |fields, next: String| {
        Client::after(&streamed(fields), text("Hi") + &next).writer.sent().map(|sent| sent.text().to_owned())
    };
    assert_eq!(kept(Value::Null, delta(json!({"reasoning_content": "Hm"})) + &text("\n🌍")).unwrap(), "Hi\n🌍");
    let beyond_text = [
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]})),
        delta(json!({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{}"}}]})) + &text("And"),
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
    let body = asked(&target("openai"), json!({"messages": messages}), "Say \"é\" in one wor");
    let [system, user, assistant, instruction] = &body["messages"].as_array().unwrap()[..] else { panic!("{body}") };
    assert_eq!(json!([system, user]), messages);
    assert_eq!(*assistant, json!({"role": "assistant", "content": "Say \"é\" in one wor"}));
    assert!(
        instruction["role"] == "user" && instruction["content"].as_str().unwrap().ends_with("Say \"é\" in one wor")
    );
    assert_eq!(asked(&target("openai"), json!({"messages": messages}), "\n")["messages"], messages);
}

#[test]
fn a_model_is_not_told_of_a_break_after_a_text_that_an_apology_could_begin_with() {
    let body = asked(&target("openai"), Value::Null, "I ");
    let [system, user] = &body["messages"].as_array().unwrap()[..] else { panic!("{body}") };
    assert!(system["content"].as_str().unwrap().ends_with("go on from there:\n\nI") && user["content"] == "Hello");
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
    let path = |target: Arc<Target>, sent: &str| {
        let client = Client::after(&streamed(Value::Null), text(sent));
        path_for(&client.request, &target, None, client.writer.sent())
    };
    assert_eq!(path(target("deepseek"), "Hello"), "/beta/chat/completions");
    assert_eq!(path(target("deepseek"), "\n"), "/v1/chat/completions");
    let instructed = target_with(json!({"kind": "deepseek"}), json!({"resume": "instruct"}));
    assert_eq!(path(instructed, "Hello"), "/v1/chat/completions");
}

#[test]
fn a_model_that_is_known_to_take_a_prefill_gets_one_by_default() {
    let is_prefilled = |api, kind, model| {
        let target = target_with(json!({"kind": kind}), json!({"model": model}));
        let client = Client::after(&streamed(Value::Null), text("Hello"));
        let body = json_of(&body_for(&stream_request(api), &target, client.writer.sent()));
        body["messages"].as_array().unwrap().last().unwrap()["role"] == "assistant"
    };
    for kind in ["deepseek", "mistral", "vllm", "llamacpp"] {
        assert!(is_prefilled(Api::Chat, kind, "m") && !is_prefilled(Api::Messages, kind, "m"), "{kind}");
    }
    assert!(["openai", "ollama", "compatible", "groq"].iter().all(|kind| !is_prefilled(Api::Chat, kind, "m")));
    assert!(is_prefilled(Api::Messages, "anthropic", "claude-haiku-4-5"));
    assert!(["claude-opus-4-6", "claude-haiku-9"].iter().all(|model| !is_prefilled(Api::Messages, "anthropic", model)));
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
    let stream = opener() + &text("Hello world") + &text(".") + &finish("length") + &usage(30, 2) + DONE;
    let whole = json!({"id": "other", "model": "second", "usage": {"prompt_tokens": 30, "completion_tokens": 2},
        "choices": [{"message": {"content": "Hello world."}, "finish_reason": "length"}]});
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
            "cost": 0.000032, "estimated": true, "targets": ["t"]});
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
        (200, text("Hello world"), Fault::ProviderError),
        (200, opener() + DONE, Fault::ProviderError),
        (200, opener() + &finish("stop") + DONE, Fault::CallerError),
        (200, text("Hello world") + "data: {\n\n" + &finish("stop"), Fault::ProviderError),
        (200, text("Hello world") + &event(limited.clone()) + DONE, Fault::RateLimit),
        (200, limited.to_string(), Fault::RateLimit),
        (400, json!({"error": {"message": "No prefill"}}).to_string(), Fault::CallerError),
    ];
    for (status, reply, fault) in cases {
        assert_eq!(completed(&target("openai"), "Hello wor", status, &reply).unwrap_err().fault, fault, "{reply}");
    }
}

const ROME: &str = "It is said that the city of Rome was founded on seven hills beside the";
const LAST_WORDS: &str = "Rome was founded on seven hills beside the";

#[test]
fn all_up_to_the_last_words_is_discarded() {
    let cases = [
        ("Hello wor", "Hello world.".to_owned(), "ld."),
        (ROME, format!("{LAST_WORDS}."), "."),
        ("#", "## Rome".to_owned(), "# Rome"),
        ("It is a demo ", "it is a  demo answer.".to_owned(), "answer."),
        ("That’s all.", "That's all. Next, we rest.".to_owned(), " Next, we rest."),
        ("Er sagte: Schöne Grü", "Er sagte: Schöne Grüße!".to_owned(), "ße!"),
        ("One ends here.\n", "One ends here.\n\nNext".to_owned(), "\nNext"),
        (ROME, format!("{LAST_WORDS} Tiber."), " Tiber."),
        (ROME, format!("...{LAST_WORDS} Tiber."), " Tiber."),
        (ROME, format!("Sorry about that!\n\n{LAST_WORDS} Tiber."), " Tiber."),
        (ROME, format!("Continuing: \"{LAST_WORDS}\" Tiber."), " Tiber."),
        (ROME, format!("Sure, here it is: {ROME} Tiber."), " Tiber."),
        (ROME, format!("{} Tiber.", ROME.replace("said", "told")), " Tiber."),
        (&format!("Listen. {ROME}"), format!("{ROME} Tiber."), " Tiber."),
    ];
    for (sent, written, added) in cases {
        assert_eq!(joined(&target("openai"), sent, &written).as_deref(), Some(added), "{written}");
    }
}

#[test]
fn a_reply_that_could_be_read_in_two_ways_does_not_join() {
    let cases = [
        (ROME, "I apologize for the interruption. Let me begin again: Rome stands on the Tiber.".to_owned()),
        (ROME, " Tiber.".to_owned()),
        (ROME, format!(" Tiber. Yes, {LAST_WORDS} Tiber.")),
        (ROME, format!("You ask me to begin with \"{LAST_WORDS}\". {LAST_WORDS} Tiber.")),
        (ROME, format!("```\n{LAST_WORDS} Tiber.\n```")),
        ("| A | Yes |", " Yes | No |".to_owned()),
        ("| Plan A | Yes |", " Yes | No |".to_owned()),
        ("Use java.util.", "List".to_owned()),
        ("I am", "Iambic verse is old.".to_owned()),
        (ROME, format!("{LAST_WORDS}...")),
        (ROME, format!("{LAST_WORDS}\n\n{ROME} Tiber.")),
        (ROME, format!("{LAST_WORDS}\n\n{LAST_WORDS} Tiber.")),
        (ROME, format!("My last words were:\n{LAST_WORDS}\n\nFrom there:\n{LAST_WORDS} Tiber.")),
        ("for x in xs:\n    add(x)\n    ", "for x in xs:\n    add(x)\nreturn total".to_owned()),
        ("total = add(x)\n", "total = add(x) + 1".to_owned()),
        ("The old café op", "That old café opened in 1923. The old café opened again in 1950.".to_owned()),
        ("It is a demo ", "It is a demonstration.".to_owned()),
        ("ha ha ha ha ha ", "ha ha ha ha ha ha!".to_owned()),
    ];
    for (sent, written) in cases {
        assert_eq!(joined(&target("openai"), sent, &written), None, "{written}");
    }
}

#[test]
fn a_model_that_only_repeats_itself_does_not_make_a_cut_answer_whole() {
    let repeated = |target, sent: &str| completed(&target, sent, 200, &(text(sent) + &finish("stop") + DONE));
    for cut in ["Rome was founded on seven", "The steps are:\n\n1.", "Run this:\n```sh\nmake # That is all."] {
        for target in [target("openai"), target("mistral")] {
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
fn a_prefilled_model_loses_nothing_that_it_repeats() {
    let block = "Before:\n```py\nfor row in rows:\n    total += row.price\nprint(total)\n```\nAfter:\n";
    let cases = [
        ("m = [[0, 0, 0, 0],", " [0, 0, 0, 0], [1, 1, 1, 1]]"),
        (block, "```py\nfor row in rows:\n    total += row.price\nreturn total\n```"),
        ("It was in the ", "theatre."),
        ("It is very ", "very good."),
        ("The year 20", "20 was long."),
        ("A paragraph.\n", "\nAnother."),
        ("Use java.util.", "List"),
        ("- The quick brown fox jumps over one\n", "- The quick brown fox jumps over two\n"),
    ];
    for (sent, written) in cases {
        for kind in ["vllm", "openrouter", "mistral"] {
            assert_eq!(joined(&prefilling(kind), sent, written).as_deref(), Some(written), "{kind}");
        }
    }
}

#[test]
fn only_an_echo_and_trimmed_white_space_are_removed_after_a_prefill() {
    let added = |kind, sent, written| joined(&prefilling(kind), sent, written);
    assert_eq!(added("mistral", "Hi ", "Hi there.").unwrap(), "there.");
    assert_eq!(added("openrouter", "Rome was founded", "Rome was founded early.").unwrap(), " early.");
    assert_eq!(added("anthropic", "One.\n\n", "\n\nTwo.").unwrap(), "Two.");
    // Each of these may as well be a repeat that is meant.
    assert_eq!(added("openrouter", "Go! ", "Go! Now."), None);
    assert_eq!(added("vllm", "Rome was founded. ", "Rome was founded. Yes."), None);
    // The client has a space where the model wants none.
    assert_eq!(added("anthropic", "It is a demo ", "nstration."), None);
}
