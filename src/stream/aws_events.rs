//! Bedrock's stream of Claude's events, turned from AWS's binary framing into the SSE that Anthropic would send.

use aws_smithy_eventstream::frame::read_message_from;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::api::errors::ClientError;
use crate::api::messages::Messages;
use crate::api::protocol::Protocol;
use crate::syntax::http::{Headers, header};
use crate::syntax::json::Json;
use crate::syntax::sse::MAX_EVENT_BYTES;
use crate::syntax::sse_writer::SseWriter;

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
    is_corrupt: bool,
}

impl AwsEvents {
    /// `None` for a response in any other form.
    pub fn of(headers: &Headers) -> Option<Self> {
        header(headers, "content-type")?.starts_with(b"application/vnd.amazon.eventstream").then(Self::default)
    }

    /// The SSE for the frames that this piece completes.
    pub fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut events = Vec::new();
        if self.is_corrupt {
            return events;
        }
        self.held.extend_from_slice(piece);
        let mut out = SseWriter::new(&mut events, 0);
        let mut rest = self.held.as_slice();
        while let Some(length) = rest.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            if rest.len() < length && length <= MAX_EVENT_BYTES {
                break;
            }
            match rest.split_at_checked(length) {
                Some((frame, after)) if write_frame(frame, &mut out).is_some() => rest = after,
                _ => {
                    write_error(500, "The provider's stream is corrupt.", &mut out);
                    self.is_corrupt = true;
                    rest = &[];
                }
            }
        }
        let read = self.held.len() - rest.len();
        self.held.drain(..read);
        events
    }
}

/// `None` for a corrupt frame. An event that is not Claude's is left out.
fn write_frame(frame: &[u8], out: &mut SseWriter) -> Option<()> {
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
        write_error(status, words.as_deref().or(text(":error-message")).unwrap_or(name), out);
        return Some(());
    }
    if text(":event-type") != Some("chunk") {
        return Some(());
    }
    let data = STANDARD.decode(payload.get("bytes").string()?.as_bytes()).ok()?;
    let data = str::from_utf8(&data).ok()?;
    out.named(Json::new(data).get("type").escaped(), data);
    Some(())
}

fn write_error(status: u16, message: &str, out: &mut SseWriter) {
    Messages.write_error(&ClientError { status, code: "provider_error", message }, out);
}
