//! The HTTP messages that the core reads and writes.

use super::http::{Headers, header};
use crate::config::Millis;

/// A client's request line and headers.
pub(crate) struct RequestHead<'h> {
    pub method: &'h str,
    /// Without the mount's prefix and the query.
    pub path: &'h str,
    pub query: Option<&'h str>,
    /// The model, where the path names it as Azure's do.
    pub deployment: Option<&'h str>,
    pub headers: &'h Headers,
}

/// A request that the gateway sends.
#[derive(Debug)]
pub struct Outbound {
    /// With the pseudo-headers.
    pub headers: Headers,
    pub body: Vec<u8>,
}

/// A request that goes straight to a cluster, outside any client's stream.
#[derive(Debug)]
pub struct Callout {
    pub cluster: String,
    pub request: Outbound,
    pub timeout: Millis,
}

/// A complete response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(status: u16, body: Vec<u8>) -> Self {
        Self { status, headers: vec![pair("content-type", "application/json")], body }
    }
}

pub fn pair(name: &str, value: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (name.to_owned(), value.into())
}

/// `None` also where the value is not UTF-8.
pub(crate) fn header_text<'h>(headers: &'h Headers, name: &str) -> Option<&'h str> {
    str::from_utf8(header(headers, name)?).ok()
}

pub(crate) const REQUEST_ID: &str = "x-request-id";

/// The client's or Envoy's, or else a new one.
pub(crate) fn request_id(headers: &Headers, rng: &mut fastrand::Rng) -> String {
    let given = header_text(headers, REQUEST_ID).filter(|id| !id.is_empty());
    given.map_or_else(|| format!("{:032x}", rng.u128(..)), excerpt)
}

pub(crate) fn status_of(headers: &Headers) -> u16 {
    header_text(headers, ":status").and_then(|status| status.parse().ok()).unwrap_or(502)
}

/// Adds `new`, in place of any header that has one of its names.
pub(crate) fn replace_headers(headers: &mut Headers, new: Headers) {
    headers.retain(|(name, _)| new.iter().all(|(replaced, _)| replaced != name));
    headers.extend(new);
}

/// A client's text, cut short enough to repeat in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const MOST_LETTERS: usize = 300;
    if text.len() <= MOST_LETTERS { text.to_owned() } else { text.chars().take(MOST_LETTERS).collect() }
}
