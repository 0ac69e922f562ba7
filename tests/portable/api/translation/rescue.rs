//! One client's stream that several targets write, each going on where the last broke off.

use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::provider::failure::Failure;
use fusebox::provider::usage::Usage;
use fusebox::stream::decoder::{Flow, Opening};
use fusebox::stream::writer::StreamWriter;
use serde_json::{Value, json};

use super::clients::{accumulate, said, stop};
use super::providers::{Said, call, chunk, stream, text, thought};
use super::{APIS, Destination, ask, destination, only, route, serving, streamed};
use crate::api::{NOW, events_in, json_of, price};
use crate::test;

const ANSWER: &str = "The quick brown fox jumps over the lazy dog, and then it sleeps.";

/// A stream with all that a strict client needs, so that it can pass through.
pub fn full_stream(api: Api, answer: &[Said]) -> Vec<String> {
    let other = if api == Messages { Responses } else { Messages };
    let whole = only(other).stream(&streamed(api), &stream(other, answer));
    whole.split_inclusive("\n\n").map(str::to_owned).collect()
}

pub struct Rescue {
    pub request: Request,
    pub writer: StreamWriter,
    pub received: String,
}

impl Rescue {
    pub fn new(request: Request, holds_calls: bool) -> Self {
        let mut writer = StreamWriter::new(&request, true);
        writer.hold_calls(holds_calls);
        Self { writer, request, received: String::new() }
    }

    /// One target's whole part. Returns what the client got for each event, and how the part ended.
    pub fn play(&mut self, from: &Destination, events: &[String]) -> (Vec<String>, Flow) {
        let pieces: Vec<&[u8]> = events.iter().map(String::as_bytes).chain([&[][..]]).collect();
        let (received, flow) = from.feed(&mut self.writer, &self.request, &pieces, true);
        self.received += &received.concat();
        if let Flow::Broken(_) = flow {
            let decoder = from.plan(&self.request).decoder(&self.request, NOW);
            self.writer.interrupt(&decoder, &Usage { input: 10, output: 3, ..Usage::default() });
        }
        (received, flow)
    }

    pub fn has_output(&self, from: &Destination, events: &[String]) -> bool {
        let mut decoder = from.plan(&self.request).decoder(&self.request, NOW);
        decoder.read_opening(&from.target.provider, events.concat().as_bytes(), false) == Opening::Output
    }

    pub fn sent(&self) -> String {
        self.writer.sent().unwrap().text().to_owned()
    }

    /// What the client has, without any reasoning.
    pub fn answer(&self) -> Vec<Said> {
        let api = self.request.api();
        let mut parts = said(api, &accumulate(api, &self.received));
        parts.retain(|part| !matches!(part, Said::Thought(_)) && *part != text(""));
        parts.dedup_by(|later, earlier| match (earlier, later) {
            (Said::Text(earlier), Said::Text(later)) => {
                earlier.push_str(later);
                true
            }
            _ => false,
        });
        parts
    }
}

pub fn triples() -> impl Iterator<Item = (Api, Api, Api)> {
    APIS.into_iter().flat_map(|client| APIS.into_iter().flat_map(move |first| APIS.map(|next| (client, first, next))))
}

/// Each way in which the first target's stream can break off after its first output and before its finish.
fn breaks(client: Api, first: Api, answer: &[Said], holds_calls: bool) -> impl Iterator<Item = Rescue> {
    breaks_of(move || Rescue::new(streamed(client), holds_calls), first, answer)
}

pub fn breaks_of(begin: impl Fn() -> Rescue, first: Api, answer: &[Said]) -> impl Iterator<Item = Rescue> {
    let (events, from) = (full_stream(first, answer), only(first));
    (1..events.len()).filter_map(move |count| {
        let mut rescue = begin();
        let flow = rescue.has_output(&from, &events[..count]).then(|| rescue.play(&from, &events[..count]).1)?;
        matches!(flow, Flow::Broken(_)).then_some(rescue)
    })
}

#[test]
fn a_break_anywhere_in_reasoning_or_text_leaves_one_well_formed_stream() {
    for (client, first, next) in triples() {
        let mut rescued = 0;
        for mut rescue in breaks(client, first, &[thought("Let me think."), text(ANSWER)], false) {
            // The second model starts over, and has something to add even after the last word.
            let again = [thought("So."), text(&format!("{ANSWER} Soundly."))];
            assert!(ANSWER.starts_with(&rescue.sent()));
            assert_eq!(rescue.play(&only(next), &stream(next, &again)).1, Flow::Finished);
            assert_eq!(rescue.answer(), again[1..], "{client:?} from {first:?} and {next:?}: {}", rescue.received);
            rescued += 1;
        }
        assert!(rescued >= 15, "{client:?} from {first:?}: only {rescued} breaks");
    }
}

