//! How long the gateway waits for a target.

use crate::config::values::checks::positive_span;
use crate::config::values::units::SpanOrOff;
use crate::config::{ConfigError, Millis, document};

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub first_token: Millis,
    pub idle: Millis,
    pub response: Millis,
    /// `None` is off.
    pub(crate) keep_alive: Option<Millis>,
    pub(crate) stream: Option<Millis>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { first_token: 120_000, idle: 120_000, response: 300_000, keep_alive: Some(45_000), stream: None }
    }
}

pub(crate) fn resolve(at: &str, written: &document::TimeoutsSpec, base: Timeouts) -> Result<Timeouts, ConfigError> {
    let span = |key, value, base| Ok(positive_span(&format!("{at}.{key}"), value)?.unwrap_or(base));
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
