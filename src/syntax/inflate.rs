//! Unpacks a compressed stream as its pieces come.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};

use super::http::{Headers, content_codings};
use super::sse::MAX_EVENT_BYTES;

pub(crate) enum Inflater {
    Gzip(MultiGzDecoder<BoundedBytes>),
    Deflate(ZlibDecoder<BoundedBytes>),
}

/// What one piece unpacks to.
#[derive(Default)]
pub(crate) struct BoundedBytes(Vec<u8>);

impl Inflater {
    /// `None` for a body that has no coding which can be read in pieces.
    pub(crate) fn of(headers: &Headers) -> Option<Self> {
        let mut codings = content_codings(headers).map(<[u8]>::to_ascii_lowercase);
        match (codings.next()?.as_slice(), codings.next()) {
            (b"gzip" | b"x-gzip", None) => Some(Self::Gzip(MultiGzDecoder::new(BoundedBytes::default()))),
            (b"deflate", None) => Some(Self::Deflate(ZlibDecoder::new(BoundedBytes::default()))),
            _ => None,
        }
    }

    /// The same, for a stream that is fed again from its first byte.
    pub(crate) fn rewind(&mut self) {
        *self = match self {
            Self::Gzip(_) => Self::Gzip(MultiGzDecoder::new(BoundedBytes::default())),
            Self::Deflate(_) => Self::Deflate(ZlibDecoder::new(BoundedBytes::default())),
        };
    }

    /// Returns the plain bytes, and whether nothing more can be read, because the piece is damaged or too large.
    pub(crate) fn unpack(&mut self, piece: &[u8]) -> (Vec<u8>, bool) {
        let feed = |decoder: &mut dyn Write| decoder.write_all(piece).and_then(|()| decoder.flush()).is_err();
        let (has_failed, plain) = match self {
            Self::Gzip(decoder) => (!piece.is_empty() && feed(decoder), decoder.get_mut()),
            Self::Deflate(decoder) => (!piece.is_empty() && feed(decoder), decoder.get_mut()),
        };
        (std::mem::take(&mut plain.0), has_failed)
    }
}

impl Write for BoundedBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_EVENT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
