//! A realistic stream of each API, and the proof that it does not matter where one is split.

use fusebox::config::Api;
use fusebox::stream::decoder::{Flow, Opening};
use serde_json::{Value, json};

use super::{Client, decoder_for, merged, request, stream_request, target, tokens};
use crate::test;

pub const DONE: &str = "data: [DONE]\n\n";
const WORDS: [&str; 3] = ["Grüße, ", "世界 🌍", "\n\n\"data: x\""];

pub fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {data}\n\n", name.unwrap_or_default())
}

pub fn chunk_with(members: Value) -> String {
    let head = json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 17, "model": "first"});
    event(merged(head, members))
}

pub fn delta(delta: Value) -> String {
    chunk_with(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null}))
}

pub fn opener() -> String {
    delta(json!({"role": "assistant", "content": "", "refusal": null}))
}

pub fn text(text: &str) -> String {
    delta(json!({"content": text}))
}

pub fn finish(reason: &str) -> String {
    chunk_with(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": null}))
}

pub fn usage(prompt: u64, completion: u64) -> String {
    let usage = json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion});
    chunk_with(json!({"choices": [], "usage": usage}))
}

/// A healthy stream that reports 11 tokens of input and 7 of output.
pub struct Sample {
    pub opening: String,
    pub output: String,
    pub ending: String,
}

impl Sample {
    pub fn of(api: Api) -> Self {
        match api {
            Api::Chat => Self {
                opening: format!(": OPENROUTER PROCESSING\n\n{}", opener()),
                output: WORDS.map(text).concat(),
                ending: finish("stop") + &usage(11, 7) + DONE,
            },
            Api::Completions => {
                let piece = |text, reason: Option<&str>| {
                    let choice = json!({"index": 0, "text": text, "logprobs": null, "finish_reason": reason});
                    event(json!({"id": "cmpl-1", "object": "text_completion", "choices": [choice]}))
                };
                let output = WORDS.map(|word| piece(word, None)).concat();
                Self { opening: piece("", None), output, ending: piece("", Some("length")) + &usage(11, 7) + DONE }
            }
            Api::Responses => Self::responses(),
            Api::Messages => Self::messages(),
            Api::Gemini => Self::gemini(),
            _ => Self::of(Api::Chat),
        }
    }

    fn responses() -> Self {
        let response = |status, usage| json!({"id": "resp_1", "status": status, "error": null, "usage": usage});
        let item = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": []});
        let opening = [
            json!({"type": "response.created", "response": response("in_progress", Value::Null)}),
            json!({"type": "keepalive", "sequence_number": 1}),
            json!({"type": "response.output_item.added", "item": {"id": "rs_1", "type": "reasoning", "summary": []}}),
            json!({"type": "response.output_item.added", "item": item}),
            json!({"type": "response.content_part.added", "part": {"type": "output_text", "text": ""}}),
        ];
        let output = WORDS.map(|word| json!({"type": "response.output_text.delta", "item_id": "msg_1", "delta": word}));
        let usage = json!({"input_tokens": 11, "output_tokens": 7, "total_tokens": 18});
        let ending = [
            json!({"type": "response.output_text.done", "text": WORDS.concat()}),
            json!({"type": "response.completed", "response": response("completed", usage)}),
        ];
        Self::from_events(&opening, &output, &ending)
    }

    fn messages() -> Self {
        let usage = json!({"input_tokens": 11, "output_tokens": 1});
        let opening = [
            json!({"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": usage}}),
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            json!({"type": "ping"}),
        ];
        let output = WORDS.map(
            |word| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}),
        );
        let ending = [
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}}),
            json!({"type": "message_stop"}),
        ];
        Self::from_events(&opening, &output, &ending)
    }

    fn gemini() -> Self {
        let reply = |text, reason: Option<&str>, usage| {
            let candidate = json!({"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": reason});
            json!({"candidates": [candidate], "usageMetadata": usage, "responseId": "r1"})
        };
        let early = || json!({"promptTokenCount": 11, "totalTokenCount": 11});
        let usage =
            json!({"promptTokenCount": 11, "candidatesTokenCount": 5, "thoughtsTokenCount": 2, "totalTokenCount": 18});
        let output = WORDS.map(|word| reply(word, None, early()));
        Self::from_events(&[reply("", None, early())], &output, &[reply("", Some("STOP"), usage)])
    }

    fn from_events(opening: &[Value], output: &[Value], ending: &[Value]) -> Self {
        let [opening, output, ending] = [opening, output, ending].map(|all| all.iter().cloned().map(event).collect());
        Self { opening, output, ending }
    }

    pub fn whole(&self) -> String {
        format!("{}{}{}", self.opening, self.output, self.ending)
    }
}

