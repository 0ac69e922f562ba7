//! Reads a list of HTTP headers.

/// Names are in lower case, and may include pseudo headers.
pub type Headers = Vec<(String, Vec<u8>)>;

pub fn header<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_slice())
}

pub fn is_event_stream(headers: &Headers) -> bool {
    let media_type = header(headers, "content-type").and_then(|value| value.split(|byte| *byte == b';').next());
    media_type.is_some_and(|media_type| media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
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
