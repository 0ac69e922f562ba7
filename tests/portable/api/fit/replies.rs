//! What the gateway does to a reply in place of a model that cannot.

use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::stream::decoder::{Opening, Verdict};
use serde_json::{Value, json};

use super::{fallback, forcing_weather, stranger, vendor};
use crate::api::translation::Destination;
use crate::api::translation::clients::{accumulate, said, stop};
use crate::api::translation::providers::{call, chunk, stream, text, whole};
use crate::api::{NOW, merged, request};
use crate::test;

fn stops(client: Api, sequences: Value) -> Value {
    json!({if client == Messages { "stop_sequences" } else { "stop" }: sequences, "max_tokens": 99})
}

/// What a client makes of a chat stream that comes in these pieces.
fn streamed_in(to: &Destination, client: Api, more: Value, pieces: &[&str]) -> Value {
    let mut events: Vec<String> = pieces.iter().map(|piece| chunk(json!({"content": piece}), None)).collect();
    events.extend([chunk(json!({}), Some("length")), "data: [DONE]\n\n".to_owned()]);
    accumulate(client, &to.stream(&request(client, merged(more, json!({"stream": true}))), &events))
}

fn taking_no_stops() -> Destination {
    fallback(json!({"kind": "openai", "apis": [Chat]}), json!({"model": "gpt-5.6"}))
}

#[test]
fn a_stream_is_cut_at_a_stop_sequence_wherever_its_events_divide() {
    let answer = "Zürich </b </bl</block> never";
    let splits = || answer.char_indices().map(|(at, _)| at).skip(1);
    let to = taking_no_stops();
    for client in [Chat, Messages] {
        for (first, second) in
            splits().flat_map(|first| splits().filter(move |it| *it > first).map(move |it| (first, it)))
        {
            let pieces = [&answer[..first], &answer[first..second], &answer[second..]];
            let reply = streamed_in(&to, client, stops(client, json!(["never", "</block>"])), &pieces);
            assert_eq!(said(client, &reply), [text("Zürich </b </bl")]);
            assert_eq!(stop(&reply), if client == Chat { "stop" } else { "stop_sequence" });
        }
    }
}

#[test]
fn the_start_of_a_sequence_that_never_comes_is_delivered() {
    let reply = streamed_in(&taking_no_stops(), Chat, stops(Chat, json!("</block>")), &["One ", "</blo"]);
    assert_eq!((said(Chat, &reply), stop(&reply)), (vec![text("One </blo")], "length"));
}

#[test]
fn a_whole_reply_is_cut_and_says_at_which_sequence() {
    let (to, asked) = (stranger(Responses), request(Messages, stops(Messages, json!(["END"]))));
    let reply = to.whole(&asked, &whole(Responses, &[text("One END two"), call("call_aaaaa", "weather", json!({}))]));
    assert_eq!(said(Messages, &reply), [text("One ")]);
    assert_eq!(json!([reply["stop_reason"], reply["stop_sequence"]]), json!(["stop_sequence", "END"]));
    assert_eq!(to.changed(&asked), "stop_sequences");
}

#[test]
fn claude_gets_no_stop_of_only_white_space() {
    let (to, asked) = (vendor("anthropic", "claude-haiku-4-5"), request(Chat, stops(Chat, json!(["\n"]))));
    assert_eq!(to.body(&asked)["stop_sequences"], Value::Null);
    assert_eq!(said(Chat, &to.whole(&asked, &whole(Messages, &[text("One\ntwo")]))), [text("One")]);
}

#[test]
fn a_call_that_was_asked_for_in_words_must_be_made() {
    let to = fallback(json!({"apis": [Messages]}), json!({"lacks": ["forced_tools"]}));
    let provider = &to.target.provider;
    for (answer, is_made) in
        [(vec![text("It is sunny.")], false), (vec![call("call_aaaaa", "weather", json!({}))], true)]
    {
        let asked = request(Chat, forcing_weather());
        let reply = whole(Messages, &answer).to_string();
        let verdict =
            to.plan(&asked).decoder(&asked, NOW).read_whole(&asked, provider, 200, &Vec::new(), reply.as_bytes(), NOW);
        assert_eq!(matches!(verdict, Verdict::Answer(_)), is_made);

        let asked = request(Chat, merged(forcing_weather(), json!({"stream": true})));
        let opening = to.plan(&asked).decoder(&asked, NOW).read_opening(
            provider,
            stream(Messages, &answer).concat().as_bytes(),
            true,
        );
        assert_eq!(opening == Opening::Output, is_made);
    }
}
