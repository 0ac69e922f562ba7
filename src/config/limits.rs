//! How many bytes the gateway may hold.

use super::Millis;
use super::document::Document;
use super::error::{ConfigError, require};
use super::values::checks::{count, positive_span};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_request_bytes: usize,
    pub(crate) max_reply_bytes: usize,
    pub max_buffered_bytes: usize,
    /// `timeouts.upload`
    pub(crate) upload_timeout: Millis,
}

impl Limits {
    /// The largest reply that every rendered configuration has room for. Envoy turns a larger one to a callout into a reset.
    pub(crate) const MAX_REPLY_BYTES: usize = 32 << 20;
    /// Envoy's buffers are this much larger than the limits, so that the filter, and not Envoy, is the one to refuse.
    pub(crate) const BUFFER_MARGIN: usize = 4 << 20;

    /// Envoy's `request_body_buffer_limit`, which bounds paused responses too.
    pub fn envoy_buffer_bytes(&self) -> usize {
        self.max_request_bytes.max(self.max_reply_bytes).max(Self::MAX_REPLY_BYTES) + Self::BUFFER_MARGIN
    }
}

/// A VM has 1 GiB, which must hold the requests and three copies of one reply.
pub(super) fn resolve(document: &Document) -> Result<Limits, ConfigError> {
    let written = &document.limits;
    let held = count("limits.max_buffered_bytes", written.max_buffered_bytes, 1..=384 * MIB)?.unwrap_or(256 * MIB);
    let request = count("limits.max_request_bytes", written.max_request_bytes, 1..=128 * MIB)?;
    let request = request.unwrap_or(held.min(32 * MIB));
    require(request <= held, "limits.max_buffered_bytes", "cannot be less than max_request_bytes")?;
    let reply = count("limits.max_reply_bytes", written.max_reply_bytes, 1..=160 * MIB)?.unwrap_or(128 * MIB);
    Ok(Limits {
        max_request_bytes: request as usize,
        max_reply_bytes: reply as usize,
        max_buffered_bytes: held as usize,
        upload_timeout: positive_span("timeouts.upload", document.timeouts.upload)?.unwrap_or(60_000),
    })
}
