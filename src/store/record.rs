//! How a record lies in shared data: one format byte and a `postcard` encoding.
//!
//! A record outlives the module that wrote it, so a change to its type needs a new format and a reader for the old one.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) const FIRST_FORMAT: u8 = 1;

/// A type that has never changed needs only serde's traits. One that has changed implements this in their place.
pub trait Record: Default {
    const FORMAT: u8;

    /// `None` for a format that it does not know, too.
    fn decode(format: u8, bytes: &[u8]) -> Option<Self>;

    /// Appends itself to `bytes`.
    fn encode(&self, bytes: Vec<u8>) -> Option<Vec<u8>>;
}

impl<R: Serialize + DeserializeOwned + Default> Record for R {
    const FORMAT: u8 = FIRST_FORMAT;

    fn decode(format: u8, bytes: &[u8]) -> Option<Self> {
        (format == FIRST_FORMAT).then(|| postcard::from_bytes(bytes).ok())?
    }

    fn encode(&self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        postcard::to_extend(self, bytes).ok()
    }
}
