//! The rescue of structured output and of forced calls, which stream live until they break.

use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::provider::failure::Failure;
use fusebox::stream::decoder::Flow;
use serde_json::{Value, json};

use super::providers::{Said, call, call_chunk, chunk, stream, text};
use super::rescue::{Rescue, breaks_of, triples};
use super::{ask, only};
use crate::api::json_of;
use crate::test;

const NOT_JOINED: Flow = Flow::Broken(Failure::UNUSABLE);

fn schema() -> Value {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    json!({"type": "object", "properties": properties, "required": ["city", "days"], "additionalProperties": false})
}

fn trip(days: Value) -> Value {
    json!({"city": "Aix en Provence", "days": days})
}

fn structured(api: Api) -> Rescue {
    let format = json!({"type": "json_schema", "name": "trip", "schema": schema()});
    let mut fields = match api {
        Responses => json!({"text": {"format": format}}),
        Messages => json!({"output_config": {"format": format}}),
        _ => json!({"response_format": {"type": "json_schema", "json_schema": format}}),
    };
    fields["stream"] = true.into();
    Rescue::new(ask(api, fields), true)
}

fn forced(api: Api) -> Rescue {
    let function = json!({"type": "function", "name": "plan", "parameters": schema()});
    let (tool, choice) = match api {
        Responses => (function, json!("required")),
        Messages => (json!({"name": "plan", "input_schema": schema()}), json!({"type": "any"})),
        _ => (json!({"type": "function", "function": function}), json!("required")),
    };
    Rescue::new(ask(api, json!({"stream": true, "tools": [tool], "tool_choice": choice, "thinking": null})), true)
}

#[test]
fn the_rest_of_json_is_sent_whole_and_only_if_it_is_valid() {
    let whole = trip(json!(3)).to_string();
    for (client, first, next) in triples() {
        let mut rescued = 0;
        for mut rescue in breaks_of(|| structured(client), first, &[text(&whole)]) {
            let sent = rescue.sent();
            assert!(!sent.is_empty() && whole.starts_with(&sent));
            if !sent.contains('3') {
                for wrong in [trip(json!(true)).to_string(), whole.replace('}', ""), format!("{whole} Enjoy!")] {
                    assert_eq!(rescue.play(&only(next), &stream(next, &[text(&wrong)])).1, NOT_JOINED, "{wrong}");
                    assert_eq!(rescue.sent(), sent);
                }
            }
            let fenced = stream(next, &[text(&format!("```json\n{whole}\n```"))]);
            let events = if sent.len() < 12 { stream(next, &[text(&whole)]) } else { fenced };
            let (received, flow) = rescue.play(&only(next), &events);
            assert_eq!((flow, rescue.answer()), (Flow::Finished, vec![text(&whole)]), "after {sent}");
            assert!(received[..events.len() - 1].iter().all(|part| !part.contains("delta\"")), "{received:?}");
            rescued += 1;
        }
        assert!(rescued >= 7, "{client:?} from {first:?}: only {rescued} breaks");
    }
}

#[test]
fn json_is_continued_without_its_format_and_then_asked_for_whole() {
    for (client, first, next) in triples() {
        let rescue = breaks_of(|| structured(client), first, &[text(&trip(json!(3)).to_string())]).nth(4).unwrap();
        let (to, request) = (only(next), &rescue.request);
        let mut plan = to.plan(request);
        let body = json_of(&plan.body(request, &to.target, rescue.writer.sent())).to_string();
        assert!(!body.contains("json_schema") && body.contains("valid against this schema"), "{body}");
        let mut plan = request.plan(&to.route, &to.target, &Vec::new, &plan.insist().unwrap(), None).unwrap();
        let body = json_of(&plan.body(request, &to.target, rescue.writer.sent())).to_string();
        assert!(body.contains("json_schema") && body.contains("the whole JSON again"), "{body}");
        assert!(plan.insist().is_none());
    }
}

#[test]
fn a_forced_call_streams_live_and_is_finished_by_the_next_target() {
    let answer =
        |id: &str| [call(&format!("{id}_1"), "plan", trip(json!(1))), call(&format!("{id}_2"), "plan", trip(json!(2)))];
    let arguments = |answer: &[Said]| {
        Vec::from_iter(
            answer.iter().map(|part| if let Said::Call(.., arguments) = part { arguments.clone() } else { panic!() }),
        )
    };
    for (client, first, next) in triples() {
        let mut rescued = 0;
        for mut rescue in breaks_of(|| forced(client), first, &answer("call_first")) {
            assert!(rescue.received.contains("call_first_1"), "{}", rescue.received);
            let before = rescue.received.clone();
            for wrong in [call("call_wrong", "plan", trip(json!("many"))), call("call_wrong", "other", json!({}))] {
                assert_eq!(rescue.play(&only(next), &stream(next, &[wrong])).1, NOT_JOINED, "{before}");
            }
            assert_eq!(rescue.play(&only(next), &stream(next, &answer("call_other"))).1, Flow::Finished, "{before}");
            assert_eq!(arguments(&rescue.answer()), arguments(&answer("")), "{}", rescue.received);
            assert!(!rescue.received.contains("many") && !rescue.received.contains("call_other_1"));
            rescued += 1;
        }
        assert!(rescued >= 14, "{client:?} from {first:?}: only {rescued} breaks");
    }
}

#[test]
fn an_earlier_call_is_never_made_twice() {
    let first = [call_chunk(0, Some("call_first"), Some("plan"), r#"{"days":5,"city":"Rome"}"#)];
    let cut = call_chunk(1, Some("call_second"), Some("plan"), r#"{"city":""#);
    let after = |again: Value| {
        let mut rescue = forced(Chat);
        rescue.play(&only(Chat), &[first[0].clone(), cut.clone()]);
        let calls = [call("call_again", "plan", again), call("call_other", "plan", trip(json!(1)))];
        (rescue.play(&only(Chat), &stream(Chat, &calls)).1, rescue.received.matches("Rome").count())
    };
    assert_eq!(after(json!({"city": "Rome", "days": 5.0})), (Flow::Finished, 1));
    assert_eq!(after(json!({"city": "Rome, Italy", "days": 5})), (NOT_JOINED, 1));
}

#[test]
fn a_string_in_json_must_be_copied_byte_for_byte() {
    let held_call = call_chunk(0, Some("call_first"), Some("f"), "{");
    for (written, flow) in [("\"Aix en Pro", Flow::Finished), ("\"Aix enPro", NOT_JOINED), ("\"aix en pro", NOT_JOINED)]
    {
        let mut rescue = structured(Chat);
        rescue.play(&only(Chat), &[chunk(json!({"content": r#"{"city":"Aix en P"#}), None), held_call.clone()]);
        let whole = format!(r#"{{ "city": {written}vence", "days": 1}}"#);
        assert_eq!(rescue.play(&only(Chat), &stream(Chat, &[text(&whole)])).1, flow, "{written}");
    }
}
