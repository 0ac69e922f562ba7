//! A stream that its provider compressed unasked. It is read like any other, and the client gets it plain.

use super::Attempt;
use crate::stream::decoder::MAX_OPENING_BYTES;
use crate::syntax::compression::Compression;
use crate::syntax::http::{Headers, is_compressed};
use crate::syntax::inflate::Inflater;

pub(super) enum Packing {
    Live(Box<Inflater>),
    /// It can be read only when it is whole, or not at all.
    Whole(Option<Compression>),
}

impl Packing {
    /// Removes the headers that describe the packed bytes.
    pub(super) fn take_from(headers: &mut Headers) -> Option<Self> {
        let whole = || Self::Whole(Compression::of(headers).ok().flatten());
        let packing =
            is_compressed(headers).then(|| Inflater::of(headers).map(Box::new).map_or_else(whole, Self::Live))?;
        headers.retain(|(name, _)| name != "content-encoding" && name != "content-length");
        Some(packing)
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self, Self::Live(_))
    }

    pub(super) fn rewind(&mut self) {
        if let Self::Live(inflater) = self {
            inflater.rewind();
        }
    }
}

impl Attempt {
    /// The whole stream has been unpacked, and is fed in that form from now on.
    pub(crate) fn forget_packing(&mut self) {
        self.packing = None;
    }

    /// The plain bytes of a piece or a whole body, or `None` where it is plain. What cannot be unpacked ends the stream.
    pub(crate) fn unpack(&mut self, piece: &[u8], end: bool) -> (Option<Vec<u8>>, bool) {
        match &mut self.packing {
            None => (None, end),
            Some(Packing::Live(inflater)) => {
                let (plain, has_failed) = inflater.unpack(piece);
                (Some(plain), end || has_failed)
            }
            Some(Packing::Whole(compression)) => {
                let fits = |size| size <= MAX_OPENING_BYTES as u64;
                let plain = compression.and_then(|it| it.unpack(piece, MAX_OPENING_BYTES, fits).ok());
                (Some(plain.unwrap_or_default()), true)
            }
        }
    }
}
