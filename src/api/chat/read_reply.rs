//! Reads a chat completion or a legacy one. A chunk and a whole reply have the same outline.

use super::read_calls::{CallReader, Place, google_signature};
use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Event, StopReason};
use crate::translate::finish::{reports_failure, stop_reason};
use crate::translate::reader::{Detail, Head, Repair, ReplyReader, ReplyReading, StreamChange};

#[derive(Default)]
pub(crate) struct ChatReader {
    is_whole: bool,
    calls: CallReader,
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
            self.read_choice(body, choice, &mut reading);
            // An answer has one choice, so any others are only counted.
            if detail > Detail::Calls {
                reading.detail = Detail::Summary;
            }
            // Chunks have no blocks, and any that has a choice may be the first.
            reading.change = StreamChange::StreamStart;
        });
        Some(reading)
    }

    fn read_choice<'a>(&mut self, chunk: Json<'a>, choice: Json<'a>, reading: &mut ReplyReading<'a>) {
        let [index, delta, message, text, finish, error, usage] =
            choice.pick(["index", "delta", "message", "text", "finish_reason", "error", "usage"]);
        let index = index.count().unwrap_or(0);
        let bit = 1 << index.min(u64::from(u128::BITS) - 1);
        let stop = (finish.string_len() > 0).then(|| stop_reason(finish.escaped()));
        let place = Place { chunk, choice: index, is_whole_reply: self.is_whole };
        reading.choices |= bit;
        reading.other_usage = usage.or(reading.other_usage);
        reading.count(text);
        // Some servers send the whole message so far beside each delta.
        self.read_message(if self.is_whole { message.or(delta) } else { delta.or(message) }, place, reading);
        if error.is_set() {
            reading.error = Some(error);
        } else if let Some(stop) = stop {
            if reports_failure(finish.escaped()) {
                reading.error = Some(finish);
            }
            reading.finished |= bit;
            reading.emit(Detail::Calls, || Event::Stop(stop));
            if stop == StopReason::End && reading.detail == Detail::Calls && self.calls.has_call_in(index) {
                self.repair_finish(choice, index, reading);
            }
        }
    }

    /// A client runs a call only if it has arguments, and only if the finish says that there is one.
    fn repair_finish<'a>(&mut self, choice: Json<'a>, index: u64, reading: &mut ReplyReading<'a>) {
        let [delta, finish] = choice.pick(["delta", "finish_reason"]);
        // A server that finishes in a chunk with a call may send the arguments after that.
        let has_call = delta.get("tool_calls").is_set();
        let pieces = if has_call { String::new() } else { self.calls.missing_arguments(index).join(",") };
        match delta {
            _ if pieces.is_empty() => {}
            _ if !delta.is_object() => reading.repair(choice, "delta", || format!(r#"{{"tool_calls":[{pieces}]}}"#)),
            _ => reading.repair(delta, "tool_calls", || format!("[{pieces}]")),
        }
        if !finish.is("tool_calls") {
            reading.stop_repair =
                Some(Repair { object: choice, name: "finish_reason", value: r#""tool_calls""#.into() });
        }
    }

    fn read_message<'a>(&mut self, message: Json<'a>, place: Place, reading: &mut ReplyReading<'a>) {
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
        calls.each(|call| self.calls.read(call, place, reading));
        if function.is_set() {
            read_legacy_call(function, place.choice, reading);
        }

        let has_other_output = [refusal, calls, function, audio, images, blocks].iter().any(|part| part.is_set());
        let is_signed = details.any(|detail| detail.pick(["signature", "data"]).iter().any(|proof| proof.is_set()))
            || google_signature(extra).is_set();
        let has_reasoning = reasoning.is_set() || content.is_array();
        reading.has_output |= has_other_output || details.is_set();
        reading.starts_call |= calls.is_set() || function.is_set();
        reading.is_reasoning = has_reasoning && !has_other_output && content.string_len() == 0;
        reading.is_beyond_rescue |=
            is_signed || [refusal, function, audio, images, blocks].iter().any(|it| it.is_set());
    }
}

/// Such a call only ever passes through, where it has to be whole like any other.
fn read_legacy_call<'a>(function: Json<'a>, choice: u64, reading: &mut ReplyReading<'a>) {
    let [name, arguments] = function.pick(["name", "arguments"]);
    reading.count(name);
    reading.count(arguments);
    if reading.detail != Detail::Calls {
        return;
    }
    let key = u64::MAX - choice;
    if name.is_set() {
        reading.emit(Detail::Calls, || Event::Call { key, id: "".into(), name: name.escaped().into() });
    }
    reading.emit(Detail::Calls, || Event::Arguments { key, piece: arguments.escaped().into() });
}
