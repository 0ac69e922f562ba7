//! Reads one item of a response's output.

use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Event};
use crate::translate::reader::{Detail, ReplyReading, StreamChange};

/// The calls that a client runs itself, unlike those of a provider's hosted tools.
const CLIENT_CALLS: [&str; 7] = [
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "computer_call",
    "mcp_approval_request",
];

/// How much of an item has been emitted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Emitted {
    pub call: bool,
    pub content: bool,
}

pub(crate) struct OutputItem<'a> {
    /// Tells the item from the others of its response.
    key: u64,
    kind: Json<'a>,
    id: Json<'a>,
    call_id: Json<'a>,
    name: Json<'a>,
    namespace: Json<'a>,
    arguments: Json<'a>,
    content: Json<'a>,
    summary: Json<'a>,
    encrypted: Json<'a>,
    execution: Json<'a>,
}

impl<'a> OutputItem<'a> {
    pub(crate) fn new(key: u64, item: Json<'a>) -> Self {
        #[rustfmt::skip]
        let [kind, id, call_id, name, namespace, arguments, content, summary, encrypted, execution] = item.pick([
            "type", "id", "call_id", "name", "namespace", "arguments", "content", "summary", "encrypted_content",
            "execution",
        ]);
        Self { key, kind, id, call_id, name, namespace, arguments, content, summary, encrypted, execution }
    }

    /// Every item but a message and reasoning is a tool call.
    fn block_kind(&self) -> BlockKind {
        match &*self.kind.text() {
            "message" => BlockKind::Text,
            "reasoning" => BlockKind::Reasoning,
            _ => BlockKind::Call,
        }
    }

    /// Whether the events that every API has would lose something of the item.
    pub(crate) fn is_opaque(&self) -> bool {
        self.namespace.is_set() || (self.block_kind() == BlockKind::Call && !self.kind.is("function_call"))
    }

    pub(crate) fn is_client_call(&self) -> bool {
        CLIENT_CALLS.contains(&self.kind.escaped()) || self.execution.is("client")
    }

    pub(crate) fn start(&self, index: Option<u64>) -> StreamChange<'a> {
        let kind = self.block_kind();
        StreamChange::BlockStart { index, kind, id: Some(self.id), awaits_signature: kind == BlockKind::Reasoning }
    }

    /// Notes the item's output, and emits nothing.
    pub(crate) fn count(&self, reading: &mut ReplyReading<'a>) {
        self.read_content(false, reading);
    }

    /// Returns whether the item is a function's call that has a name.
    pub(crate) fn open_call(&self, reading: &mut ReplyReading<'a>) -> bool {
        let is_call = self.kind.is("function_call") && self.name.is_set();
        if is_call {
            let Self { key, call_id, name, .. } = *self;
            reading.emit(Detail::Calls, || Event::Call {
                key,
                id: call_id.escaped().into(),
                name: name.escaped().into(),
            });
        }
        is_call
    }

    /// Notes the output of an item that is done, and emits what is left of it.
    pub(crate) fn finish(&self, emitted: Emitted, reading: &mut ReplyReading<'a>) {
        let key = self.key;
        self.read_content(!emitted.content, reading);
        if !emitted.content && (emitted.call || self.open_call(reading)) {
            reading.emit(Detail::Calls, || Event::Arguments { key, piece: self.arguments.escaped().into() });
        }
        if self.block_kind() == BlockKind::Reasoning && self.encrypted.string_len() > 0 {
            reading.emit(Detail::Answer, || Event::Signature(self.encrypted.escaped().into()));
        }
        reading.emit(Detail::Calls, || Event::BlockEnd { key });
    }

    /// A message or reasoning opens empty, and is no output until it has text.
    fn read_content(&self, emits_text: bool, reading: &mut ReplyReading<'a>) {
        let kind = self.block_kind();
        let is_call = kind == BlockKind::Call && self.kind.is_set();
        reading.has_output |= is_call;
        reading.is_beyond_rescue |= self.is_client_call() && self.is_opaque();
        reading.starts_call |= self.is_client_call();
        reading.count(self.arguments);

        let emitted_as = emits_text.then_some(kind);
        let shows_summary = kind == BlockKind::Reasoning && self.summary.is_set();
        read_parts(self.content, emitted_as.filter(|_| !shows_summary), reading);
        read_parts(self.summary, emitted_as.filter(|_| shows_summary), reading);
    }
}

fn read_parts<'a>(parts: Json<'a>, emitted_as: Option<BlockKind>, reading: &mut ReplyReading<'a>) {
    parts.each_numbered(|position, part| {
        let [text, refusal] = part.pick(["text", "refusal"]);
        match emitted_as {
            Some(BlockKind::Text) => {
                reading.add_piece(BlockKind::Text, text);
                reading.add_piece(BlockKind::Refusal, refusal);
            }
            Some(BlockKind::Reasoning) => {
                if position > 0 {
                    emit_paragraph_break(reading);
                }
                reading.add_piece(BlockKind::Reasoning, text);
            }
            _ => {
                reading.count(text);
                reading.count(refusal);
            }
        }
    });
}

/// Other APIs have no parts in their reasoning.
pub(crate) fn emit_paragraph_break(reading: &mut ReplyReading) {
    reading.emit(Detail::Answer, || Event::Piece(BlockKind::Reasoning, "\\n\\n".into()));
}
