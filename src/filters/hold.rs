//! The hold role, an upstream filter: keeps a whole reply back until it is complete.
//!
//! Once response headers have reached the edge, Envoy answers a reset without asking any filter. Held here, a reset in
//! mid-body reaches the edge as an ordinary 503. Live streams take the lanes, whose route switches this filter off.

use std::rc::Rc;

use super::host::{HeaderMap, Host};
use super::role::{HttpRole, Proceed};
use crate::config::Limits;
use crate::syntax::message::{Reply, status_of};

pub(crate) struct Hold {
    host: Rc<dyn Host>,
    limit: usize,
    holding: bool,
}

impl Hold {
    pub(crate) fn new(host: Rc<dyn Host>, limit: usize) -> Self {
        Self { host, limit, holding: true }
    }

    /// The role's configuration is the size of Envoy's buffer, past which Envoy would answer 500 in the provider's name.
    pub(crate) fn limit_in(configuration: &[u8]) -> usize {
        let buffer = str::from_utf8(configuration).ok().and_then(|text| text.trim().parse::<usize>().ok());
        buffer.map_or(Limits::MAX_REPLY_BYTES, |buffer| buffer.saturating_sub(Limits::BUFFER_MARGIN))
    }
}

impl HttpRole for Hold {
    fn on_response_headers(&mut self, end: bool) -> Proceed {
        if end {
            let mut headers = self.host.headers(HeaderMap::Response);
            // The edge can put another target's answer only in place of a response that has a body.
            let status = status_of(&headers);
            headers.retain(|(name, _)| !name.starts_with(':') && !name.starts_with("content-"));
            self.host.send_reply(&Reply { status, headers, body: b"\n".to_vec() });
        }
        Proceed::Pause
    }

    fn on_response_body(&mut self, size: usize, end: bool) -> Proceed {
        self.holding &= size <= self.limit;
        if self.holding && !end { Proceed::Pause } else { Proceed::Continue }
    }
}
