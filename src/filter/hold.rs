//! The hold role, an upstream filter: keeps a whole reply back until it is complete.
//!
//! Once response headers have reached the edge, Envoy answers a reset without asking any filter. Held here, a reset in
//! mid-body reaches the edge as an ordinary 503.

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::host;
use crate::exchange::Reply;
use crate::wire;

#[derive(Default)]
pub struct Hold {
    holding: bool,
}

impl Context for Hold {}

impl HttpContext for Hold {
    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        if end {
            // The edge can put another target's answer only in place of a response that has a body.
            let mut headers = host::headers(MapType::HttpResponseHeaders);
            let status = host::status(&headers);
            headers.retain(|(name, _)| !name.starts_with(':') && !name.starts_with("content-"));
            host::send_reply(&Reply { status, headers, body: b"\n".to_vec() });
            return Action::Pause;
        }
        self.holding = !wire::is_event_stream(&host::headers(MapType::HttpResponseHeaders));
        if self.holding { Action::Pause } else { Action::Continue }
    }

    fn on_http_response_body(&mut self, _: usize, end: bool) -> Action {
        if self.holding && !end { Action::Pause } else { Action::Continue }
    }
}
