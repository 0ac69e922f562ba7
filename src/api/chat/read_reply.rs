//! Reads a chat completion, whole or in chunks, as events.

use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Emit, Event, ReplyReader, emit_piece};
use crate::translate::conversation::part::Arguments;
use crate::translate::finish::stop_reason;

/// A piece of a call is looked for among this many of the latest.
const MOST_OPEN_CALLS: usize = 128;
const LONGEST_ID: usize = 256;

#[derive(Default)]
pub struct ChatReader {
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
    fn read_event(&mut self, event: Json, emit: Emit) {
        self.read(event, false, emit);
    }

    fn read_whole(&mut self, reply: Json, emit: Emit) {
        self.read(reply, true, emit);
    }
}

impl ChatReader {
    fn read(&mut self, reply: Json, is_whole: bool, emit: Emit) {
        let [delta, message, finish] = reply.get("choices").first().pick(["delta", "message", "finish_reason"]);
        let [reasoning_content, reasoning, content, refusal, calls] =
            if is_whole { message.or(delta) } else { delta.or(message) }.pick([
                "reasoning_content",
                "reasoning",
                "content",
                "refusal",
                "tool_calls",
            ]);
        emit_piece(emit, BlockKind::Reasoning, reasoning_content.or(reasoning));
        emit_piece(emit, BlockKind::Text, content);
        // Mistral's reasoning models send a list of parts.
        content.each(|part| {
            let [text, thinking] = part.pick(["text", "thinking"]);
            thinking.each(|thought| emit_piece(emit, BlockKind::Reasoning, thought.get("text")));
            emit_piece(emit, BlockKind::Text, text);
        });
        emit_piece(emit, BlockKind::Refusal, refusal);
        calls.each(|call| self.read_call(call, is_whole, emit));
        if finish.string_len() > 0 {
            emit(Event::Stop(stop_reason(finish.escaped())));
        }
    }

    /// Some providers give every call the index 0, or none, so a new id starts a new call too.
    fn read_call(&mut self, piece: Json, is_whole: bool, emit: Emit) {
        let [index, id, function, extra] = piece.pick(["index", "id", "function", "extra_content"]);
        let [name, arguments] = function.pick(["name", "arguments"]);
        let (index, id) = (index.count(), id.escaped());
        let id = id.get(..LONGEST_ID).unwrap_or(id);
        let continues = |call: &SeenCall| {
            let is_same = match (id, name.is_set()) {
                ("", true) => index.is_some() || !call.has_name,
                (_, has_name) => call.id == id || id.is_empty() || (!has_name && index.is_some()),
            };
            !is_whole && call.index == index && is_same
        };
        let position = self.calls.iter().rposition(continues).unwrap_or_else(|| self.add(index, id));
        let Some(call) = self.calls.get_mut(position) else { return };
        if !call.has_name && (name.is_set() || arguments.is_set()) {
            call.has_name = true;
            let signature = extra.get("google").get("thought_signature");
            if signature.string_len() > 0 {
                emit(Event::Signature(signature.escaped().into()));
            }
            emit(Event::Call { key: call.key, id: call.id.as_str().into(), name: name.escaped().into() });
        }
        if arguments.is_set() {
            emit(Event::Arguments { key: call.key, piece: Arguments::read(arguments).as_text() });
        }
        if is_whole {
            emit(Event::BlockEnd { key: call.key });
        }
    }

    /// Returns the new call's position.
    fn add(&mut self, index: Option<u64>, id: &str) -> usize {
        if self.calls.len() == MOST_OPEN_CALLS {
            self.calls.remove(0);
        }
        self.calls.push(SeenCall { key: self.next_key, index, id: id.to_owned(), has_name: false });
        self.next_key += 1;
        self.calls.len() - 1
    }
}
