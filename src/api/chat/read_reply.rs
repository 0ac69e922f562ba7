//! Reads a chat completion or a legacy one. A chunk and a whole reply have the same outline.

use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Event};
use crate::translate::conversation::part::Arguments;
use crate::translate::finish::{reports_failure, stop_reason};
use crate::translate::reader::{Detail, Head, ReplyReader, ReplyReading, StreamChange};

/// A piece of a call is looked for among this many of the latest.
const MOST_OPEN_CALLS: usize = 128;
const LONGEST_ID: usize = 256;

#[derive(Default)]
pub(crate) struct ChatReader {
    is_whole: bool,
    calls: Vec<SeenCall>,
    next_key: u64,
}

struct SeenCall {
    key: u64,
    index: Option<u64>,
    id: String,
    has_name: bool,
}

impl ReplyReader for ChatReader {
    fn read_event<'a>(&mut self, event: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        self.is_whole = false;
        self.read(event, detail)
    }

    fn read_whole<'a>(&mut self, reply: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        self.is_whole = true;
        self.read(reply, detail)
    }
}

impl ChatReader {
    fn read<'a>(&mut self, body: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        #[rustfmt::skip]
        let [id, object, created, model, choices, usage, service_tier, error, groq, kind, created_at] = body.try_pick([
            "id", "object", "created", "model", "choices", "usage", "service_tier", "error", "x_groq", "type", "created_at",
        ])?;
        let [groq_error, other_usage] = groq.pick(["error", "usage"]);
        if let Some(error) = [error, groq_error].into_iter().find(|error| error.is_set()) {
            return Some(ReplyReading::failed(error));
        }
        if object.is("error") || kind.is("error") {
            return Some(ReplyReading::failed(body));
        }
        let head = Head { id, created: created.or(created_at), model };
        let is_noise = choices.is_null() && (kind.is("ping") || kind.is("keepalive"));
        let mut reading =
            ReplyReading { head, usage, other_usage, service_tier, is_noise, ..ReplyReading::new(detail) };
        choices.each(|choice| {
            self.read_choice(choice, &mut reading);
            // An answer has one choice, so any others are only counted.
            reading.detail = Detail::Summary;
            // Chunks have no blocks, and any that has a choice may be the first.
            reading.change = StreamChange::StreamStart;
        });
        Some(reading)
    }

    fn read_choice<'a>(&mut self, choice: Json<'a>, reading: &mut ReplyReading<'a>) {
        let [index, delta, message, text, finish, error, usage] =
            choice.pick(["index", "delta", "message", "text", "finish_reason", "error", "usage"]);
        let bit = 1 << index.count().unwrap_or(0).min(u64::from(u128::BITS) - 1);
        reading.choices |= bit;
        reading.other_usage = usage.or(reading.other_usage);
        reading.count(text);
        // Some servers send the whole message so far beside each delta.
        self.read_message(if self.is_whole { message.or(delta) } else { delta.or(message) }, reading);
        if error.is_set() {
            reading.error = Some(error);
        } else if finish.string_len() > 0 {
            if reports_failure(finish.escaped()) {
                reading.error = Some(finish);
            }
            reading.finished |= bit;
            reading.emit(Detail::Calls, || Event::Stop(stop_reason(finish.escaped())));
        }
    }

    fn read_message<'a>(&mut self, message: Json<'a>, reading: &mut ReplyReading<'a>) {
        #[rustfmt::skip]
        let [content, reasoning_content, reasoning, details, refusal, calls, function, audio, images, blocks, extra] =
            message.pick([
                "content", "reasoning_content", "reasoning", "reasoning_details", "refusal", "tool_calls", "function_call",
                "audio", "images", "thinking_blocks", "extra_content",
            ]);
        let reasoning = reasoning_content.or(reasoning);
        reading.add_piece(BlockKind::Reasoning, reasoning);
        reading.add_text(content);
        // Mistral's reasoning models send a list of parts.
        content.each(|part| {
            let [text, thinking] = part.pick(["text", "thinking"]);
            thinking.each(|thought| reading.add_piece(BlockKind::Reasoning, thought.get("text")));
            reading.add_text(text);
        });
        reading.add_piece(BlockKind::Refusal, refusal);
        calls.each(|call| self.read_call(call, reading));
        for text in function.pick(["name", "arguments"]) {
            reading.count(text);
        }

        let has_other_output = [refusal, calls, function, audio, images, blocks].iter().any(|part| part.is_set());
        let is_signed = details.any(|detail| detail.pick(["signature", "data"]).iter().any(|proof| proof.is_set()))
            || google_signature(extra).is_set();
        let has_reasoning = reasoning.is_set() || content.is_array();
        reading.has_output |= has_other_output || details.is_set();
        reading.starts_call |= calls.is_set() || function.is_set();
        reading.is_reasoning = has_reasoning && !has_other_output && content.string_len() == 0;
        reading.is_beyond_text |= has_other_output || is_signed;
    }

    fn read_call<'a>(&mut self, piece: Json<'a>, reading: &mut ReplyReading<'a>) {
        let [index, id, function, extra] = piece.pick(["index", "id", "function", "extra_content"]);
        let [name, arguments] = function.pick(["name", "arguments"]);
        reading.count(name);
        reading.count(arguments);
        if reading.detail < Detail::Calls {
            return;
        }
        let Some(call) = self.call_for(index.count(), id.escaped(), name.is_set()) else { return };
        let key = call.key;
        if !call.has_name && (name.is_set() || arguments.is_set()) {
            call.has_name = true;
            let signature = google_signature(extra);
            if signature.string_len() > 0 {
                reading.emit(Detail::Answer, || Event::Signature(signature.escaped().into()));
            }
            reading.emit(Detail::Calls, || Event::Call {
                key,
                id: call.id.clone().into(),
                name: name.escaped().into(),
            });
        }
        if arguments.is_set() {
            reading.emit(Detail::Calls, || Event::Arguments { key, piece: Arguments::read(arguments).as_text() });
        }
        if self.is_whole {
            reading.emit(Detail::Calls, || Event::BlockEnd { key });
        }
    }

    /// The call that a piece belongs to. Some providers give every call the index 0, or none, so a new id starts a new
    /// call too.
    fn call_for(&mut self, index: Option<u64>, id: &str, has_name: bool) -> Option<&mut SeenCall> {
        let id = id.get(..LONGEST_ID).unwrap_or(id);
        let is_continued = |call: &SeenCall| {
            let is_same = match id {
                "" if has_name => index.is_some() || !call.has_name,
                "" => true,
                _ => call.id == id || (!has_name && index.is_some()),
            };
            !self.is_whole && call.index == index && is_same
        };
        if let Some(position) = self.calls.iter().rposition(is_continued) {
            return self.calls.get_mut(position);
        }
        if self.calls.len() == MOST_OPEN_CALLS {
            self.calls.remove(0);
        }
        self.calls.push(SeenCall { key: self.next_key, index, id: id.to_owned(), has_name: false });
        self.next_key += 1;
        self.calls.last_mut()
    }
}

pub(crate) fn google_signature(extra_content: Json) -> Json {
    extra_content.get("google").get("thought_signature")
}
