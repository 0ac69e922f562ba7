//! A rewritten body that refers to its files and to the long runs of its source, so that they need not be copied.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::json::span_in;

/// A shorter run is cheaper to copy than to send by itself.
const SHORTEST_GAP: usize = 16 << 10;

#[derive(Clone, Default)]
pub(crate) struct Draft {
    written: Vec<u8>,
    /// Each position in `written` at which something else belongs.
    gaps: Vec<(usize, Gap)>,
}

#[derive(Clone)]
enum Gap {
    Source(Range<usize>),
    Shared(Bytes),
}

impl Gap {
    fn size(&self) -> usize {
        match self {
            Self::Source(range) => range.len(),
            Self::Shared(bytes) => bytes.len(),
        }
    }

    fn bytes<'a>(&'a self, source: &'a str) -> &'a [u8] {
        match self {
            Self::Source(range) => source.as_bytes().get(range.clone()).unwrap_or_default(),
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Draft {
    /// `write` gives the body's pieces in order, and is called twice.
    pub(crate) fn new(source: &str, write: impl Fn(&mut dyn FnMut(&str))) -> Self {
        let gap = |piece: &str| (piece.len() >= SHORTEST_GAP).then(|| span_in(piece, source)).flatten();
        let mut size = 0;
        write(&mut |piece| size += gap(piece).map_or(piece.len(), |_| 0));
        let mut draft = Self::from(Vec::with_capacity(size));
        write(&mut |piece| match gap(piece) {
            Some(range) => draft.gaps.push((draft.written.len(), Gap::Source(range))),
            None => draft.push(piece.as_bytes()),
        });
        draft
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.written.extend_from_slice(bytes);
    }

    pub(crate) fn push_shared(&mut self, bytes: Bytes) {
        self.gaps.push((self.written.len(), Gap::Shared(bytes)));
    }

    pub(crate) fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Of the whole body.
    pub(crate) fn size(&self) -> usize {
        self.written.len() + self.gaps.iter().map(|(_, gap)| gap.size()).sum::<usize>()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.written.len()
    }

    /// Visits the whole body, in order.
    pub(crate) fn each_piece(&self, source: &str, mut visit: impl FnMut(&[u8])) {
        let mut done = 0;
        for (at, gap) in &self.gaps {
            visit(self.written.get(done..*at).unwrap_or_default());
            visit(gap.bytes(source));
            done = *at;
        }
        visit(self.written.get(done..).unwrap_or_default());
    }

    pub(crate) fn into_bytes(self, source: &str) -> Vec<u8> {
        if !self.has_gaps() {
            return self.written;
        }
        let mut bytes = Vec::with_capacity(self.size());
        self.each_piece(source, |piece| bytes.extend_from_slice(piece));
        bytes
    }
}

impl From<Vec<u8>> for Draft {
    fn from(written: Vec<u8>) -> Self {
        Self { written, gaps: Vec::new() }
    }
}

/// Shows no text, so that a prompt cannot end up in a log.
impl fmt::Debug for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Draft({} bytes)", self.size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::body::JsonBody;

    #[test]
    fn a_draft_is_the_finished_text_and_holds_only_what_is_short_or_new() {
        let long = "é".repeat(SHORTEST_GAP);
        let text = format!(r#"{{"system":"{long}", "model":"a", "messages":["{long}","x","{long}"],"n":1}}"#);
        let body = JsonBody::index(text).unwrap();
        let mut fields = body.fields();
        let at = fields.get("messages").raw().find("\"x\"").unwrap();
        fields.patch("messages", vec![(at..at + 3, "\"patched\"".into())]);
        fields.set("model", "\"b\"");
        fields.set("added", format!("\"{long}\""));

        let draft = fields.draft(body.text());
        assert_eq!((draft.gaps.len(), draft.size()), (3, fields.finish().len()));
        assert!(draft.held_bytes() < long.len() + 100);
        assert_eq!(draft.into_bytes(body.text()), fields.finish().into_bytes());
    }
}
