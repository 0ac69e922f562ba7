//! A provider's reply as events that belong to no API.

use crate::syntax::compose::Escaped;
use crate::syntax::json::Json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StopReason {
    #[default]
    End,
    ToolUse,
    Length,
    Filtered,
    /// The provider ended in good form, and says that the answer is of no use.
    Failed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum BlockKind {
    #[default]
    Text,
    Refusal,
    Reasoning,
    Call,
}

/// A `key` tells one of a reply's blocks from the others, since the pieces of calls may interleave.
pub enum Event<'a> {
    /// A piece of text, of a refusal or of reasoning.
    Piece(BlockKind, Escaped<'a>),
    /// Ends a block of reasoning, which may have had no text.
    Signature(Escaped<'a>),
    Call {
        key: u64,
        id: Escaped<'a>,
        name: Escaped<'a>,
    },
    Arguments {
        key: u64,
        piece: Escaped<'a>,
    },
    /// A whole call in the client's own API, as its provider wrote it.
    Item(Escaped<'a>),
    BlockEnd {
        key: u64,
    },
    Stop(StopReason),
    KeepAlive,
}

impl Event<'_> {
    pub fn into_owned(self) -> Event<'static> {
        let own = |text: Escaped| Escaped::from(text.into_owned());
        match self {
            Self::Piece(kind, text) => Event::Piece(kind, own(text)),
            Self::Signature(signature) => Event::Signature(own(signature)),
            Self::Call { key, id, name } => Event::Call { key, id: own(id), name: own(name) },
            Self::Arguments { key, piece } => Event::Arguments { key, piece: own(piece) },
            Self::Item(item) => Event::Item(own(item)),
            Self::BlockEnd { key } => Event::BlockEnd { key },
            Self::Stop(reason) => Event::Stop(reason),
            Self::KeepAlive => Event::KeepAlive,
        }
    }

    /// About what it takes to keep the event.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Piece(_, text)
                | Self::Signature(text)
                | Self::Item(text)
                | Self::Arguments { piece: text, .. } => text.len(),
                Self::Call { id, name, .. } => id.len() + name.len(),
                Self::BlockEnd { .. } | Self::Stop(_) | Self::KeepAlive => 0,
            }
    }
}

pub type Emit<'e> = &'e mut dyn FnMut(Event);

pub fn emit_piece(emit: Emit, kind: BlockKind, text: Json) {
    if text.string_len() > 0 {
        emit(Event::Piece(kind, text.escaped().into()));
    }
}

/// Turns one provider's reply into events.
pub trait ReplyReader: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe {
    /// The object in a reply or an event that has the reply's id, model and date.
    fn head<'a>(&self, reply: Json<'a>) -> Json<'a> {
        reply
    }

    /// The client speaks this API too, so calls that no other event could describe may be emitted as they are.
    fn keep_items(&mut self) {}

    fn read_event(&mut self, event: Json, emit: Emit);

    fn read_whole(&mut self, reply: Json, emit: Emit);
}
