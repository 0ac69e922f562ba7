//! When a target's breaker opens, and how it closes again.

use crate::config::document;
use crate::config::error::{ConfigError, require};
use crate::config::values::checks::{positive, positive_span};
use crate::config::{Millis, Share};

#[derive(Clone, Copy, Debug)]
pub struct BreakerSettings {
    pub failure_threshold: u64,
    pub error_rate_threshold: Share,
    pub min_requests: u64,
    pub window: Millis,
    pub recovery_timeout: Millis,
    pub max_recovery_timeout: Millis,
    pub jitter: Millis,
    pub half_open_max_calls: u64,
    pub success_threshold: u64,
    pub stall_after: Millis,
    pub(crate) min_tokens_per_second: Option<f64>,
    pub(crate) detects_hangs: bool,
    pub(crate) confirms_failures: bool,
    /// `max_recovery_timeout` was written, so the open period doubles after a quick failure too.
    pub(crate) always_backs_off: bool,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self {
            failure_threshold: 5,
            error_rate_threshold: Share(450_000),
            min_requests: 15,
            window: 10_000,
            recovery_timeout: 12_000,
            max_recovery_timeout: 30_000,
            jitter: 2_000,
            half_open_max_calls: 3,
            success_threshold: 2,
            stall_after: 30_000,
            min_tokens_per_second: None,
            detects_hangs: true,
            confirms_failures: true,
            always_backs_off: false,
        }
    }
}

pub(crate) fn resolve(
    at: &str,
    written: &document::BreakerSpec,
    base: BreakerSettings,
) -> Result<BreakerSettings, ConfigError> {
    let number = |key, value, base| Ok(positive(&format!("{at}.{key}"), value)?.unwrap_or(base));
    let span = |key, value, base| Ok(positive_span(&format!("{at}.{key}"), value)?.unwrap_or(base));
    let recovery_timeout = span("recovery_timeout", written.recovery_timeout, base.recovery_timeout)?;
    let longest = base.max_recovery_timeout.max(recovery_timeout);
    let max_recovery_timeout =
        positive_span(&format!("{at}.max_recovery_timeout"), written.max_recovery_timeout)?.unwrap_or(longest);
    // An inherited recovery_timeout yields to a shorter maximum; one written beside it is a contradiction.
    let consistent = written.recovery_timeout.is_none() || recovery_timeout <= max_recovery_timeout;
    require(consistent, &format!("{at}.max_recovery_timeout"), "cannot be shorter than recovery_timeout")?;
    let least_rate = written.min_tokens_per_second.map(|rate| rate.0);
    require(least_rate != Some(0.0), &format!("{at}.min_tokens_per_second"), "must be above 0")?;
    Ok(BreakerSettings {
        failure_threshold: number("failure_threshold", written.failure_threshold, base.failure_threshold)?,
        error_rate_threshold: written.error_rate_threshold.unwrap_or(base.error_rate_threshold),
        min_requests: number("min_requests", written.min_requests, base.min_requests)?,
        window: span("window", written.window, base.window)?,
        recovery_timeout: recovery_timeout.min(max_recovery_timeout),
        max_recovery_timeout,
        jitter: written.jitter.map_or(base.jitter, |jitter| jitter.0),
        half_open_max_calls: number("half_open_max_calls", written.half_open_max_calls, base.half_open_max_calls)?,
        success_threshold: number("success_threshold", written.success_threshold, base.success_threshold)?,
        stall_after: span("stall_after", written.stall_after, base.stall_after)?,
        min_tokens_per_second: least_rate.or(base.min_tokens_per_second),
        detects_hangs: written.detect_hangs.unwrap_or(base.detects_hangs),
        confirms_failures: written.confirm_failures.unwrap_or(base.confirms_failures),
        always_backs_off: base.always_backs_off || written.max_recovery_timeout.is_some(),
    })
}
