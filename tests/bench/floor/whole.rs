//! The client's listener, and a whole reply's way.

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;

use crate::{TO_PROVIDER, pause_if, stream};

pub struct Edge {
    pub id: u32,
    pub is_stream: bool,
}

impl Context for Edge {}

impl HttpContext for Edge {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        Action::Pause
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        if end {
            let headers = self.get_http_request_headers();
            let body = self.get_http_request_body(0, size).unwrap_or_default();
            self.is_stream = borrowed(&headers).any(|header| header == ("accept", "text/event-stream"));
            if self.is_stream {
                stream::open_pipe(self, body);
            } else {
                self.set_http_request_headers(borrowed(&headers).chain([TO_PROVIDER]).collect());
                self.set_http_request_body(0, size, &body);
            }
        }
        pause_if(!end)
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        pause_if(!end && !self.is_stream)
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        if end && !self.is_stream {
            self.set_http_response_headers(borrowed(&self.get_http_response_headers()).collect());
            std::hint::black_box(self.get_http_response_body(0, size));
        }
        pause_if(!end && !self.is_stream)
    }
}

pub struct Hold;

impl Context for Hold {}

impl HttpContext for Hold {
    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        pause_if(!end)
    }

    fn on_http_response_body(&mut self, _: usize, end: bool) -> Action {
        pause_if(!end)
    }
}

fn borrowed(headers: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}
