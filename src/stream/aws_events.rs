//! Bedrock's stream of Claude's events, turned from AWS's binary framing into the SSE that Anthropic would send.

use aws_smithy_eventstream::frame::read_message_from;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::api::bodies::error_body;
use crate::config::Api;
use crate::syntax::http::{Headers, header};
use crate::syntax::json::Json;
use crate::syntax::sse::MAX_EVENT_BYTES;

/// The status that each exception has when it comes before the stream. Any other is the provider's fault.
const STATUSES: [(&str, u16); 4] = [
    ("validationException", 400),
    ("accessDeniedException", 403),
    ("throttlingException", 429),
    ("serviceUnavailableException", 529),
];

#[derive(Default)]
pub struct AwsEvents {
    /// The start of a frame.
    held: Vec<u8>,
    /// After a corrupt frame there is no telling where the next one starts.
    is_lost: bool,
}

impl AwsEvents {
    /// `None` for a response in any other form.
    pub fn of(headers: &Headers) -> Option<Self> {
        header(headers, "content-type")?.starts_with(b"application/vnd.amazon.eventstream").then(Self::default)
    }

    /// The SSE for the frames that this piece completes.
    pub fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let (mut events, mut read) = (Vec::new(), 0);
        self.held.extend_from_slice(piece);
        while let Some(rest) = self.held.get(read..).filter(|_| !self.is_lost) {
            let Some(length) = rest.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { break };
            if (rest.len() + 1..=MAX_EVENT_BYTES).contains(&length) {
                break;
            }
            let event = rest.get(..length).and_then(event_in);
            self.is_lost = event.is_none();
            events.extend(event.unwrap_or_else(|| error_event(500, "The provider's stream is corrupt.")));
            read += if self.is_lost { 0 } else { length };
        }
        self.held.drain(..if self.is_lost { self.held.len() } else { read });
        events
    }
}

/// `None` for a corrupt frame, and empty for an event that is not Claude's.
fn event_in(frame: &[u8]) -> Option<Vec<u8>> {
    let message = read_message_from(frame).ok()?;
    let text = |name: &str| {
        let found = message.headers().iter().find(|header| header.name().as_str() == name)?;
        found.value().as_string().ok().map(|value| value.as_str())
    };
    let payload = Json::from_bytes(message.payload()).unwrap_or_default();
    if text(":message-type") != Some("event") {
        let name = text(":exception-type").or(text(":error-code")).unwrap_or_default();
        let status = STATUSES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map_or(500, |(_, it)| *it);
        let words = payload.get("message").or(payload.get("Message")).string();
        return Some(error_event(status, words.as_deref().or(text(":error-message")).unwrap_or(name)));
    }
    if text(":event-type") != Some("chunk") {
        return Some(Vec::new());
    }
    let data = STANDARD.decode(payload.get("bytes").string()?.as_bytes()).ok()?;
    let name = Json::from_bytes(&data)?.get("type").escaped();
    Some(event(name, &data))
}

fn error_event(status: u16, message: &str) -> Vec<u8> {
    event("error", &error_body(Api::Messages, status, "provider_error", message))
}

/// In JSON a line break can only be spacing, so leaving it out keeps the data on one line.
fn event(name: &str, json: &[u8]) -> Vec<u8> {
    let is_on_line = |byte: &u8| !matches!(byte, b'\r' | b'\n');
    let mut event = b"event: ".to_vec();
    event.extend(name.bytes().filter(is_on_line));
    event.extend(b"\ndata: ");
    event.extend(json.iter().copied().filter(is_on_line));
    event.extend(b"\n\n");
    event
}
