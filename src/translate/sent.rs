//! What a client already has of a stream, which another target needs in order to continue it.

use super::reader::Head;
use crate::provider::usage::tokens_in;
use crate::syntax::brackets::Brackets;

/// A stream that has sent more text and arguments than this is not resumed.
pub const MAX_RESUMED_TEXT_BYTES: usize = 1 << 20;
const MOST_RESUMED_CALLS: usize = 128;
const LONGEST_LABEL: usize = 256;

/// What a request asks the answer to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputForm {
    /// Text, or any calls that the model chooses.
    Text,
    Json,
    /// A call, which the request forces.
    Call,
    /// Something that another model could only write from its start.
    Other,
}

/// The part of an answer that the client already has.
#[derive(Clone)]
pub struct Sent {
    form: OutputForm,
    text: String,
    /// They come after the text, and only the last may be cut short.
    calls: Vec<SentCall>,
    /// The model went on to a call, of which the client has nothing.
    has_held_call: bool,
    bytes: usize,
    /// Reasoning included.
    tokens: u64,
}

#[derive(Clone)]
pub(crate) struct SentCall {
    pub name: String,
    pub arguments: String,
}

impl Sent {
    pub(crate) fn new(form: OutputForm) -> Self {
        Self { form, text: String::new(), calls: Vec::new(), has_held_call: false, bytes: 0, tokens: 0 }
    }

    pub(crate) fn form(&self) -> OutputForm {
        self.form
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Providers refuse a blank assistant turn, and white space leaves nothing to continue.
    pub(crate) fn has_text(&self) -> bool {
        !self.text.trim().is_empty()
    }

    pub(crate) fn calls(&self) -> &[SentCall] {
        &self.calls
    }

    /// Whether the text is complete, and a call is what the answer lacks.
    pub(crate) fn awaits_call(&self) -> bool {
        self.has_held_call && !self.is_json()
    }

    /// Whether the text is JSON that has to be finished. A model that went on to a call may have written prose instead.
    pub(crate) fn is_json(&self) -> bool {
        self.form == OutputForm::Json && (!self.has_held_call || Brackets::of(&self.text).is_half())
    }

    pub(crate) fn note_held_call(&mut self) {
        self.has_held_call = true;
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.bytes
    }

    /// What a continuation need not write again. One for JSON or for a call may have to write all of it.
    pub(crate) fn tokens(&self) -> u64 {
        if self.form == OutputForm::Json || !self.calls.is_empty() { 0 } else { self.tokens }
    }

    /// What it adds to a continuation's prompt, which has the arguments twice.
    pub(crate) fn input_tokens(&self) -> u64 {
        tokens_in((2 * self.bytes - self.text.len()) as u64)
    }

    /// Like the next two, false if no other target could go on from there.
    pub(crate) fn add_text(&mut self, text: &str, tokens_so_far: u64) -> bool {
        if !self.calls.is_empty() {
            return text.trim().is_empty();
        }
        self.text.push_str(text);
        self.tokens = tokens_so_far;
        self.has_held_call &= text.trim().is_empty();
        self.grow(text.len())
    }

    pub(crate) fn add_call(&mut self, name: &str) -> bool {
        self.calls.push(SentCall { name: name.to_owned(), arguments: String::new() });
        self.calls.len() <= MOST_RESUMED_CALLS && self.grow(name.len())
    }

    pub(crate) fn add_arguments(&mut self, piece: &str) -> bool {
        self.calls.last_mut().map(|call| call.arguments.push_str(piece)).is_some() && self.grow(piece.len())
    }

    fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.bytes <= MAX_RESUMED_TEXT_BYTES && (self.form != OutputForm::Other || self.bytes == 0)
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
