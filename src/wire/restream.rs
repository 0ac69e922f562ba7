//! Turns a whole answer into the stream that the client asked for.

use super::Request;
use super::api::terminal_event;
use super::fields::Fields;
use super::json::{Json, quoted};
use super::sse::write_event;
use crate::config::Api;

/// Each part of an answer becomes several events, so a reply made of countless tiny parts would grow without bound.
const MOST_EVENTS: usize = 10_000;

/// `None` if `whole` is not an answer of the request's API.
pub fn as_stream(request: &Request, whole: &[u8]) -> Option<Vec<u8>> {
    let reply = Json::from_bytes(whole)?;
    let mut stream = Stream { api: request.api(), bytes: Vec::new(), events: 0 };
    match request.api() {
        Api::Chat | Api::Completions => stream.completion(reply)?,
        Api::Messages => stream.message(reply)?,
        Api::Responses => stream.response(reply)?,
        Api::Embeddings => return None,
    }
    stream.bytes.extend_from_slice(terminal_event(request.api()));
    (stream.events <= MOST_EVENTS).then_some(stream.bytes)
}

/// `object` with some members replaced.
fn with(object: Json, changes: &[(&str, &str)]) -> String {
    let mut fields = Fields::of(object);
    changes.iter().for_each(|(name, value)| fields.set(name, *value));
    fields.finish()
}

fn object(members: &[(&str, &str)]) -> String {
    with(Json::default(), members)
}

fn each_numbered<'a>(array: Json<'a>, mut visit: impl FnMut(&str, Json<'a>)) {
    let mut position = 0usize;
    array.each(|item| {
        visit(&position.to_string(), item);
        position += 1;
    });
}

struct Stream {
    api: Api,
    bytes: Vec<u8>,
    events: usize,
}

impl Stream {
    fn push(&mut self, name: &str, data: &str) {
        self.events += 1;
        if self.events <= MOST_EVENTS {
            // Valid JSON has line breaks only between tokens.
            write_event(&mut self.bytes, name.as_bytes(), &data.replace(['\n', '\r'], ""));
        }
    }

    fn typed(&mut self, kind: &str, members: &[(&str, &str)]) {
        let (name, sequence_number) = (quoted(kind), self.events.to_string());
        let mut all = [&[("type", name.as_str())], members].concat();
        if self.api == Api::Responses {
            all.push(("sequence_number", &sequence_number));
        }
        self.push(kind, &object(&all));
    }

    fn completion(&mut self, reply: Json) -> Option<()> {
        let [choices, usage] = reply.try_pick(["choices", "usage"]).filter(|[choices, _]| choices.is_array())?;
        let chat = self.api == Api::Chat;
        let kind = quoted(if chat { "chat.completion.chunk" } else { "text_completion" });
        let mut listed = Vec::new();
        each_numbered(choices, |index, choice| {
            if listed.len() < MOST_EVENTS {
                listed.push(if chat { choice_as_delta(index, choice) } else { choice.raw().to_owned() });
            }
        });
        let choices = format!("[{}]", listed.join(","));
        self.push("", &with(reply, &[("object", &kind), ("choices", &choices), ("usage", "null")]));
        if usage.is_object() {
            self.push("", &with(reply, &[("object", &kind), ("choices", "[]")]));
        }
        Some(())
    }

    fn message(&mut self, reply: Json) -> Option<()> {
        let [content, reason, sequence, usage] = reply
            .try_pick(["content", "stop_reason", "stop_sequence", "usage"])
            .filter(|[content, ..]| content.is_array())?;
        let no_output = with(usage, &[("output_tokens", "0")]);
        let empty = [("content", "[]"), ("stop_reason", "null"), ("stop_sequence", "null"), ("usage", &no_output)];
        self.typed("message_start", &[("message", &with(reply, &empty))]);
        each_numbered(content, |index, block| self.block(index, block));
        let delta = object(&[("stop_reason", reason.raw()), ("stop_sequence", sequence.raw())]);
        let usage = if usage.is_object() { usage.raw() } else { &no_output };
        self.typed("message_delta", &[("delta", &delta), ("usage", usage)]);
        Some(())
    }

