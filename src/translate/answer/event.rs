//! A provider's reply as events that belong to no API.

use crate::syntax::compose::Escaped;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StopReason {
    #[default]
    End,
    ToolUse,
    Length,
    Filtered,
    /// The provider ended in good form, and says that the answer is of no use.
    Failed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BlockKind {
    #[default]
    Text,
    Refusal,
    Reasoning,
    Call,
}

/// A `key` tells one of a reply's blocks from the others, since the pieces of calls may interleave.
#[derive(Clone)]
pub(crate) enum Event<'a> {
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
    /// The same for a tool that the provider ran itself.
    HostedItem(Escaped<'a>),
    BlockEnd {
        key: u64,
    },
    Stop(StopReason),
    KeepAlive,
    /// One of a provider's own events, which is to pass through once its tool calls are whole.
    Verbatim {
        name: String,
        data: String,
    },
}

impl Event<'_> {
    pub(crate) fn into_owned(self) -> Event<'static> {
        let own = |text: Escaped| Escaped::from(text.into_owned());
        match self {
            Self::Piece(kind, text) => Event::Piece(kind, own(text)),
            Self::Signature(signature) => Event::Signature(own(signature)),
            Self::Call { key, id, name } => Event::Call { key, id: own(id), name: own(name) },
            Self::Arguments { key, piece } => Event::Arguments { key, piece: own(piece) },
            Self::Item(item) => Event::Item(own(item)),
            Self::HostedItem(item) => Event::HostedItem(own(item)),
            Self::BlockEnd { key } => Event::BlockEnd { key },
            Self::Stop(reason) => Event::Stop(reason),
            Self::KeepAlive => Event::KeepAlive,
            Self::Verbatim { name, data } => Event::Verbatim { name, data },
        }
    }

    /// About what it takes to keep the event.
    pub(crate) fn size(&self) -> usize {
        let text_bytes = match self {
            Self::Piece(_, text) | Self::Signature(text) | Self::Item(text) | Self::HostedItem(text) => text.len(),
            Self::Arguments { piece, .. } => piece.len(),
            Self::Call { id, name, .. } => id.len() + name.len(),
            Self::Verbatim { name, data } => name.len() + data.len(),
            Self::BlockEnd { .. } | Self::Stop(_) | Self::KeepAlive => 0,
        };
        size_of::<Self>() + text_bytes
    }
}

pub(crate) type Emit<'e> = &'e mut dyn FnMut(Event);
