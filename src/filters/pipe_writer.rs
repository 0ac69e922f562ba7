//! Writes one exchange's response to the pipe as HTTP/1.1, and keeps count of what the client has yet to take.

use std::io::Write;

use http::{HeaderName, HeaderValue};

use super::callback::Callback;
use super::host::Host;
use crate::syntax::http::Headers;
use crate::syntax::message::Reply;

/// The pipe's own buffers hold this much for any client, so a backlog counts only beyond it.
const FREE_BACKLOG: u64 = 64 << 10;
/// These describe the connection, which is the writer's business.
const FRAMING_HEADERS: [&str; 6] =
    ["connection", "content-length", "keep-alive", "trailer", "transfer-encoding", "upgrade"];

#[derive(Default)]
pub(crate) struct PipeWriter {
    /// `None` before the pipe opens, and once the response is complete, when the connection may serve another.
    connection: Option<u32>,
    has_head: bool,
    /// What the current event has written. It goes to Envoy in one call.
    unflushed: Vec<u8>,
    is_complete: bool,
    /// Bytes of the body that were written, and that the edge has seen go by.
    written: u64,
    delivered: u64,
}

impl PipeWriter {
    pub(crate) fn open(&mut self, connection: u32) {
        self.connection = Some(connection);
    }

    pub(crate) fn forget_connection(&mut self, connection: u32) {
        self.connection.take_if(|own| *own == connection);
    }

    pub(crate) fn has_head(&self) -> bool {
        self.has_head
    }

    pub(crate) fn write_reply(&mut self, reply: &Reply) {
        self.write_head(reply.status, &reply.headers, Some(reply.body.len()));
        self.unflushed.extend_from_slice(&reply.body);
        self.written = reply.body.len() as u64;
        self.is_complete = true;
    }

    /// Without a length, the body follows in chunks.
    pub(crate) fn write_head(&mut self, status: u16, headers: &Headers, length: Option<usize>) {
        self.has_head = true;
        write_head(&mut self.unflushed, status, headers, length);
    }

    pub(crate) fn write_chunk(&mut self, bytes: &[u8], end: bool) {
        // An empty chunk would end the body.
        if !bytes.is_empty() {
            self.written += bytes.len() as u64;
            self.unflushed.reserve(bytes.len() + 24);
            _ = write!(self.unflushed, "{:x}\r\n", bytes.len());
            self.unflushed.extend_from_slice(bytes);
            self.unflushed.extend_from_slice(b"\r\n");
        }
        if end {
            self.unflushed.extend_from_slice(b"0\r\n\r\n");
            self.is_complete = true;
        }
    }

    pub(crate) fn flush(&mut self, host: &dyn Host, callback: &mut Callback) {
        let bytes = std::mem::take(&mut self.unflushed);
        if !bytes.is_empty() && self.connection.is_some_and(|connection| callback.enter(host, connection)) {
            host.write_downstream(&bytes);
        }
        self.connection.take_if(|_| self.is_complete);
    }

    pub(crate) fn note_delivered(&mut self, bytes: usize) {
        self.delivered += bytes as u64;
    }

    /// The pipe has no back-pressure, so what a slow client has not read waits in Envoy.
    pub(crate) fn backlog(&self) -> u64 {
        self.written.saturating_sub(self.delivered).saturating_sub(FREE_BACKLOG)
    }
}

/// The response to a request that names no exchange of this VM.
pub(crate) fn refusal() -> Vec<u8> {
    let mut bytes = Vec::new();
    write_head(&mut bytes, 500, &Headers::new(), Some(1));
    bytes.push(b'\n');
    bytes
}

/// A header that is not valid is left out, so that a provider's text can never end a line or the head.
fn write_head(bytes: &mut Vec<u8>, status: u16, headers: &Headers, length: Option<usize>) {
    _ = match length {
        Some(length) => write!(bytes, "HTTP/1.1 {status} \r\ncontent-length: {length}\r\n"),
        None => write!(bytes, "HTTP/1.1 {status} \r\ntransfer-encoding: chunked\r\n"),
    };
    for (name, value) in headers {
        let is_passed = |name: HeaderName| !FRAMING_HEADERS.contains(&name.as_str());
        if HeaderName::from_bytes(name.as_bytes()).is_ok_and(is_passed) && HeaderValue::from_bytes(value).is_ok() {
            [name.as_bytes(), b": ", value, b"\r\n"].into_iter().for_each(|part| bytes.extend_from_slice(part));
        }
    }
    bytes.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::message::pair;

    #[test]
    fn no_header_can_end_a_line_or_change_the_framing() {
        let headers = vec![
            pair(":status", "200"),
            pair("x-a", "1\r\nset-cookie: 2"),
            pair("x-b\r\nx-c", "3"),
            pair("x-d", "4\n\n"),
            pair("Content-Length", "5"),
            pair("transfer-encoding", "gzip"),
            pair("x-e", "kept"),
        ];
        let mut bytes = Vec::new();
        write_head(&mut bytes, 200, &headers, None);
        assert_eq!(bytes, b"HTTP/1.1 200 \r\ntransfer-encoding: chunked\r\nx-e: kept\r\n\r\n");
    }
}
