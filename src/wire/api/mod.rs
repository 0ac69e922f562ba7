//! What a reply or an event says, in terms that are the same for every API.

pub mod chat;
mod messages;
mod responses;

use super::json::Json;
use super::sse::Event;
use super::usage::Meter;
use crate::config::Api;

#[derive(Default)]
pub struct Reading<'a> {
    /// The error alone, without any output beside it.
    pub error: Option<Json<'a>>,
    /// Text, a tool call, reasoning or a refusal.
    pub has_output: bool,
    pub output_bytes: usize,
    /// One bit for each choice that is mentioned, and for each that ends here.
    pub choices: u128,
    pub finished: u128,
    /// A finish that is an error unless there was output before it.
    pub error_if_empty: Option<Json<'a>>,
    /// The stream's last event.
    pub terminal: bool,
    /// Usage where the API puts it, and where only some provider does.
    pub usage: Json<'a>,
    pub other_usage: Json<'a>,
    pub chat: chat::Parts<'a>,
}

impl<'a> Reading<'a> {
    fn failed(error: Json<'a>) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Whether the provider has begun to answer. A finish with no text is an answer too.
    pub fn is_output(&self) -> bool {
        self.has_output || self.finished != 0
    }

    pub fn measure(&self, meter: &mut Meter) {
        meter.saw_output(self.output_bytes);
        meter.report(self.other_usage);
        meter.report(self.usage);
    }

    fn add_text(&mut self, text: Json) {
        self.has_output |= text.string_len() > 0;
        self.output_bytes += text.string_len();
    }
}

/// `None` for a body that is not a JSON object.
pub fn read_reply(api: Api, reply: Json) -> Option<Reading> {
    if let Some(error) = error_in_array(reply) {
        return Some(Reading::failed(error));
    }
    match api {
        Api::Chat | Api::Completions => chat::read(reply),
        Api::Embeddings => read_embeddings(reply),
        Api::Responses => responses::read_reply(reply),
        Api::Messages => messages::read_reply(reply),
    }
}

fn read_embeddings(reply: Json) -> Option<Reading> {
    let [error, data, usage] = reply.try_pick(["error", "data", "usage"])?;
    let error = error.is_set().then_some(error);
    Some(Reading { error, has_output: data.is_array() && data.is_set(), usage, ..Reading::default() })
}

/// Gemini wraps its errors in an array.
fn error_in_array(body: Json) -> Option<Json> {
    Some(body.first().get("error")).filter(|error| error.is_set())
}

#[allow(clippy::large_enum_variant, reason = "one lives on the stack for each event; a box would allocate")]
pub enum Meaning<'a> {
    Comment,
    /// Not an event of this API, and harmful to an SDK.
    Noise,
    Corrupt,
    /// `[DONE]`
    Done,
    Failed {
        error: &'a [u8],
        data: &'a [u8],
    },
    Data(Json<'a>, Reading<'a>),
}

pub fn read_event<'a>(api: Api, event: &'a Event, frame: &'a [u8]) -> Meaning<'a> {
    let data = match &event.data {
        Some(data) => &**data,
        None if event.name == b"error" => b"",
        None if event.has_other_lines => return read_bare(frame),
        None if str::from_utf8(frame).is_err() => return Meaning::Noise,
        None => return Meaning::Comment,
    };
    if event.name == b"error" {
        return Meaning::Failed { error: data, data };
    }
    if data.trim_ascii() == b"[DONE]" {
        return Meaning::Done;
    }
    if !data.trim_ascii_start().starts_with(b"{") {
        return read_bare(data);
    }
    let Some(json) = Json::from_bytes(data) else { return Meaning::Corrupt };
    let reading = match api {
        Api::Chat | Api::Completions | Api::Embeddings => chat::read(json),
        Api::Responses => responses::read_event(json),
        Api::Messages => messages::read_event(json),
    };
    match reading {
        None => Meaning::Corrupt,
        Some(Reading { error: Some(error), .. }) => Meaning::Failed { error: error.raw().as_bytes(), data },
        Some(reading) if reading.chat.is_keep_alive => Meaning::Noise,
        Some(reading) => Meaning::Data(json, reading),
    }
}

/// A server that fails in mid-stream may write its ordinary error body, with no framing.
fn read_bare(data: &[u8]) -> Meaning<'_> {
    let json = Json::from_bytes(data).unwrap_or_default();
    match error_in_array(json).or(Some(json.get("error"))).filter(|error| error.is_set()) {
        Some(error) => Meaning::Failed { error: error.raw().as_bytes(), data: json.raw().as_bytes() },
        None => Meaning::Noise,
    }
}

/// The event that ends a stream, for APIs where it carries nothing.
pub fn terminal_event(api: Api) -> &'static [u8] {
    match api {
        Api::Chat | Api::Completions => b"data: [DONE]\n\n",
        Api::Messages => b"event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
        Api::Responses | Api::Embeddings => b"",
    }
}
