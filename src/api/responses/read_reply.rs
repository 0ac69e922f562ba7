//! Reads a response, whole or streamed, as events.

use std::collections::BTreeMap;

use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Emit, Event, ReplyReader, StopReason, emit_piece};

const MOST_OPEN_ITEMS: usize = 1024;

/// Some servers send an item's content only when it is done, or only in the last event.
#[derive(Default)]
pub struct ResponsesReader {
    /// By `output_index`.
    open: BTreeMap<u64, Progress>,
    has_output: bool,
    keeps_items: bool,
}

/// How much of an item has been emitted.
#[derive(Clone, Copy, Default)]
struct Progress {
    call: bool,
    content: bool,
}

impl ReplyReader for ResponsesReader {
    fn head<'a>(&self, reply: Json<'a>) -> Json<'a> {
        reply.get("response").or(reply)
    }

    fn keep_items(&mut self) {
        self.keeps_items = true;
    }

    fn read_event(&mut self, event: Json, emit: Emit) {
        let [kind, index, delta, item, part_index, response] =
            event.pick(["type", "output_index", "delta", "item", "summary_index", "response"]);
        let key = index.count().unwrap_or(0);
        match kind.escaped().strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" => emit_piece(emit, BlockKind::Text, delta),
            "refusal.delta" => emit_piece(emit, BlockKind::Refusal, delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => emit_piece(emit, BlockKind::Reasoning, delta),
            "function_call_arguments.delta" if self.open.get(&key).is_some_and(|item| item.call) => {
                emit(Event::Arguments { key, piece: delta.escaped().into() });
            }
            "reasoning_summary_part.added" if part_index.is_set() => return emit_paragraph(emit),
            "output_item.added" if self.keeps_items && is_opaque(item) => return,
            "output_item.done" if self.keeps_items && is_opaque(item) => emit(Event::Item(item.raw().into())),
            "output_item.added" => {
                if open_call(key, item, emit) {
                    self.progress(key).call = true;
                }
                return;
            }
            "output_item.done" => {
                self.has_output = true;
                return read_item(key, item, self.open.remove(&key).unwrap_or_default(), emit);
            }
            "completed" | "incomplete" | "done" if self.has_output => return read_stop(response, emit),
            "completed" | "incomplete" | "done" => return self.read_whole(response, emit),
            _ if kind.is("keepalive") => return emit(Event::KeepAlive),
            _ => return,
        }
        self.progress(key).content |= delta.string_len() > 0;
    }

    fn read_whole(&mut self, reply: Json, emit: Emit) {
        reply.get("output").each(|item| read_item(0, item, Progress::default(), emit));
        read_stop(reply, emit);
    }
}

impl ResponsesReader {
    fn progress(&mut self, key: u64) -> &mut Progress {
        self.has_output = true;
        if self.open.len() > MOST_OPEN_ITEMS {
            self.open.pop_first();
        }
        self.open.entry(key).or_default()
    }
}

/// Whether the events that every API has would lose something of the item.
fn is_opaque(item: Json) -> bool {
    let [kind, namespace] = item.pick(["type", "namespace"]);
    namespace.is_set() || !["message", "reasoning", "function_call"].contains(&kind.escaped())
}

fn emit_paragraph(emit: Emit) {
    emit(Event::Piece(BlockKind::Reasoning, "\\n\\n".into()));
}

/// Returns whether the item is a call that has a name.
fn open_call(key: u64, item: Json, emit: Emit) -> bool {
    let [kind, id, name] = item.pick(["type", "call_id", "name"]);
    let is_call = kind.is("function_call") && name.is_set();
    if is_call {
        emit(Event::Call { key, id: id.escaped().into(), name: name.escaped().into() });
    }
    is_call
}

/// Emits what is left of a finished item.
fn read_item(key: u64, item: Json, emitted: Progress, emit: Emit) {
    let [kind, content, summary, arguments, encrypted] =
        item.pick(["type", "content", "summary", "arguments", "encrypted_content"]);
    match kind.escaped() {
        _ if emitted.content => {}
        "function_call" if emitted.call || open_call(key, item, emit) => {
            emit(Event::Arguments { key, piece: arguments.escaped().into() });
        }
        "message" => content.each(|part| {
            let [text, refusal] = part.pick(["text", "refusal"]);
            emit_piece(emit, BlockKind::Text, text);
            emit_piece(emit, BlockKind::Refusal, refusal);
        }),
        "reasoning" => {
            let mut is_first = true;
            (if summary.is_set() { summary } else { content }).each(|part| {
                if !std::mem::take(&mut is_first) {
                    emit_paragraph(emit);
                }
                emit_piece(emit, BlockKind::Reasoning, part.get("text"));
            });
        }
        _ => {}
    }
    if kind.is("reasoning") && encrypted.string_len() > 0 {
        emit(Event::Signature(encrypted.escaped().into()));
    }
    emit(Event::BlockEnd { key });
}

fn read_stop(response: Json, emit: Emit) {
    let [status, details] = response.pick(["status", "incomplete_details"]);
    emit(Event::Stop(match details.get("reason").escaped() {
        "content_filter" => StopReason::Filtered,
        "" if !status.is("incomplete") => StopReason::End,
        _ => StopReason::Length,
    }));
}
