//! Reads a message, whole or streamed, as events.

use super::thinking::REDACTED;
use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Emit, Event, ReplyReader, StopReason, emit_piece};
use crate::translate::conversation::part::Arguments;
use crate::translate::finish::stop_reason;

pub struct MessagesReader;

impl ReplyReader for MessagesReader {
    fn head<'a>(&self, reply: Json<'a>) -> Json<'a> {
        reply.get("message").or(reply)
    }

    fn read_event(&mut self, event: Json, emit: Emit) {
        let [kind, index, block, delta] = event.pick(["type", "index", "content_block", "delta"]);
        let key = index.count().unwrap_or(0);
        match kind.escaped() {
            "content_block_start" => read_block(key, block, emit),
            "content_block_delta" => read_block(key, delta, emit),
            "content_block_stop" => emit(Event::BlockEnd { key }),
            "message_delta" => read_stop(delta.get("stop_reason"), emit),
            "ping" => emit(Event::KeepAlive),
            _ => {}
        }
    }

    fn read_whole(&mut self, reply: Json, emit: Emit) {
        let [content, stop_reason] = reply.pick(["content", "stop_reason"]);
        content.each(|block| {
            read_block(0, block, emit);
            emit(Event::BlockEnd { key: 0 });
        });
        read_stop(stop_reason, emit);
    }
}

/// A delta names its text as its block does.
fn read_block(key: u64, block: Json, emit: Emit) {
    let [kind, text, thinking, signature, data, id, name, input, piece] =
        block.pick(["type", "text", "thinking", "signature", "data", "id", "name", "input", "partial_json"]);
    emit_piece(emit, BlockKind::Text, text);
    emit_piece(emit, BlockKind::Reasoning, thinking);
    match kind.escaped() {
        "redacted_thinking" => emit(Event::Signature(format!("{REDACTED}{}", data.escaped()).into())),
        "tool_use" => {
            emit(Event::Call { key, id: id.escaped().into(), name: name.escaped().into() });
            if input.is_set() {
                emit(Event::Arguments { key, piece: Arguments::read(input).as_text() });
            }
        }
        "input_json_delta" => emit(Event::Arguments { key, piece: piece.escaped().into() }),
        _ if signature.string_len() > 0 => emit(Event::Signature(signature.escaped().into())),
        _ => {}
    }
}

fn read_stop(reason: Json, emit: Emit) {
    emit(Event::Stop(match reason.escaped() {
        "" => return,
        "schema_enforcement_failed" => StopReason::Failed,
        other => stop_reason(other),
    }));
}