    fn block(&mut self, index: &str, block: Json) {
        let [text, thinking, signature, input] = block.pick(["text", "thinking", "signature", "input"]);
        let input = if input.is_object() { quoted(input.raw()) } else { String::new() };
        // The block's field and its empty value, then the delta's type, field and value.
        let streamed = [
            ("text", "\"\"", "text_delta", "text", text),
            ("thinking", "\"\"", "thinking_delta", "thinking", thinking),
            ("signature", "\"\"", "signature_delta", "signature", signature),
            ("input", "{}", "input_json_delta", "partial_json", Json::new(&input)),
        ];
        let streamed = streamed.iter().filter(|(.., value)| value.is_string());
        let emptied: Vec<_> = streamed.clone().map(|(name, empty, ..)| (*name, *empty)).collect();
        self.typed("content_block_start", &[("index", index), ("content_block", &with(block, &emptied))]);
        for (_, _, kind, name, value) in streamed {
            let delta = object(&[("type", &quoted(kind)), (name, value.raw())]);
            self.typed("content_block_delta", &[("index", index), ("delta", &delta)]);
        }
        self.typed("content_block_stop", &[("index", index)]);
    }

    fn response(&mut self, reply: Json) -> Option<()> {
        let [output, status] = reply.try_pick(["output", "status"]).filter(|[output, _]| output.is_array())?;
        if status.is("queued") || status.is("in_progress") {
            return None;
        }
        let begun = with(reply, &[("status", "\"in_progress\""), ("output", "[]"), ("usage", "null")]);
        self.typed("response.created", &[("response", &begun)]);
        each_numbered(output, |index, item| self.item(index, item));
        let ending = if status.is("incomplete") { "response.incomplete" } else { "response.completed" };
        self.typed(ending, &[("response", reply.raw())]);
        Some(())
    }

    fn item(&mut self, index: &str, item: Json) {
        let [kind, id, content, arguments] = item.pick(["type", "id", "content", "arguments"]);
        let place = [("item_id", id.raw()), ("output_index", index)];
        let emptied: &[_] = match &*kind.text() {
            "message" => &[("content", "[]")],
            "function_call" => &[("arguments", "\"\"")],
            _ => &[],
        };
        self.typed("response.output_item.added", &[("output_index", index), ("item", &with(item, emptied))]);
        if kind.is("message") {
            each_numbered(content, |index, part| self.part(&[&place[..], &[("content_index", index)]].concat(), part));
        } else if kind.is("function_call") {
            self.placed("response.function_call_arguments.delta", &place, &[("delta", arguments.raw())]);
            self.placed("response.function_call_arguments.done", &place, &[("arguments", arguments.raw())]);
        }
        self.typed("response.output_item.done", &[("output_index", index), ("item", item.raw())]);
    }

    fn part(&mut self, place: &[(&str, &str)], part: Json) {
        let (kind, name) =
            if part.get("type").is("refusal") { ("refusal", "refusal") } else { ("output_text", "text") };
        let text = part.get(name).raw();
        self.placed("response.content_part.added", place, &[("part", &with(part, &[(name, "\"\"")]))]);
        self.placed(&format!("response.{kind}.delta"), place, &[("delta", text), ("logprobs", "[]")]);
        self.placed(&format!("response.{kind}.done"), place, &[(name, text), ("logprobs", "[]")]);
        self.placed("response.content_part.done", place, &[("part", part.raw())]);
    }

    fn placed(&mut self, kind: &str, place: &[(&str, &str)], members: &[(&str, &str)]) {
        self.typed(kind, &[place, members].concat());
    }
}

/// In a stream, a message is a `delta`, and choices and tool calls must say where they belong.
fn choice_as_delta(index: &str, choice: Json) -> String {
    let message = choice.get("message");
    let mut calls = Vec::new();
    each_numbered(message.get("tool_calls"), |index, call| calls.push(with(call, &[("index", index)])));
    let mut fields = Fields::of(choice);
    fields.rename("message", "delta");
    if !calls.is_empty() {
        fields.set("delta", with(message, &[("tool_calls", &format!("[{}]", calls.join(",")))]));
    }
    if fields.get("index").is_null() {
        fields.set("index", index);
    }
    fields.finish()
}
