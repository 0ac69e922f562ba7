//! What a demo provider can be told to do. docs/operations.md is the reference.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

/// How to answer one call. Of `steps`, `body`, an error `status` and a generated answer, the first given is used.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    pub status: Option<u16>,
    pub headers: BTreeMap<String, String>,
    pub steps: Option<Vec<ReplyStep>>,
    pub body: Option<Payload>,
    pub text: Option<String>,
    pub tool_call: Option<ScriptedToolCall>,
    pub usage: Option<ScriptedUsage>,
    pub omit_usage: bool,
    pub continuation: ContinuationStyle,
    /// Before the headers.
    pub delay_ms: u64,
    pub event_delay_ms: u64,
    pub fault: Option<ScriptedFault>,
    pub gzip: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedToolCall {
    pub name: String,
    pub arguments: serde_json::Value,
}

/// The counts do not overlap, whichever way an API reports them.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptedUsage {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// What to send when a request already holds the start of the answer.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContinuationStyle {
    /// Goes on after a prefill, or begins with the last words where it is asked to.
    #[default]
    Continue,
    /// Goes on without those words.
    Ignore,
    Restart,
    /// Repeats this many characters first.
    Overlap(usize),
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyStep {
    Send(Payload),
    WaitMs(u64),
    /// Until the gate of this name is released.
    WaitFor(String),
    Hang,
    Reset,
    End,
    Trailers(BTreeMap<String, String>),
    /// Counts the tokens that the next `Send` reports.
    #[serde(skip)]
    Report(ScriptedUsage),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedFault {
    pub kind: FaultKind,
    pub at: Point,
    /// For `after_text` and `mid_event`: whole text events sent first.
    #[serde(default = "one")]
    pub after: usize,
    /// The fault waits until the gate of this name is released.
    pub gate: Option<String>,
}

fn one() -> usize {
    1
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Reset,
    /// A well-formed end of the HTTP body; before the headers, a close of the connection.
    End,
    /// An error event or an error body in a 200; before the headers, a 500.
    Error,
    Stall,
    /// Bytes that are not JSON, and then the rest.
    Corrupt,
    /// Nothing but the wait for the gate.
    Pause,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    BeforeHeaders,
    AfterHeaders,
    AfterOpener,
    AfterText,
    MidEvent,
    InToolCall,
    AfterFinish,
    MidBody,
}

/// Written as a string, or as `{"base64": "..."}` for any bytes.
#[derive(Clone)]
pub struct Payload(pub Bytes);

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a string, or an object with the key base64")]
        enum Written {
            Text(String),
            Binary { base64: String },
        }
        Ok(Self(match Written::deserialize(reader)? {
            Written::Text(text) => text.into(),
            Written::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(serde::de::Error::custom)?.into(),
        }))
    }
}