#[test]
fn a_held_call_reaches_the_client_whole_and_once() {
    let calls = |prefix| [1, 2].map(|number| call(&format!("call_{prefix}{number}"), "f", json!({"city": "Paris"})));
    for (client, first, next) in triples() {
        let (mut rescued, answer) = (0, [&[text("Let me look that up.")][..], &calls("first")].concat());
        for mut rescue in breaks(client, first, &answer, true) {
            assert!(!rescue.received.contains("call_first"), "{}", rescue.received);
            let again = [&[text("Let me look that up.")][..], &calls("other")].concat();
            assert_eq!(rescue.play(&only(next), &stream(next, &again)).1, Flow::Finished);
            assert_eq!(rescue.answer(), again, "{client:?} from {first:?} and {next:?}: {}", rescue.received);
            rescued += 1;
        }
        assert!(rescued >= 12, "{client:?} from {first:?}: only {rescued} breaks");

        let mut unbroken = Rescue::new(streamed(client), true);
        assert_eq!(unbroken.play(&only(first), &full_stream(first, &answer)).1, Flow::Finished);
        assert_eq!(unbroken.answer(), answer);
    }
}

#[test]
fn a_call_of_a_kind_that_only_the_clients_api_has_survives_a_continuation() {
    let item = json!({"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "apply_patch", "input": "+x"});
    let mut rescue = breaks(Responses, Responses, &[text(ANSWER)], true).last().unwrap();
    let mut events = stream(Responses, &[]);
    let of_item = |step| json!({"type": format!("response.output_item.{step}"), "output_index": 0, "item": item});
    events.splice(1..1, ["added", "done"].map(|step| super::providers::event(of_item(step))));
    assert_eq!(rescue.play(&only(Responses), &events).1, Flow::Finished);
    let completed = events_in(rescue.received.as_bytes()).pop().unwrap();
    assert_eq!(completed["response"]["output"][1], item);
}

/// The text that a chat client gets for each of the pieces that follow `sent`.
fn trimmed(sent: &str, pieces: &[&str]) -> Vec<String> {
    let content = |text: &str| chunk(json!({"content": text}), None);
    let mut rescue = Rescue::new(streamed(Chat), false);
    rescue.play(&only(Chat), &[content(sent)]);
    let events: Vec<_> = pieces.iter().map(|piece| content(piece)).chain([chunk(json!({}), Some("stop"))]).collect();
    let text_in = |received: &String| {
        let chunks = events_in(received.as_bytes());
        chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().map(str::to_owned)).collect()
    };
    rescue.play(&only(Chat), &events).0.iter().take(pieces.len()).map(text_in).collect()
}

#[test]
fn a_continuation_streams_live_from_where_it_joins() {
    let sent = "Rivers run down to the sea, and the sea is never full. The wind goes";
    let words = ["Rivers run down to the sea, and the sea is", " never full. The wind goes", " south", " and"];
    assert_eq!(trimmed(sent, &words), ["", "", " south", " and"]);
    assert_eq!(trimmed("One ends here.\n\n", &["One ends here.", "\n", "\n", "Next"]), ["", "", "", "Next"]);
}

#[test]
fn the_usage_names_the_targets_that_wrote_a_continued_answer() {
    for (client, first, next) in triples() {
        let [a, b, c] = route([serving(first), serving(next), serving(next)], Value::Null);
        let mut rescue = Rescue::new(ask(client, json!({"stream": true, "stream_options": null})), true);
        rescue.play(&a, &full_stream(first, &[text(ANSWER)])[..8]);
        rescue.play(&b, &stream(next, &[text("Sorry, what was the question?")]));
        rescue.play(&c, &stream(next, &[text(ANSWER)]));
        let last =
            events_in(rescue.received.as_bytes()).into_iter().rfind(|it| it.to_string().contains("usage")).unwrap();
        assert_eq!(last.get("response").unwrap_or(&last)["usage"]["targets"], json!(["t0", "t2"]), "{last}");
        assert!(!only(first).stream(&streamed(client), &stream(first, &[text(ANSWER)])).contains("targets"));
    }
}

#[test]
fn a_continuation_that_adds_nothing_is_a_failure_and_can_be_followed_by_another() {
    for (client, first, next) in triples() {
        let mut rescue = breaks(client, first, &[text("It is late. Go to bed now")], false).nth(2).unwrap();
        assert_eq!(rescue.sent(), "It is late. Go ");
        let flow = rescue.play(&only(next), &stream(next, &[text("It is late. Go")])).1;
        assert_eq!(flow, Flow::Broken(Failure::UNUSABLE));
        let mut cut = stream(next, &[text("It is late. Go to bed now, and sleep well.")]);
        cut.truncate(if next == Chat { 6 } else { 7 });
        assert_eq!(rescue.play(&only(next), &cut).1, Flow::Broken(Failure::BROKEN));
        assert_eq!(rescue.sent(), "It is late. Go to bed now");
        assert_eq!(rescue.play(&only(first), &stream(first, &[text("It is late. Go to bed now!")])).1, Flow::Finished);
        assert_eq!(rescue.answer(), [text("It is late. Go to bed now!")]);

        let usage = &accumulate(client, &rescue.received)["usage"];
        assert_eq!(usage["output_tokens"].as_u64().or(usage["completion_tokens"].as_u64()), Some(3 * 3 + 7));
        assert_eq!(usage["cost"], json!(0.000107), "the exchange adds the cost of the earlier parts");
    }
}

#[test]
fn the_next_target_is_asked_for_the_rest_within_what_is_left_of_the_limit() {
    for (client, first, next) in triples() {
        let limit = if client == Responses { "max_output_tokens" } else { "max_tokens" };
        let mut rescue = Rescue::new(ask(client, json!({"stream": true, limit: 100})), false);
        rescue.play(&only(first), &full_stream(first, &[text(ANSWER)])[..8]);
        let body_for = |to: Destination| {
            json_of(&to.plan(&rescue.request).body(&rescue.request, &to.target, rescue.writer.sent()))
        };
        let body = body_for(only(next));
        let turns = body["messages"].as_array().or(body["input"].as_array()).unwrap();
        assert_eq!(turns.iter().map(|turn| &turn["role"]).collect::<Vec<_>>(), ["user", "assistant", "user"]);
        assert!(turns[1].to_string().contains(rescue.sent().trim()) && turns[2].to_string().contains("cut off"));
        assert!((85..100).contains(&body["max_tokens"].as_u64().or(body["max_output_tokens"].as_u64()).unwrap()));

        let prefilled = body_for(destination(json!({"apis": [next]}), json!({"resume": "prefill"})));
        assert_eq!(prefilled.to_string().contains("cut off"), next == Responses, "{prefilled}");
    }
}

#[test]
fn keep_alives_fit_in_anywhere() {
    let answer = [thought("Hmm."), text("Hello there."), call("call_first", "f", json!({}))];
    for ((client, first, _), holds_calls) in triples().step_by(3).flat_map(|apis| [(apis, false), (apis, true)]) {
        let (request, from) = (ask(client, json!({"stream": true, "store": false})), only(first));
        let mut writer = StreamWriter::new(&request, true);
        writer.hold_calls(holds_calls);
        let (mut decoder, mut received) = (from.plan(&request).decoder(&request, NOW), Vec::new());
        for event in full_stream(first, &answer) {
            let keep_alive = String::from_utf8(writer.keep_alive(&request, 1, NOW)).unwrap();
            let sign = match client {
                Messages => "event: ping",
                Responses => "event: response.in_progress",
                _ => ": keep-alive",
            };
            assert!(keep_alive.contains(sign), "{keep_alive}");
            // The strict client reads neither comments nor a ping before the start.
            received.extend(keep_alive.bytes().filter(|_| client == Responses));
            let changed =
                writer.forward(&mut decoder, &request, &from.target.provider, event.as_bytes(), false, &price);
            received.extend(changed.unwrap_or(event.into()));
            if decoder.flow() == Flow::Finished {
                break;
            }
        }
        assert_eq!(said(client, &accumulate(client, str::from_utf8(&received).unwrap())), answer, "{client:?}");
    }
}

#[test]
fn a_stored_response_has_only_its_providers_id() {
    let (request, from) = (streamed(Responses), only(Responses));
    let mut rescue = Rescue::new(streamed(Responses), false);
    assert_eq!(rescue.writer.keep_alive(&request, 1, NOW), b": keep-alive\n\n");
    let events = full_stream(Responses, &[text("Hello")]);
    rescue.play(&from, &events);
    assert_eq!(rescue.received.split("\n\n").next(), events[0].strip_suffix("\n\n"));
}

fn chat_chunks(deltas: &[Value], finish: &str) -> Vec<String> {
    let choices = deltas.iter().map(|delta| json!({"index": 0, "delta": delta}));
    let choices = choices.chain([json!({"index": 0, "delta": {}, "finish_reason": finish})]);
    let data = choices.map(|choice| json!({"id": "c", "model": "m", "choices": [choice]}).to_string());
    data.chain(["[DONE]".to_owned()]).map(|data| format!("data: {data}\n\n")).collect()
}

fn calling(arguments: &str) -> Value {
    json!({"tool_calls": [{"index": 0, "id": "call_first", "function": {"name": "f", "arguments": arguments}}]})
}

#[test]
fn half_a_call_in_a_stream_that_ends_in_good_form_is_a_break_unless_a_limit_cut_it() {
    for (client, finish) in APIS.into_iter().flat_map(|api| [(api, "stop"), (api, "tool_calls"), (api, "length")]) {
        let mut rescue = Rescue::new(streamed(client), true);
        let events = chat_chunks(&[json!({"content": "So."}), calling(r#"{"mode":"w","text":"half"#)], finish);
        let is_broken = matches!(rescue.play(&only(Chat), &events).1, Flow::Broken(_));
        assert_eq!((is_broken, rescue.received.contains("half")), (finish != "length", finish == "length"));
        assert!(!is_broken || rescue.sent() == "So.");
    }
}

#[test]
fn a_messages_client_gets_no_block_of_whitespace() {
    let blank = json!({"content": "\n\n"});
    let made = call("call_first", "f", json!({}));
    for (next, expected) in [(calling("{}"), made), (json!({"content": "Hi"}), text("\n\nHi"))] {
        let mut rescue = Rescue::new(streamed(Messages), false);
        rescue.play(&only(Chat), &chat_chunks(&[blank.clone(), next], "stop"));
        assert_eq!(rescue.answer(), [expected]);
    }
}

#[test]
fn only_a_harmless_finish_reason_is_translated_as_an_end() {
    let cut = ["truncated", "incomplete", "repetition", "MAX_TOKENS"].map(|reason| (reason, "max_tokens"));
    let others = [("SAFETY", "refusal"), ("content_filter: RECITATION", "refusal"), ("eos", "end_turn")];
    for (reason, expected) in cut.into_iter().chain(others) {
        let mut rescue = Rescue::new(streamed(Messages), false);
        rescue.play(&only(Chat), &chat_chunks(&[json!({"content": "Hi"})], reason));
        assert_eq!(stop(&accumulate(Messages, &rescue.received)), expected, "{reason}");
    }
}

#[test]
fn an_agent_is_told_of_one_prompt_and_a_chat_client_of_all() {
    for (client, name, added) in
        [(Messages, "input_tokens", 0), (Responses, "input_tokens", 0), (Chat, "prompt_tokens", 10)]
    {
        let input = |mut rescue: Rescue| {
            rescue.play(&only(Chat), &full_stream(Chat, &[text(ANSWER)]));
            accumulate(client, &rescue.received)["usage"][name].as_u64().unwrap()
        };
        let broken = breaks(client, Chat, &[text(ANSWER)], false).next().unwrap();
        assert_eq!(input(broken), input(Rescue::new(streamed(client), false)) + added);
    }
}

#[test]
fn escapes_do_not_make_a_stream_seem_endless() {
    let mut rescue = Rescue::new(ask(Chat, json!({"stream": true, "max_tokens": 200})), false);
    let events = full_stream(Chat, &[text("Z")]);
    rescue.play(&only(Chat), &events.iter().map(|it| it.replace('Z', &"\\u0436".repeat(1000))).collect::<Vec<_>>());
    assert_eq!(stop(&accumulate(Chat, &rescue.received)), "stop");
}

#[test]
fn a_stream_far_past_its_limit_ends_as_length_but_reasoning_may_run_on() {
    for (client, first, _) in triples().step_by(3) {
        let limit = if client == Responses { "max_output_tokens" } else { "max_tokens" };
        let endless = "word ".repeat(400);
        let ending = |answer: &[Said]| {
            let mut rescue = Rescue::new(ask(client, json!({"stream": true, limit: 20})), false);
            assert_eq!(rescue.play(&only(first), &full_stream(first, answer)).1, Flow::Finished);
            let reply: Value = accumulate(client, &rescue.received);
            (["length", "max_tokens", "max_output_tokens"].contains(&stop(&reply)), rescue.answer())
        };
        let (is_length, answer) = ending(&[text(&endless)]);
        assert!(is_length && matches!(&answer[..], [Said::Text(text)] if (1300..1400).contains(&text.len())));
        assert_eq!(ending(&[thought(&endless), text("Yes.")]), (false, vec![text("Yes.")]));
    }
}

#[test]
fn a_finish_reason_that_speaks_of_a_failure_breaks_the_stream() {
    for (api, usual) in [(Chat, r#""stop""#), (Messages, r#""end_turn""#), (Responses, r#""incomplete_details":null"#)]
    {
        for (reason, is_failure) in
            [("upstream_timeout", true), ("MALFORMED_FUNCTION_CALL", true), ("connection_reset", true), ("eos", false)]
        {
            let unusual = match api {
                Responses => format!(r#""incomplete_details":{{"reason":"{reason}"}}"#),
                _ => format!("\"{reason}\""),
            };
            let events = full_stream(api, &[text("Hello")]).into_iter().map(|event| event.replace(usual, &unusual));
            let flow = Rescue::new(streamed(api), false).play(&only(api), &events.collect::<Vec<_>>()).1;
            assert_eq!(matches!(flow, Flow::Broken(_)), is_failure, "{api:?}: {reason}");
        }
    }
}

#[test]
fn calls_that_come_only_in_the_last_event_keep_their_own_arguments() {
    let answer = [call("call_first", "f", json!({"city": "Paris"})), call("call_other", "f", json!({"city": "Rome"}))];
    let mut events = full_stream(Responses, &answer);
    events.drain(1..events.len() - 1);
    for holds_calls in [false, true] {
        let mut rescue = Rescue::new(streamed(Chat), holds_calls);
        assert_eq!(rescue.play(&only(Responses), &events).1, Flow::Finished);
        assert_eq!(rescue.answer(), answer);
    }
}

#[test]
fn a_whole_message_beside_each_delta_is_not_taken_for_more_text() {
    let piece = |delta: &str, so_far: &str| {
        let choice = json!({"index": 0, "delta": {"content": delta}, "message": {"content": so_far}});
        format!("data: {}\n\n", json!({"id": "c", "choices": [choice]}))
    };
    for client in APIS {
        let mut rescue = Rescue::new(streamed(client), false);
        rescue.play(&only(Chat), &[piece("One", "One"), piece(" two", "One two")]);
        assert_eq!(rescue.sent(), "One two", "{client:?}");
    }
}

#[test]
fn an_item_whose_json_spans_lines_is_written_as_one_event() {
    let mut rescue = breaks(Responses, Responses, &[text(ANSWER)], false).last().unwrap();
    let item = "{\"type\":\"custom_tool_call\",\ndata: \"id\":\"ctc_1\"}";
    let mut events = stream(Responses, &[]);
    events.insert(1, format!("data: {{\"type\":\"response.output_item.done\",\"item\":{item}}}\n\n"));
    assert_eq!(rescue.play(&only(Responses), &events).1, Flow::Finished);
    let completed = events_in(rescue.received.as_bytes()).pop().unwrap();
    assert_eq!(completed["response"]["output"][1], json!({"type": "custom_tool_call", "id": "ctc_1"}));
}

#[test]
fn an_id_made_up_for_a_continuations_call_differs_from_turn_to_turn() {
    let answer_after = |message_id: &str| {
        let message = json!({"id": message_id, "content": [], "usage": {"input_tokens": 1}});
        let start = json!({"type": "message_start", "message": message});
        let mut events = full_stream(Messages, &[text("Ok.")]);
        events[0] = super::providers::event(start);
        let mut rescue = Rescue::new(streamed(Messages), false);
        rescue.play(&only(Messages), &events[..3]);
        rescue.play(&only(Chat), &stream(Chat, &[call("1", "f", json!({}))]));
        rescue.answer()
    };
    assert_eq!(answer_after("msg_1"), answer_after("msg_1"));
    assert_ne!(answer_after("msg_1"), answer_after("msg_2"));
}

/// Some servers write every field of every event.
#[test]
fn an_empty_delta_in_an_event_that_opens_a_part_changes_nothing() {
    let plain = full_stream(Responses, &[text(ANSWER)]);
    let before_the_end = plain.iter().position(|event| event.contains("output_text.done")).unwrap();
    let continuation = |events: &[String]| {
        let mut rescue = Rescue::new(streamed(Responses), false);
        rescue.play(&only(Responses), &events[..before_the_end]);
        rescue.play(&only(Chat), &stream(Chat, &[text(&format!("{ANSWER} The end."))]))
    };
    let with_delta = |event: &String| event.replace(r#"content_part.added","#, r#"content_part.added","delta":"","#);
    let padded: Vec<_> = plain.iter().map(with_delta).collect();
    assert_ne!(padded, plain);
    assert_eq!(continuation(&padded), continuation(&plain));
}
