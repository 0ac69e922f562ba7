//! Reads a list of HTTP headers.

/// Names are in lower case, and may include pseudo headers.
pub type Headers = Vec<(String, Vec<u8>)>;

pub fn header<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_slice())
}

/// Without its parameters. Empty where there is no `content-type`.
fn media_type(headers: &Headers) -> &[u8] {
    let value = header(headers, "content-type").unwrap_or_default();
    value.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii()
}

pub(crate) fn has_media_type(headers: &Headers, wanted: &str) -> bool {
    media_type(headers).eq_ignore_ascii_case(wanted.as_bytes())
}

pub fn is_event_stream(headers: &Headers) -> bool {
    has_media_type(headers, "text/event-stream")
}

/// Whether the body is said to be text of any kind, JSON included.
pub(crate) fn is_textual(headers: &Headers) -> bool {
    let media_type = media_type(headers).to_ascii_lowercase();
    media_type.starts_with(b"text/") || media_type.ends_with(b"json") || media_type.ends_with(b"xml")
}

pub fn is_compressed(headers: &Headers) -> bool {
    content_codings(headers).next().is_some()
}

/// Without `identity`.
pub(crate) fn content_codings(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    let values = headers.iter().filter(|(name, _)| name == "content-encoding");
    let codings = values.flat_map(|(_, value)| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    codings.filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
}
