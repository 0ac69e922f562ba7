//! Server-sent events: cutting a byte stream into whole events, and reading one.

use std::borrow::Cow;
use std::ops::ControlFlow;

use memchr::{memchr2, memchr2_iter};
use strip_bom::StripBom;

/// A stream with a larger event is broken.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

pub(crate) enum SseFrame<'a> {
    /// With its blank line.
    Whole(&'a [u8]),
    /// What was left at the end of the stream, given a blank line. It may be cut short.
    Last(&'a [u8]),
    TooLarge,
}

/// Holds only an incomplete event, and looks at each byte once.
#[derive(Default)]
pub(crate) struct Framer {
    held: Vec<u8>,
}

impl Framer {
    pub(crate) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Once `visit` breaks, the rest is discarded.
    pub(crate) fn feed<B>(
        &mut self,
        chunk: &[u8],
        end: bool,
        mut visit: impl FnMut(SseFrame) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut held = std::mem::take(&mut self.held);
        // A blank line may have begun in the last bytes held.
        let mut searched = held.len().saturating_sub(2);
        if !held.is_empty() {
            held.extend_from_slice(chunk);
        }
        let mut rest = if held.is_empty() { chunk } else { &held };
        while let Some((event, after)) = event_end(rest, searched).and_then(|at| rest.split_at_checked(at)) {
            visit(if event.len() > MAX_EVENT_BYTES { SseFrame::TooLarge } else { SseFrame::Whole(event) })?;
            rest = after;
            searched = 0;
        }
        if rest.len() > MAX_EVENT_BYTES {
            return visit(SseFrame::TooLarge);
        }
        if !end {
            self.held = if rest.len() == held.len() { held } else { rest.to_vec() };
        } else if !rest.trim_ascii().is_empty() {
            visit(SseFrame::Last(&[rest.trim_ascii_end(), b"\n\n"].concat()))?;
        }
        ControlFlow::Continue(())
    }
}

/// The position after the first blank line.
fn event_end(bytes: &[u8], from: usize) -> Option<usize> {
    memchr2_iter(b'\n', b'\r', bytes.get(from..)?).map(|at| from + at).find_map(|at| match bytes.get(at..)? {
        [_, b'\r', b'\n', ..] => Some(at + 3),
        // A stream that ends its lines with CRLF still owes the last LF.
        [b'\n', b'\r'] => None,
        [b'\n', b'\n', ..] | [_, b'\r', ..] => Some(at + 2),
        _ => None,
    })
}

#[derive(Default)]
pub(crate) struct SseEvent<'a> {
    /// All its bytes but a byte order mark, which an SDK would take for part of the first field's name.
    pub bytes: &'a [u8],
    pub name: &'a [u8],
    pub data: Option<Cow<'a, [u8]>>,
    /// Has a line that is neither a comment nor data.
    pub has_other_lines: bool,
    /// A line that is not data, and yet ends as JSON does. It may be data that has lost its first bytes.
    pub stray_json: Option<&'a [u8]>,
}

impl<'a> SseEvent<'a> {
    pub(crate) fn read(frame: &'a [u8]) -> Self {
        let mut event = Self { bytes: without_bom(frame), ..Self::default() };
        let mut rest = event.bytes;
        while let Some((line, after)) = memchr2(b'\n', b'\r', rest).and_then(|at| rest.split_at_checked(at)) {
            rest = after.get(1..).unwrap_or_default();
            if let Some(data) = line.strip_prefix(b"data:") {
                event.add_data(data);
                continue;
            }
            if line.trim_ascii_end().ends_with(b"}") && !line.starts_with(b"id:") {
                event.stray_json = Some(line);
            }
            if !matches!(line, [] | [b':', ..]) {
                event.has_other_lines = true;
                if let Some(name) = line.strip_prefix(b"event:") {
                    event.name = name.trim_ascii();
                } else if let Some(error) = line.strip_prefix(b"error:") {
                    // Old builds of llama.cpp.
                    event.name = b"error";
                    event.add_data(error);
                }
            }
        }
        event
    }

    fn add_data(&mut self, line: &'a [u8]) {
        let line = line.strip_prefix(b" ").unwrap_or(line);
        match &mut self.data {
            None => self.data = Some(line.into()),
            Some(data) => {
                data.to_mut().push(b'\n');
                data.to_mut().extend_from_slice(line);
            }
        }
    }
}

/// A frame need not be UTF-8, so only as many bytes as the mark has are read as text.
fn without_bom(frame: &[u8]) -> &[u8] {
    match frame.split_first_chunk::<3>() {
        Some((start, rest)) if str::from_utf8(start).is_ok_and(|start| start.strip_bom().is_empty()) => rest,
        _ => frame,
    }
}
