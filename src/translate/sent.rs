//! What a client already has of a stream, which another target needs in order to continue it.

use super::reader::Head;
use crate::provider::usage::tokens_in;

/// A stream that has sent more text than this is not resumed.
pub const MAX_RESUMED_TEXT_BYTES: usize = 1 << 20;
const LONGEST_LABEL: usize = 256;

/// The part of an answer that the client already has.
#[derive(Default)]
pub struct Sent {
    text: String,
    /// Reasoning included.
    tokens: u64,
}

impl Sent {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.tokens
    }

    /// What its text adds to a continuation's prompt.
    pub(crate) fn input_tokens(&self) -> u64 {
        tokens_in(self.text.len() as u64)
    }

    /// False if the text would grow past its bound.
    pub(crate) fn add(&mut self, text: &str, tokens_so_far: u64) -> bool {
        let fits = self.text.len() + text.len() <= MAX_RESUMED_TEXT_BYTES;
        if fits {
            self.text.push_str(text);
            self.tokens = tokens_so_far;
        }
        fits
    }
}

/// What the events of one stream have in common.
#[derive(Clone, Default)]
pub struct Identity {
    pub(crate) id: String,
    pub(crate) created: u64,
    pub(crate) model: String,
}

impl Identity {
    /// Azure's first chunk leaves these empty.
    pub(crate) fn learn(&mut self, head: &Head) {
        for (known, label) in [(&mut self.id, head.id), (&mut self.model, head.model)] {
            if known.is_empty() && label.string_len() <= LONGEST_LABEL {
                known.push_str(&label.text());
            }
        }
        if self.created == 0 {
            self.created = head.created.count().unwrap_or(0);
        }
    }
}
