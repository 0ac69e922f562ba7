//! What the Envoy configuration around the filter provides. Only this file knows the placements by name.

use crate::config::{Config, Limits, Placement};

/// Fits under any buffer limit that Envoy is likely to have.
const SMALLEST_BUFFER: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Topology {
    /// Other routes and filters use the listener too, so requests and headers that are not the gateway's must be left alone.
    pub shares_listener: bool,
    /// On such a listener, routes that were pasted in say on which hosts the gateway acts.
    pub has_own_routes: bool,
    /// The pipe and lanes listeners are there, and provider clusters have the hold role.
    pub has_pipe: bool,
    /// Provider clusters remove the headers that speak for a provider's origin, such as its CORS policy.
    pub strips_origin_headers: bool,
    /// Envoy's buffer has room for the largest request. Unpacking one past the buffer's limit would re-enter the VM.
    pub unpacks_requests: bool,
    /// The access log has no filter and writes only what it is given, so a line has to bring its own end.
    pub ends_log_lines: bool,
    /// The most that a paused response may be grown to. Growing it past Envoy's buffer limit crashes Envoy.
    pub largest_paused_body: usize,
}

impl Topology {
    pub(crate) fn of(config: &Config) -> Self {
        let is_full = config.placement() == Placement::Full;
        let is_rendered = config.rendered.is_some();
        let has_pipe = config.has_pipe();
        Self {
            has_pipe,
            shares_listener: !is_full,
            has_own_routes: is_rendered && !is_full,
            strips_origin_headers: is_rendered && !is_full,
            unpacks_requests: is_rendered,
            ends_log_lines: is_full,
            largest_paused_body: if is_rendered {
                config.limits.max_reply_bytes.max(Limits::MAX_REPLY_BYTES)
            } else {
                SMALLEST_BUFFER
            },
        }
    }
}
