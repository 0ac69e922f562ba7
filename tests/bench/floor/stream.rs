//! A stream's way: from a lane to the pipe, each piece as it comes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, StreamContext};
use proxy_wasm::types::{Action, BufferType};

use crate::whole::Edge;
use crate::{TO_PROVIDER, pause_if};

thread_local! {
    /// Each request's body, under the id of the context that has it for now.
    static BODIES: RefCell<BTreeMap<u32, Vec<u8>>> = RefCell::default();
}

fn keep(id: u32, body: Vec<u8>) {
    BODIES.with_borrow_mut(|bodies| bodies.insert(id, body));
}

fn take(id: u32) -> Vec<u8> {
    BODIES.with_borrow_mut(|bodies| bodies.remove(&id)).unwrap_or_default()
}

fn head<'a>(path: &'a str, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let line = [(":method", "POST"), (":scheme", "http"), (":authority", "floor"), (":path", path)];
    [&line[..], &[("x-forwarded-proto", "http")], more].concat()
}

pub fn open_pipe(edge: &Edge, body: Vec<u8>) {
    let path = format!("/{}", edge.id);
    edge.set_http_request_headers(head(&path, &[("x-fusebox-cluster", "fusebox_pipe"), ("content-length", "1")]));
    edge.set_http_request_body(0, body.len(), b"-");
    keep(edge.id, body);
}

pub struct Pipe {
    pub id: u32,
}

impl Context for Pipe {}

impl StreamContext for Pipe {
    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        let request = String::from_utf8(self.get_downstream_data(0, size).unwrap_or_default()).unwrap_or_default();
        if request.ends_with("\r\n\r\n-") {
            let edge = request.split([' ', '/']).find_map(|word| word.parse().ok()).unwrap_or(0);
            keep(self.id, take(edge));
            self.set_downstream_data(0, size, &[]);
            let path = format!("/{}", self.id);
            _ = self.dispatch_http_call("fusebox_lanes", head(&path, &[]), Some(b"-"), Vec::new(), Duration::ZERO);
        }
        Action::Pause
    }
}

pub struct Lane {
    pub id: u32,
    pub pipe: u32,
}

impl Lane {
    fn write(&self, bytes: &[u8]) {
        if hostcalls::set_effective_context(self.pipe).is_ok() {
            _ = hostcalls::set_buffer(BufferType::DownstreamData, usize::MAX, 0, bytes);
            _ = hostcalls::resume_downstream();
            _ = hostcalls::set_effective_context(self.id);
        }
    }
}

impl Context for Lane {}

impl HttpContext for Lane {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        self.pipe = self.get_http_request_header(":path").and_then(|path| path[1..].parse().ok()).unwrap_or(0);
        Action::Pause
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        if end {
            let body = take(self.pipe);
            let length = body.len().to_string();
            self.set_http_request_headers(head("/v1/chat/completions", &[TO_PROVIDER, ("content-length", &length)]));
            self.set_http_request_body(0, size, &body);
        }
        pause_if(!end)
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.write(b"HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
        Action::Pause
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        let mut chunks = Vec::new();
        if size > 0 {
            let piece = self.get_http_response_body(0, size).unwrap_or_default();
            self.set_http_response_body(0, size, &[]);
            chunks = [format!("{size:x}\r\n").as_bytes(), &piece, b"\r\n"].concat();
        }
        if end {
            chunks.extend_from_slice(b"0\r\n\r\n");
        }
        self.write(&chunks);
        pause_if(!end)
    }
}
