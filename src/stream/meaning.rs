//! What a provider's whole reply or one of its events means, including what no API allows.

use memchr::{memchr, memchr_iter, memmem};

use crate::syntax::json::Json;
use crate::syntax::sse::SseEvent;
use crate::translate::reader::{Detail, ReplyReader, ReplyReading};

/// `None` for a body that is not a JSON object.
pub(crate) fn of_reply<'a>(reader: &mut dyn ReplyReader, detail: Detail, reply: Json<'a>) -> Option<ReplyReading<'a>> {
    error_in_array(reply).map(ReplyReading::failed).or_else(|| reader.read_whole(reply, detail))
}

/// Gemini wraps its errors in an array.
fn error_in_array(body: Json) -> Option<Json> {
    Some(body.first().get("error")).filter(|error| error.is_set())
}

#[allow(clippy::large_enum_variant, reason = "one lives on the stack for each event; a box would allocate")]
pub(crate) enum Meaning<'a> {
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
    Data(Json<'a>, ReplyReading<'a>),
}

pub(crate) fn of_event<'a>(reader: &mut dyn ReplyReader, detail: Detail, event: &'a SseEvent) -> Meaning<'a> {
    let meaning = of_fields(reader, detail, event);
    let lines = match meaning {
        Meaning::Comment | Meaning::Noise => [event.stray_json, event.data.as_deref()],
        Meaning::Data(..) => [event.stray_json, None],
        _ => return meaning,
    };
    let has_lost_data = event.name.ends_with(b"delta") && !matches!(meaning, Meaning::Data(..));
    if has_lost_data || lines.into_iter().flatten().any(|line| is_damaged(reader, line)) {
        Meaning::Corrupt
    } else {
        meaning
    }
}

/// Whether a line that is no event is what is left of one. Some servers put JSON of their own into comments.
fn is_damaged(reader: &mut dyn ReplyReader, line: &[u8]) -> bool {
    if !line.trim_ascii_end().ends_with(b"}") {
        return false;
    }
    let object = memchr(b'{', line).and_then(|start| line.get(start..)).and_then(Json::from_bytes);
    let reading = object.and_then(|object| reader.read_event(object, Detail::Summary));
    let count = |bracket| memchr_iter(bracket, line).count();
    let has_members = !line.starts_with(b":") && memmem::find(line, b"\":").is_some();
    reading.map_or(has_members || count(b'}') > count(b'{'), |reading| reading.is_part_of_answer())
}

fn of_fields<'a>(reader: &mut dyn ReplyReader, detail: Detail, event: &'a SseEvent) -> Meaning<'a> {
    let data = match &event.data {
        Some(data) => &**data,
        None if event.name == b"error" => b"",
        None if event.has_other_lines => return read_bare(event.bytes),
        None if str::from_utf8(event.bytes).is_err() => return Meaning::Noise,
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
    match reader.read_event(json, detail) {
        None => Meaning::Corrupt,
        Some(ReplyReading { error: Some(error), .. }) => Meaning::Failed { error: error.raw().as_bytes(), data },
        Some(reading) if reading.is_noise => Meaning::Noise,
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