pub const STREAMING: [Api; 5] = [Api::Chat, Api::Completions, Api::Responses, Api::Messages, Api::Gemini];

/// Each API's healthy, noisy, failing and cut stream, with each line ending, and whether it finishes.
fn variants() -> Vec<(Api, String, bool)> {
    let error = event(json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}));
    let mut variants = Vec::new();
    for api in STREAMING {
        let Sample { opening, output, ending } = Sample::of(api);
        let streams = [
            (format!("{opening}{output}{ending}"), true),
            (format!("\u{feff}{opening}data: pong\n\n{output}retry: 5\n\n{ending}").replace("data: {", "data:{"), true),
            (format!("{opening}{output}{error}{DONE}"), false),
            (format!("{opening}{error}"), false),
            (format!("{opening}{output}{}", &ending[..40]), false),
        ];
        for (stream, finishes) in streams {
            variants.push((api, stream.replace('\n', "\r\n"), finishes));
            variants.push((api, stream, finishes));
        }
    }
    variants
}

#[test]
fn a_split_at_any_byte_changes_nothing() {
    let target = target("compatible");
    for (api, stream, finishes) in variants() {
        let request = stream_request(api);
        let read = |pieces: &mut dyn Iterator<Item = &[u8]>| {
            let (mut client, mut opening) = (Client::at(target.clone(), &request), decoder_for(&request, &target));
            for piece in pieces {
                opening.read_opening(&target.provider, piece, false);
                client.feed(piece, false);
            }
            let (opening, flow) = (opening.read_opening(&target.provider, b"", true), client.feed("", true));
            let kept = client.writer.sent().map(|sent| sent.text().to_owned());
            let counts = (client.usage(), client.decoder.dropped_events());
            (opening, flow, counts, kept, client.raw().to_owned())
        };
        let bytes = stream.as_bytes();
        let expected = read(&mut [bytes].into_iter());
        assert_eq!(expected.1 == Flow::Finished, finishes, "{stream}");
        if finishes {
            assert_eq!((expected.0, expected.2.0), (Opening::Output, tokens(11, 0, 0, 7)), "{stream}");
        }
        for at in 0..=bytes.len() {
            assert_eq!(read(&mut [&bytes[..at], &bytes[at..]].into_iter()), expected, "split at {at}: {stream}");
        }
        for size in 1..20 {
            assert_eq!(read(&mut bytes.chunks(size)), expected, "pieces of {size}: {stream}");
        }
    }
}

#[test]
fn a_stream_cut_at_any_byte_before_its_finish_is_broken_and_leaves_only_whole_events() {
    let target = target("compatible");
    for api in STREAMING {
        let (sample, request) = (Sample::of(api), stream_request(api));
        let stream = sample.whole();
        for at in 0..=sample.opening.len() + sample.output.len() + 20 {
            let mut client = Client::at(target.clone(), &request);
            assert!(matches!(client.feed(&stream.as_bytes()[..at], true), Flow::Broken(_)), "{api:?} cut at {at}");
            assert!(stream.starts_with(client.raw()), "{api:?} cut at {at}");
            assert!(client.raw().is_empty() || client.raw().ends_with("\n\n"), "{api:?} cut at {at}");
            assert_eq!(client.events().len(), client.raw().matches("}\n\n").count());
        }
    }
}

#[test]
fn each_event_is_forwarded_with_its_last_byte() {
    for ending in ["\n", "\r\n", "\r"] {
        let mut client = Client::new(&request(Api::Chat, json!({"stream": true})));
        for word in WORDS {
            let (event, before) = (text(word).replace('\n', ending), client.received.len());
            let (most, last) = event.as_bytes().split_at(event.len() - 1);
            client.feed(most, false);
            assert_eq!(client.received.len(), before);
            client.feed(last, false);
            assert_eq!(client.raw()[before..], event);
        }
    }
}

#[test]
fn a_terminal_event_with_stray_whitespace_reaches_the_client_plain() {
    for odd in ["data:  [DONE]\n\n", "data: \ndata: [DONE]\n\n"] {
        let mut client = Client::at(target("openai"), &stream_request(Api::Chat));
        let stream = text("Hi") + &finish("stop") + &usage(1, 1) + odd;
        let forwarded = client.forward(stream.as_bytes(), true, &|_, _| None).unwrap();
        assert!(forwarded.ends_with(format!("}}\n\n{DONE}").as_bytes()), "{odd:?}");
    }
}
