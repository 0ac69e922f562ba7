//! Breaks and faults in a stream that passes through, which are seen and repaired as in a translated one.

use fusebox::config::Api;
use fusebox::stream::decoder::Flow;
use fusebox::stream::finishes::FinishDue;
use serde_json::{Value, json};

use super::streams::{DONE, Sample, chunk_with, delta, event, finish, opener, text};
use super::translation::clients::{accumulate, stop};
use super::{Client, request, stream_request};
use crate::test;

fn is_broken(client: &Client) -> bool {
    matches!(client.decoder.flow(), Flow::Broken(_))
}

fn piece(call: Value) -> String {
    delta(json!({"tool_calls": [call]}))
}

#[test]
fn an_end_without_a_finish_is_a_break_only_where_one_is_due() {
    for (api, end) in [(Api::Chat, DONE.to_owned()), (Api::Messages, event(json!({"type": "message_stop"})))] {
        for is_due in [true, false] {
            let (mut client, sample) = (Client::new(&stream_request(api)), Sample::of(api));
            client.decoder.expect_finish(FinishDue { after_text: is_due, after_call: true });
            client.feed(sample.opening + &sample.output + &end, true);
            assert_eq!((is_broken(&client), client.raw().contains(&end)), (is_due, !is_due), "{api:?}");
            assert_eq!(client.writer.sent().is_some(), is_due);
        }
    }
}

#[test]
fn an_event_that_has_lost_its_first_bytes_breaks_the_stream_before_it() {
    for api in [Api::Chat, Api::Messages, Api::Responses] {
        let sample = Sample::of(api);
        let events: Vec<&str> = sample.output.split_inclusive("\n\n").collect();
        let damaged = events.iter().position(|event| event.contains("世界")).unwrap();
        let (before, whole) = (sample.opening.clone() + &events[..damaged].concat(), events[damaged]);
        let data = whole.find("data:").unwrap();
        let ends = || whole.char_indices().map(|(at, _)| at).filter(|at| (1..whole.len() - 3).contains(at));
        let of_event = ends().map(|at| whole[at..].to_owned());
        let of_line = ends().filter(|at| *at > data).map(|at| format!("{}{}", &whole[..data], &whole[at..]));
        let of_value = ends().filter(|at| *at > data + 6).map(|at| format!("{}{}", &whole[..data + 6], &whole[at..]));
        for left in of_event.chain(of_line).chain(of_value) {
            let stream = format!("{before}{left}{}{}", events[damaged + 1..].concat(), sample.ending);
            let client = Client::after(&stream_request(api), stream);
            let has_data = left.lines().any(|line| line == whole[data..].trim_end());
            assert_eq!((is_broken(&client), client.raw().contains("data: x")), (!has_data, has_data), "{left}");
            // Its SDK would skip an event without a name.
            assert!(api != Api::Messages || client.raw().contains(whole) == has_data, "{left}");
        }
    }
}

#[test]
fn a_comment_with_json_of_its_own_is_no_damage() {
    for line in [r#": energy {"joules": 3}"#, ": ping {ts=1}", r#": stats {"a":1} {"b":2}"#, "data: keep-alive {1}"] {
        let stream = text("Hi") + line + "\n\n" + &finish("stop") + DONE;
        assert!(!is_broken(&Client::after(&stream_request(Api::Chat), stream)), "{line}");
    }
}

