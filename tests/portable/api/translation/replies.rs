//! Replies in each direction, whole and streamed.

use fusebox::api::facts::Operation;
use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::stream::decoder::{Flow, Verdict};
use fusebox::stream::writer::StreamWriter;
use serde_json::{Value, json};

use super::clients::{accumulate, said, stop};
use super::providers::{Said, call, call_chunk, chunk, event, stream, text, thought, whole};
use super::{APIS, ask, directions, only, streamed};
use crate::api::{NOW, events_in, json_of, merged};
use crate::test;

fn two_calls() -> Vec<Said> {
    let calls =
        [call("call_aaaaa", "weather", json!({"city": "Zürich \"old\""})), call("call_bbbbb", "time", json!({}))];
    [&[thought("Two tools.\nBoth."), text("Let me look 👀")], &calls[..]].concat()
}

fn received(client: Api, provider: Api, events: &[String]) -> Value {
    accumulate(client, &only(provider).stream(&streamed(client), events))
}

fn finished(mut chunks: Vec<String>) -> Vec<String> {
    chunks.push(chunk(json!({}), Some("tool_calls")));
    chunks
}

#[test]
fn reasoning_text_calls_and_usage_arrive_in_every_direction() {
    for (client, provider) in directions() {
        let at_once = only(provider).whole(&ask(client, Value::Null), &whole(provider, &two_calls()));
        let live = received(client, provider, &stream(provider, &two_calls()));
        assert_eq!(live["usage"]["cost"], 0.000107);
        for reply in [at_once, live] {
            assert_eq!((said(client, &reply), &reply["model"]), (two_calls(), &json!("served")));
            let usage = &reply["usage"];
            let (reason, counts, expected) = match client {
                Messages => (
                    "tool_use",
                    [&usage["input_tokens"], &usage["cache_read_input_tokens"], &usage["output_tokens"]],
                    [40, 60, 7],
                ),
                Responses => (
                    "completed",
                    [&usage["input_tokens"], &usage["input_tokens_details"]["cached_tokens"], &usage["total_tokens"]],
                    [100, 60, 107],
                ),
                _ => (
                    "tool_calls",
                    [&usage["prompt_tokens"], &usage["prompt_tokens_details"]["cached_tokens"], &usage["total_tokens"]],
                    [100, 60, 107],
                ),
            };
            assert_eq!((stop(&reply), counts.map(|count| count.as_u64().unwrap())), (reason, expected));
        }
    }
}

#[test]
fn each_piece_is_passed_on_as_it_comes() {
    for (client, provider) in directions() {
        let events = stream(provider, &[text("alphabravo"), call("call_aaaaa", "f", json!({"k": "deltaxxxxx"}))]);
        let (request, pieces) = (streamed(client), events.iter().map(String::as_bytes).collect::<Vec<_>>());
        let (received, _) = only(provider).feed(&mut StreamWriter::new(&request, true), &request, &pieces, true);
        for word in ["alpha", "bravo", "delt"] {
            let first = |events: &[String]| {
                events
                    .iter()
                    .position(|event| event.replace("delta\"", "").replace("delta\n", "").contains(word))
                    .unwrap()
            };
            assert_eq!(first(&received), first(&events), "{word}");
        }
    }
}

#[test]
fn text_or_reasoning_after_a_call_opens_a_new_block() {
    let answer = [thought("First"), call("call_aaaaa", "f", json!({"a": 1})), thought("Again"), text("After")];
    for (client, provider) in directions().filter(|(client, _)| *client != Chat) {
        assert_eq!(said(client, &received(client, provider, &stream(provider, &answer))), answer);
    }
}

