//! Reads a message, whole or streamed.

use super::thinking::REDACTED;
use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Event, StopReason};
use crate::translate::conversation::part::Arguments;
use crate::translate::finish::{reports_failure, stop_reason};
use crate::translate::reader::{Detail, Head, ReplyReader, ReplyReading, StreamChange};

#[derive(Default)]
pub(crate) struct MessagesReader {
    /// The calls of hosted tools that have had no result. A history that ends with one is refused.
    awaited_results: usize,
    /// The open block is one of their calls, whose input is no call of the client's.
    is_in_hosted_call: bool,
    has_call: bool,
}

impl MessagesReader {
    fn note_hosted_block(&mut self, block: Json) {
        let kind = block.get("type").escaped();
        self.is_in_hosted_call = kind.ends_with("_tool_use");
        self.awaited_results += usize::from(self.is_in_hosted_call);
        self.awaited_results = self.awaited_results.saturating_sub(kind.ends_with("_tool_result").into());
    }
}

impl ReplyReader for MessagesReader {
    fn read_event<'a>(&mut self, event: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        let [kind, index, delta, error, message, block, usage] =
            event.try_pick(["type", "index", "delta", "error", "message", "content_block", "usage"])?;
        if error.is_set() {
            return Some(ReplyReading::failed(error));
        }
        let index = index.count();
        let key = index.unwrap_or(0);
        let mut reading = ReplyReading::new(detail);
        match &*kind.text() {
            "content_block_delta" if self.is_in_hosted_call => reading.count(delta.get("partial_json")),
            "content_block_delta" => read_delta(key, delta, &mut reading),
            "content_block_start" => {
                self.note_hosted_block(block);
                read_block(index, block, &mut reading);
            }
            "content_block_stop" => {
                self.is_in_hosted_call = false;
                reading.change = StreamChange::BlockEnd;
                reading.emit(Detail::Calls, || Event::BlockEnd { key });
            }
            "message_start" => {
                let [id, model, content, reason, usage] =
                    message.pick(["id", "model", "content", "stop_reason", "usage"]);
                // In programmatic tool calling, this event holds the whole message.
                read_blocks(content, &mut reading);
                if reading.has_output {
                    reading.is_beyond_rescue = true;
                    read_stop(reason, &mut reading);
                }
                reading.head = Head { id, model, ..Head::default() };
                reading.other_usage = usage;
                reading.change = StreamChange::StreamStart;
            }
            "message_delta" => {
                reading.usage = usage;
                let reason = delta.get("stop_reason");
                read_stop(reason, &mut reading);
                if self.has_call && reason.is("end_turn") {
                    reading.repair(delta, "stop_reason", || r#""tool_use""#.to_owned());
                }
            }
            "message_stop" => reading.is_terminal = true,
            "ping" => reading.emit(Detail::Answer, || Event::KeepAlive),
            "error" => reading.error = Some(event),
            _ => {}
        }
        self.has_call |= reading.starts_call;
        reading.awaits_hosted_result = self.awaited_results > 0;
        Some(reading)
    }

    fn read_whole<'a>(&mut self, reply: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        let [id, model, error, content, reason, usage] =
            reply.try_pick(["id", "model", "error", "content", "stop_reason", "usage"])?;
        if error.is_set() {
            return Some(ReplyReading::failed(error));
        }
        let mut reading =
            ReplyReading { head: Head { id, model, ..Head::default() }, usage, ..ReplyReading::new(detail) };
        read_blocks(content, &mut reading);
        read_stop(reason, &mut reading);
        if !reading.has_output {
            reading.error = reading.error.or(reading.error_if_empty);
        }
        Some(reading)
    }
}

fn read_blocks<'a>(content: Json<'a>, reading: &mut ReplyReading<'a>) {
    content.each_numbered(|key, block| {
        read_block(Some(key), block, reading);
        reading.emit(Detail::Calls, || Event::BlockEnd { key });
    });
}

fn read_block<'a>(index: Option<u64>, block: Json<'a>, reading: &mut ReplyReading<'a>) {
    let [block_type, text, thinking, signature, data, id, name, input] =
        block.pick(["type", "text", "thinking", "signature", "data", "id", "name", "input"]);
    read_content(text, thinking, signature, reading);
    if input.is_set() {
        reading.output_bytes += input.raw().len();
    }
    let key = index.unwrap_or(0);
    // A text or thinking block opens empty, and is no output until it has text.
    let kind = match &*block_type.text() {
        "text" => BlockKind::Text,
        "thinking" => BlockKind::Reasoning,
        "redacted_thinking" => {
            reading.has_output = true;
            reading.emit(Detail::Answer, || Event::Signature(format!("{REDACTED}{}", data.escaped()).into()));
            BlockKind::Reasoning
        }
        _ => {
            reading.has_output |= block_type.is_set();
            BlockKind::Call
        }
    };
    if block_type.is("tool_use") {
        reading.starts_call = true;
        reading.emit(Detail::Calls, || Event::Call { key, id: id.escaped().into(), name: name.escaped().into() });
        if input.is_set() {
            reading.emit(Detail::Calls, || Event::Arguments { key, piece: Arguments::read(input).as_text() });
        }
    }
    reading.change = StreamChange::BlockStart { index, kind, id: None, awaits_signature: block_type.is("thinking") };
}

fn read_delta<'a>(key: u64, delta: Json<'a>, reading: &mut ReplyReading<'a>) {
    let [text, thinking, signature, arguments] = delta.pick(["text", "thinking", "signature", "partial_json"]);
    read_content(text, thinking, signature, reading);
    reading.is_reasoning = thinking.is_set();
    if signature.is_set() {
        reading.has_output = true;
        reading.change = StreamChange::Signature;
    }
    if arguments.is_string() {
        reading.count(arguments);
        reading.emit(Detail::Calls, || Event::Arguments { key, piece: arguments.escaped().into() });
    }
}

/// The members that a block and its deltas have in common.
fn read_content<'a>(text: Json<'a>, thinking: Json<'a>, signature: Json<'a>, reading: &mut ReplyReading<'a>) {
    reading.add_text(text);
    reading.add_piece(BlockKind::Reasoning, thinking);
    if signature.string_len() > 0 {
        reading.emit(Detail::Answer, || Event::Signature(signature.escaped().into()));
    }
}

fn read_stop<'a>(reason: Json<'a>, reading: &mut ReplyReading<'a>) {
    reading.finished = reason.is_set().into();
    match reason.escaped() {
        "" => return,
        // A failure that the API itself defines is for its own clients to read.
        "schema_enforcement_failed" => return reading.emit(Detail::Calls, || Event::Stop(StopReason::Failed)),
        // After some output, a full context window is an answer that was cut short, like one that reaches its limit.
        "model_context_window_exceeded" => reading.error_if_empty = Some(reason),
        other if reports_failure(other) => reading.error = Some(reason),
        _ => {}
    }
    reading.emit(Detail::Calls, || Event::Stop(stop_reason(reason.escaped())));
}
