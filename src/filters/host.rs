//! What the filters need from Envoy.

use crate::config::Millis;
use crate::store::{Meter, Store};
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Reply};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeaderMap {
    Request,
    RequestTrailers,
    Response,
    CalloutResponse,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Buffer {
    Configuration,
    Request,
    Response,
    CalloutResponse,
    Downstream,
    Upstream,
}

/// Calls act on the context whose callback is running, until `enter` chooses another.
///
/// Resuming, resetting and replying take effect only once the callback has returned.
pub trait Host: Store + Meter {
    /// The same clock in every worker of the process.
    fn monotonic_ms(&self) -> Millis;
    fn unix_ms(&self) -> u64;
    fn random(&self) -> Option<u64>;
    fn variable(&self, name: &str) -> Option<String>;

    /// False if the context is gone.
    fn enter(&self, context: u32) -> bool;
    /// Sets a root's tick period; 0 stops its ticks.
    fn tick_in(&self, delay: Millis);
    /// Only for a root whose `on_done` returned false, and only once.
    fn done(&self);

    fn headers(&self, map: HeaderMap) -> Headers;
    fn set_headers(&self, map: HeaderMap, headers: &Headers);
    fn set_response_header(&self, name: &str, value: &[u8]);
    fn remove_response_header(&self, name: &str);

    fn bytes(&self, buffer: Buffer, start: usize, length: usize) -> Vec<u8>;
    /// False if there is no such buffer, as in a response that has only headers.
    fn replace_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool;
    fn append_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool;

    fn property(&self, path: Vec<&str>) -> Option<Vec<u8>>;
    fn set_log_line(&self, line: &[u8]);
    /// Envoy's formats read it as `%FILTER_STATE(wasm.NAME:PLAIN)%`.
    fn set_filter_state(&self, name: &str, value: &[u8]);

    /// Adds to a paused connection's data, and lets the next network filter have it.
    fn write_downstream(&self, bytes: &[u8]);
    fn resume_request(&self);
    fn resume_response(&self);
    fn reset_response(&self);
    fn send_reply(&self, reply: &Reply);
    /// Returns the token that the callout's reply will carry, or `None` if it failed at once.
    fn dispatch(&self, callout: &Callout) -> Option<u32>;
}
