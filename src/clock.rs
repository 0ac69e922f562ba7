//! Time, which callers pass in because the core reads no clock.

use std::time::Duration;

use jiff::civil::Date;

use crate::config::Millis;

pub(crate) const DAY: Millis = 86_400_000;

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

const FIRST_DAY: Date = Date::constant(1970, 1, 1);

/// For a day that is counted from 1970.
pub fn date_text(day: u64) -> String {
    FIRST_DAY.saturating_add(Duration::from_millis(day.saturating_mul(DAY))).to_string()
}

/// The reverse. A date before 1970 is day 0.
pub fn day_of(date: &str) -> Option<u64> {
    // The parser would take a time as well, and drop it.
    let date: Date = date.parse().ok().filter(|_| !date.contains(':'))?;
    Some(u64::try_from(date.duration_since(FIRST_DAY).as_hours() / 24).unwrap_or(0))
}
