//! How long the gateway waits for a target.

use crate::config::values::checks::positive_span;
use crate::config::values::units::SpanOrOff;
use crate::config::{ConfigError, Millis, document};

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// Where these two are not written, a stream gets a rival after `PATIENCE`, and is cut only when an SDK would cut
    /// it.
    pub first_token: Option<Millis>,
    pub idle: Option<Millis>,
    pub response: Millis,
    /// `None` is off.
    pub(crate) keep_alive: Option<Millis>,
    pub(crate) stream: Option<Millis>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { first_token: None, idle: None, response: Self::OF_SDKS, keep_alive: Some(45_000), stream: None }
    }
}

impl Timeouts {
    /// How long the official SDKs wait for a reply, or for the next bytes of one.
    pub const OF_SDKS: Millis = 600_000;
    pub(crate) const PATIENCE: Millis = 120_000;

    /// The limit for a stream's first output.
    pub(crate) fn first_output(self) -> Millis {
        self.first_token.map_or(self.response, |limit| limit.min(self.response))
    }

    /// The limit for a gap between a stream's bytes.
    pub(crate) fn longest_gap(self) -> Millis {
        self.idle.unwrap_or(Self::OF_SDKS)
    }
}

pub(crate) fn resolve(at: &str, written: &document::TimeoutsSpec, base: Timeouts) -> Result<Timeouts, ConfigError> {
    let span = |key, value, base| Ok(positive_span(&format!("{at}.{key}"), value)?.or(base));
    Ok(Timeouts {
        first_token: span("first_token", written.first_token, base.first_token)?,
        idle: span("idle", written.idle, base.idle)?,
        response: positive_span(&format!("{at}.response"), written.response)?.unwrap_or(base.response),
        keep_alive: match written.keep_alive {
            Some(SpanOrOff(span)) => positive_span(&format!("{at}.keep_alive"), span)?,
            None => base.keep_alive,
        },
        stream: positive_span(&format!("{at}.stream"), written.stream)?.or(base.stream),
    })
}
