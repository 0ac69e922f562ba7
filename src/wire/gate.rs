//! A stream before its first real output, while it can still fail over unseen.

use std::ops::ControlFlow::{Break, Continue};

use super::Failure;
use super::api::{self, Meaning, Reading};
use super::json::{Json, quoted};
use super::sse::{Event, Frame, Framer};
use crate::config::{Api, Provider};

/// The most that a stream may send before its first output. Each Responses opener repeats the instructions and tools.
pub const MAX_OPENING_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Waiting,
    Output,
    Failed(Failure),
}

pub struct Gate {
    api: Api,
    framer: Framer,
    seen_bytes: usize,
    state: Opening,
    error_body: Vec<u8>,
}

impl Gate {
    pub fn new(api: Api) -> Self {
        Self { api, framer: Framer::default(), seen_bytes: 0, state: Opening::Waiting, error_body: Vec::new() }
    }

    /// `chunk` holds only new bytes. The first answer other than `Waiting` is final, and `end` forces one.
    pub fn feed(&mut self, provider: &Provider, chunk: &[u8], end: bool) -> Opening {
        if self.state != Opening::Waiting {
            return self.state;
        }
        let broken = Opening::Failed(Failure::BROKEN);
        self.seen_bytes = self.seen_bytes.saturating_add(chunk.len());
        let decision = self.framer.feed(chunk, end, |frame| {
            let (Frame::Whole(frame) | Frame::Last(frame)) = frame else { return Break(broken) };
            let mut fail = |error: &[u8], data: &[u8]| {
                self.error_body = as_error_body(error, data);
                Break(Opening::Failed(Failure::in_stream(provider, error)))
            };
            match api::read_event(self.api, &Event::read(frame), frame) {
                Meaning::Failed { error, data } => fail(error, data),
                Meaning::Data(data, Reading { error_if_empty: Some(error), .. }) => {
                    fail(error.raw().as_bytes(), data.raw().as_bytes())
                }
                Meaning::Data(_, reading) if reading.is_output() => Break(Opening::Output),
                Meaning::Data(_, reading) if reading.terminal => Break(broken),
                Meaning::Corrupt | Meaning::Done => Break(broken),
                Meaning::Data(..) | Meaning::Comment | Meaning::Noise => Continue(()),
            }
        });
        self.state = match decision {
            Break(opening) => opening,
            Continue(()) if end || self.seen_bytes > MAX_OPENING_BYTES => broken,
            Continue(()) => Opening::Waiting,
        };
        self.state
    }

    pub fn held_bytes(&self) -> usize {
        self.framer.held_bytes()
    }

    /// The error event as a JSON body; empty if the stream failed without one.
    pub fn error_body(&self) -> &[u8] {
        &self.error_body
    }
}

/// An error that lay deeper in its event is brought to the top, where SDKs look for it.
fn as_error_body(error: &[u8], data: &[u8]) -> Vec<u8> {
    let [error_json, data_json] = [error, data].map(|bytes| Json::from_bytes(bytes).unwrap_or_default());
    match data_json.try_pick(["error"]) {
        Some([top]) if top.is_set() || error == data => data.to_vec(),
        _ if error_json.try_pick([]).is_some() => [b"{\"error\":", error, b"}"].concat(),
        _ => {
            let message = error_json.string().unwrap_or_else(|| String::from_utf8_lossy(error));
            format!(r#"{{"error":{{"message":{}}}}}"#, quoted(&message)).into_bytes()
        }
    }
}