#[test]
fn interleaved_calls_come_out_one_after_the_other() {
    let chunks = finished(vec![
        call_chunk(0, Some("call_aaaaa"), Some("f"), r#"{"a":"}"#),
        call_chunk(1, Some("call_bbbbb"), Some("g"), r#"{"b":"#),
        chunk(json!({"content": "Meanwhile"}), None),
        call_chunk(0, None, None, r#"\"{"}"#),
        call_chunk(1, None, None, "2}"),
    ]);
    let expected =
        [call("call_aaaaa", "f", json!({"a": "}\"{"})), call("call_bbbbb", "g", json!({"b": 2})), text("Meanwhile")];
    for client in [Messages, Responses] {
        assert_eq!(said(client, &received(client, Chat, &chunks)), expected);
    }
}

#[test]
fn calls_survive_the_ways_in_which_servers_cut_and_number_them() {
    let (a, b) = (Some("call_aaaaa"), Some("call_bbbbb"));
    let in_one_chunk = vec![call_chunk(0, a, Some("f"), r#"{"a":1}"#), call_chunk(1, b, Some("g"), "")];
    let both_at_zero = vec![call_chunk(0, a, Some("f"), r#"{"a":1}"#), call_chunk(0, b, Some("g"), "{}")];
    let repeated = vec![
        call_chunk(3, a, Some("f"), r#"{"a""#),
        call_chunk(3, a, Some("f"), ":1}"),
        call_chunk(7, b, Some("g"), "{}"),
    ];
    let name_later = vec![
        call_chunk(0, a, None, ""),
        call_chunk(0, None, Some("f"), r#"{"a":1}"#),
        call_chunk(1, b, Some("g"), "{}"),
    ];
    for chunks in [in_one_chunk, both_at_zero, repeated, name_later] {
        for client in [Messages, Responses] {
            let expected = [call("call_aaaaa", "f", json!({"a": 1})), call("call_bbbbb", "g", json!({}))];
            assert_eq!(said(client, &received(client, Chat, &finished(chunks.clone()))), expected);
        }
    }
}

#[test]
fn an_id_that_another_provider_would_refuse_is_replaced() {
    let answer = ["", "0", "functions.weather:0", "call_aaaaa", "call_aaaaa"].map(|id| call(id, "f", json!({})));
    let reply = only(Chat).whole(&ask(Messages, Value::Null), &whole(Chat, &answer));
    let ids: std::collections::BTreeSet<_> = (0..5).map(|at| reply["content"][at]["id"].as_str().unwrap()).collect();
    assert!(ids.len() == 5 && ids.iter().all(|id| id.starts_with("call_") && !id.contains([':', '.'])));
}

#[test]
fn items_that_come_only_whole_are_read() {
    let events = stream(Responses, &two_calls());
    for wanted in [&["created", "item.done", "completed"][..], &["created", "completed"]] {
        let is_wanted = |event: &&String| wanted.iter().any(|kind| event.lines().next().unwrap().ends_with(kind));
        let events: Vec<_> = events.iter().filter(is_wanted).cloned().collect();
        assert_eq!(said(Messages, &received(Messages, Responses, &events)), two_calls());
    }
}

#[test]
fn a_limit_and_a_filter_keep_their_meaning() {
    let words = |api| match api {
        Messages => ["max_tokens", "refusal"],
        Responses => ["max_output_tokens", "content_filter"],
        _ => ["length", "content_filter"],
    };
    for (client, provider) in directions() {
        for (theirs, ours) in words(provider).into_iter().zip(words(client)) {
            let incomplete = format!(r#""incomplete","incomplete_details":{{"reason":"{theirs}"}}"#);
            let theirs = format!("\"{theirs}\"");
            let reword = |json: &String| {
                json.replace("\"stop\"", &theirs).replace("\"end_turn\"", &theirs).replace("\"completed\"", &incomplete)
            };
            let events: Vec<_> = stream(provider, &[text("Cut")]).iter().map(reword).collect();
            let reply = json_of(reword(&whole(provider, &[text("Cut")]).to_string()).as_bytes());
            assert_eq!(stop(&received(client, provider, &events)), ours);
            assert_eq!(stop(&only(provider).whole(&ask(client, Value::Null), &reply)), ours);
        }
    }
}

#[test]
fn a_refusal_stays_a_refusal() {
    let chunks = [chunk(json!({"refusal": "No."}), None), chunk(json!({}), Some("stop"))];
    let message = received(Messages, Chat, &chunks);
    assert_eq!((said(Messages, &message), stop(&message)), (vec![text("No.")], "refusal"));
    assert_eq!(
        received(Responses, Chat, &chunks)["output"][0]["content"],
        json!([{"type": "refusal", "refusal": "No."}])
    );
}

#[test]
fn a_client_that_did_not_ask_for_thinking_gets_its_text_first() {
    let request = ask(Messages, json!({"thinking": null, "stream": true}));
    let events = stream(Chat, &[thought("Let me think"), text("Yes")]);
    let pieces: Vec<_> = events.iter().map(String::as_bytes).collect();
    let (received, _) = only(Chat).feed(&mut StreamWriter::new(&request, true), &request, &pieces, true);
    assert_eq!(said(Messages, &accumulate(Messages, &received.concat())), [text("Yes")]);
    assert!(received[2].starts_with("event: ping"));
}

#[test]
fn a_providers_keep_alive_becomes_the_clients_own() {
    for (client, provider) in directions() {
        let (request, events) = (streamed(client), stream(provider, &[text("Hi")])[..3].join(""));
        let events = if provider == Chat { chunk(json!({"content": "Hi"}), None) } else { events };
        let writer = &mut StreamWriter::new(&request, true);
        let (received, _) = only(provider).feed(writer, &request, &[events.as_bytes(), b": waiting\n\n"], false);
        let expected = [": keep-alive", "event: response.in_progress", "event: ping"];
        assert_eq!(received[1].lines().next(), APIS.iter().position(|api| *api == client).map(|at| expected[at]));
    }
}

#[test]
fn custom_and_namespaced_tools_are_restored() {
    let tools = json!([
        {"type": "custom", "name": "apply_patch"},
        {"type": "namespace", "name": "mcp.clock", "tools": [{"type": "function", "name": "sleep"}]},
    ]);
    let request = ask(Responses, json!({"stream": true, "tools": tools}));
    for provider in [Chat, Messages] {
        let body = only(provider).body(&request);
        let flat = body["tools"][1].get("function").unwrap_or(&body["tools"][1])["name"].as_str().unwrap();
        let answer = [
            call("call_aaaaa", "apply_patch", json!({"input": "*** \"a\"\n"})),
            call("call_bbbbb", flat, json!({"s": 1})),
        ];
        let live = accumulate(Responses, &only(provider).stream(&request, &stream(provider, &answer)));
        for reply in [live, only(provider).whole(&request, &whole(provider, &answer))] {
            let [patch, sleep] = [0, 1].map(|at| &reply["output"][at]);
            assert_eq!(
                [&patch["type"], &patch["name"], &patch["input"]],
                ["custom_tool_call", "apply_patch", "*** \"a\"\n"]
            );
            assert_eq!([&sleep["namespace"], &sleep["name"], &sleep["status"]], ["mcp.clock", "sleep", "completed"]);
        }
    }
}

#[test]
fn a_whole_reply_can_answer_a_request_for_a_stream() {
    for (client, provider) in directions().filter(|(client, _)| *client == Messages) {
        let request = streamed(client);
        let reply = only(provider).whole(&request, &whole(provider, &two_calls()));
        let events =
            String::from_utf8(request.protocol().as_stream(reply.to_string().as_bytes(), Operation::Generate).unwrap())
                .unwrap();
        assert_eq!(said(client, &accumulate(client, &events)), two_calls());
    }
}

#[test]
fn a_stream_without_its_end_fails_in_the_clients_api() {
    for (client, provider) in directions() {
        let (request, events) = (streamed(client), stream(provider, &[text("One two three four")]));
        let mut writer = StreamWriter::new(&request, true);
        let (received, flow) = only(provider).feed(&mut writer, &request, &[events[..4].concat().as_bytes()], true);
        assert!(matches!(flow, Flow::Broken(_)));
        assert!(!["[DONE]", "message_stop", "response.completed"].iter().any(|end| received[0].contains(end)));
        let ending = events_in(&writer.error_event(&request, "It broke."));
        assert_eq!(ending[0]["error"]["message"], "It broke.");
        if client == Responses {
            assert_eq!(ending[0]["error"]["code"], "stream_broken");
            assert_eq!(ending[1]["response"]["error"]["code"], "server_error");
            assert_eq!(ending[1]["sequence_number"], events_in(received[0].as_bytes()).len() + 1);
        }
    }
}

#[test]
fn an_answer_past_its_bounds_or_disowned_by_its_provider_breaks_the_stream() {
    let countless =
        [chunk(json!({"content": "a"}), None), chunk(json!({"reasoning": "b"}), None)].concat().repeat(2100);
    let disowned = stream(Messages, &[text("{")]).concat().replace("end_turn", "schema_enforcement_failed");
    for (provider, events) in [(Chat, countless + &chunk(json!({}), Some("stop"))), (Messages, disowned)] {
        let request = streamed(Responses);
        let (received, flow) =
            only(provider).feed(&mut StreamWriter::new(&request, true), &request, &[events.as_bytes()], true);
        assert!(matches!(flow, Flow::Broken(_)) && !received[0].contains("response.completed"));
    }
}

#[test]
fn reasoning_tokens_are_reported_and_usage_only_where_it_is_wanted() {
    let usage =
        json!({"prompt_tokens": 5, "completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 8}});
    let reply =
        only(Chat).whole(&ask(Responses, Value::Null), &merged(whole(Chat, &[text("Hi")]), json!({"usage": usage})));
    assert_eq!(reply["usage"]["output_tokens_details"]["reasoning_tokens"], 8);
    let request = ask(Chat, json!({"stream": true, "stream_options": null}));
    assert!(!only(Messages).stream(&request, &stream(Messages, &[text("Hi")])).contains("usage"));
    let silent = [event(json!({"choices": [{"delta": {"content": "12345678"}, "finish_reason": "stop"}]}))];
    let usage = &received(Messages, Chat, &silent)["usage"];
    assert_eq!((&usage["output_tokens"], &usage["estimated"]), (&json!(2), &json!(true)));
}

#[test]
fn a_reply_of_countless_tiny_items_is_a_failure() {
    let request = ask(Chat, Value::Null);
    for (provider, list) in [(Messages, "content"), (Responses, "output")] {
        let verdict = |items: usize| {
            let mut reply = whole(provider, &[text("Hello")]);
            reply[list].as_array_mut().unwrap().extend(vec![json!(0); items]);
            let from = only(provider);
            let mut decoder = from.plan(&request).decoder(&request, NOW);
            decoder.read_whole(&request, &from.target.provider, 200, &Vec::new(), reply.to_string().as_bytes(), NOW)
        };
        assert!(matches!(verdict(1_000), Verdict::Answer(_)), "{provider:?}");
        assert!(matches!(verdict(100_000), Verdict::Failed(_)), "{provider:?}");
    }
}
