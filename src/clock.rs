//! Time, which callers pass in because the core reads no clock.

use std::time::Duration;

use crate::config::Millis;

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Monotonic, and the same for every worker of a process. All deadlines and leases use it.
    pub ms: Millis,
    /// The wall clock, which may step. Only calendars and reports use it.
    pub unix_ms: u64,
}

/// RFC 3339, to the millisecond.
pub(crate) fn utc_text(unix_ms: u64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_ms as i64).unwrap_or_default())
}

pub(crate) fn span_text(span: Millis) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_millis(span))
}
