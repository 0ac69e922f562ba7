//! Request bodies that arrive compressed.

use std::io::Read;

use flate2::bufread::GzDecoder;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::FrameDecoderError;

use super::http::{Headers, content_codings};

const PIECE_BYTES: u64 = 256 << 10;
/// Both formats allow one stream after another, and each costs a new decoder however little it holds.
const MOST_STREAMS: usize = 1024;
/// RFC 9659 has every decoder allow this much.
const ZSTD_WINDOW_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

pub enum UnpackError {
    /// The body has at least this many bytes, which do not fit.
    TooLarge(u64),
    /// The message of a 400.
    Malformed(String),
}

impl Compression {
    /// The error is the message of a 400.
    pub(crate) fn of(headers: &Headers) -> Result<Option<Self>, &'static str> {
        let mut codings = content_codings(headers).map(<[u8]>::to_ascii_lowercase);
        match (codings.next().as_deref(), codings.next()) {
            (None, _) => Ok(None),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Some(Self::Gzip)),
            (Some(b"zstd"), None) => Ok(Some(Self::Zstd)),
            _ => Err("The request's content-encoding must be gzip or zstd, and only one of them."),
        }
    }

    /// Stops as soon as `fits` refuses the size so far. `limit` bounds the window that zstd may ask for.
    pub fn unpack(self, mut packed: &[u8], limit: usize, fits: impl Fn(u64) -> bool) -> Result<Vec<u8>, UnpackError> {
        let mut body = Vec::new();
        for _ in 0..MOST_STREAMS {
            let mut stream = self.decoder(&mut packed, limit)?;
            while (&mut stream).take(PIECE_BYTES).read_to_end(&mut body).map_err(|error| self.malformed(&error))? > 0 {
                if !fits(body.len() as u64) {
                    return Err(UnpackError::TooLarge(body.len() as u64));
                }
            }
            drop(stream);
            if packed.is_empty() {
                body.shrink_to_fit();
                return Ok(body);
            }
        }
        Err(self.malformed(&format!("it has more than {MOST_STREAMS} parts")))
    }

    fn decoder<'a>(self, packed: &'a mut &[u8], limit: usize) -> Result<Box<dyn Read + 'a>, UnpackError> {
        match self {
            Self::Gzip => Ok(Box::new(GzDecoder::new(packed))),
            Self::Zstd => match StreamingDecoder::new_with_max_window_size(packed, limit.max(ZSTD_WINDOW_BYTES) as u64)
            {
                Ok(decoder) => Ok(Box::new(decoder)),
                Err(FrameDecoderError::WindowSizeTooBig { requested, .. }) => Err(UnpackError::TooLarge(requested)),
                Err(error) => Err(self.malformed(&error)),
            },
        }
    }

    fn malformed(self, cause: &dyn std::fmt::Display) -> UnpackError {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        UnpackError::Malformed(format!("The request body is not the {name} that its content-encoding says: {cause}."))
    }
}
