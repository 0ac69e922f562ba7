//! Collects the events that a whole answer is cut into.

use crate::syntax::fields::object;
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse::write_event;

/// Each part of an answer becomes several events, so a reply made of countless tiny parts would grow without bound.
pub const MOST_EVENTS: usize = 10_000;

#[derive(Default)]
pub struct EventList {
    bytes: Vec<u8>,
    count: usize,
}

impl EventList {
    pub fn push(&mut self, name: &str, data: &str) {
        self.count += 1;
        if self.count <= MOST_EVENTS {
            // Valid JSON has line breaks only between tokens.
            write_event(&mut self.bytes, name.as_bytes(), &data.replace(['\n', '\r'], ""));
        }
    }

    /// An event that has its name as its `type` too.
    pub fn typed(&mut self, kind: &str, members: &[(&str, &str)]) {
        self.push(kind, &object(&[&[("type", quoted(kind).as_str())], members].concat()));
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// `None` if there were too many events.
    pub fn finish(mut self, terminal_event: &[u8]) -> Option<Vec<u8>> {
        self.bytes.extend_from_slice(terminal_event);
        (self.count <= MOST_EVENTS).then_some(self.bytes)
    }
}

pub fn each_numbered<'a>(array: Json<'a>, mut visit: impl FnMut(&str, Json<'a>)) {
    let mut position = 0usize;
    array.each(|item| {
        visit(&position.to_string(), item);
        position += 1;
    });
}