#[test]
fn a_server_that_gives_a_finish_only_after_text_is_cut_in_a_call_that_has_no_arguments() {
    for (arguments, is_cut) in [("", true), ("{}", false)] {
        let mut client = Client::new(&stream_request(Api::Chat));
        client.decoder.expect_finish(FinishDue { after_text: true, after_call: false });
        client.feed(
            piece(json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": arguments}})) + DONE,
            true,
        );
        assert_eq!(is_broken(&client), is_cut);
    }
}

#[test]
fn a_call_without_arguments_is_not_merged_with_the_next() {
    let call = |name, arguments| piece(json!({"index": 0, "function": {"name": name, "arguments": arguments}}));
    let stream =
        delta(json!({"role": "assistant"})) + &call("f", "") + &call("g", "{\"a\":1}") + &finish("stop") + DONE;
    let reply = accumulate(Api::Chat, Client::after(&stream_request(Api::Chat), stream).raw());
    let functions = [0, 1].map(|index| &reply["choices"][0]["message"]["tool_calls"][index]["function"]);
    assert_eq!(functions, [&json!({"name": "f", "arguments": "{}"}), &json!({"name": "g", "arguments": "{\"a\":1}"})]);
}

#[test]
fn half_a_call_is_a_break_also_where_calls_are_not_held() {
    let half = json!({"name": "f", "arguments": "{\"a\": \"b"});
    let in_choice = |index, arguments: &Value| {
        let calls = json!([{"index": 0, "id": format!("call_{index}"), "type": "function", "function": arguments}]);
        chunk_with(
            json!({"choices": [{"index": index, "delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}),
        )
    };
    let cases = [
        (1, piece(json!({"index": 0, "id": "a", "function": half})) + &finish("tool_calls")),
        (
            1,
            ["{}", "{\"a\":1}"]
                .map(|it| piece(json!({"id": "a", "function": {"name": "f", "arguments": it}})))
                .concat(),
        ),
        (1, delta(json!({"function_call": half})) + &finish("function_call")),
        (2, in_choice(0, &half) + &in_choice(1, &json!({"name": "f", "arguments": "{}"}))),
    ];
    for (choices, stream) in cases {
        let client = Client::after(&request(Api::Chat, json!({"stream": true, "n": choices})), stream + DONE);
        assert!(is_broken(&client) && !client.raw().contains(DONE), "{}", client.raw());
    }
}

#[test]
fn calls_are_repaired_so_that_an_sdk_puts_them_together_rightly() {
    let whole = |index: Value, id: Value, city: &str| {
        let function = json!({"name": "f", "arguments": json!({"city": city}).to_string()});
        let mut call = json!({"index": index, "id": id, "function": function});
        call.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        piece(call)
    };
    let two = |index: Value, ids: [Value; 2]| {
        let [first, second] = ids;
        (
            whole(index.clone(), first, "Paris") + &whole(index, second, "Rome"),
            vec![r#"{"city":"Paris"}"#, r#"{"city":"Rome"}"#],
        )
    };
    let part =
        |arguments: Value| piece(json!({"index": 1, "id": "a", "function": {"name": "f", "arguments": arguments}}));
    let cases = [
        two(json!(0), [json!("a"), json!("b")]),
        two(Value::Null, [json!("a"), json!("b")]),
        two(json!(0), [json!(""), json!("")]),
        two(Value::Null, [Value::Null, Value::Null]),
        two(json!(0), [json!("0"), json!("0")]),
        (part(json!("{\"a\":")) + &part(json!("1}")), vec![r#"{"a":1}"#]),
        (part(json!("{\"a\":")) + &part(json!("1}")) + &part(json!("{\"a\":1}")), vec![r#"{"a":1}"#]),
        (part(json!("")) + &piece(json!({"function": {"arguments": "{\"a\":1}"}})), vec![r#"{"a":1}"#]),
        (part(json!({"a": 1})), vec![r#"{"a":1}"#]),
        (part(json!("")), vec!["{}"]),
    ];
    for ((pieces, expected), holds) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let mut client = Client::new(&stream_request(Api::Chat));
        client.writer.hold_calls(holds);
        client.feed(delta(json!({"role": "assistant"})) + pieces + &finish("stop") + DONE, true);
        let reply = accumulate(Api::Chat, client.raw());
        let calls = reply["choices"][0]["message"]["tool_calls"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(calls.iter().map(|call| &call["function"]["arguments"])),
            *expected,
            "{}",
            client.raw()
        );
        assert!(calls.iter().all(|call| call["function"]["name"] == "f" && call["type"] == "function"), "{reply}");
        assert!(calls[0]["id"] != "" && calls[1..].iter().all(|call| call["id"] != calls[0]["id"]), "{reply}");
        assert_eq!(stop(&reply), "tool_calls");
    }
}

#[test]
fn sound_calls_pass_byte_for_byte() {
    let first = piece(json!({"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}));
    let calls = first + &piece(json!({"index": 0, "function": {"arguments": "{}"}}));
    let forced = json!({"stream": true, "tool_choice": {"type": "function", "function": {"name": "f"}}});
    for (fields, reason) in [(json!({"stream": true}), "tool_calls"), (forced, "stop")] {
        let stream = opener() + &calls + &finish(reason) + DONE;
        assert_eq!(Client::after(&request(Api::Chat, fields), &stream).raw(), stream);
    }
}

#[test]
fn a_call_that_is_an_empty_object_is_still_json_once_it_has_been_repaired() {
    let client = Client::after(
        &stream_request(Api::Chat),
        [opener(), piece(json!({})), finish("tool_calls"), DONE.into()].concat(),
    );
    let sent = client.raw();
    let events = sent.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]");
    let calls: Vec<Value> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
    let call = &calls[1]["choices"][0]["delta"]["tool_calls"][0];
    assert!(call["index"] == 0 && call["id"].is_string(), "{sent}");
}
