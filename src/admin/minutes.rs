//! `GET /fusebox/history`: the last day's traffic, by the minute.

use serde::Serialize;

use super::money::Dollars;
use crate::clock::{Now, utc_text};
use crate::gateway::{Refusal, Worker};
use crate::history::Minute;

#[derive(Serialize)]
pub(super) struct MinutesReport {
    /// Oldest first. One without traffic is left out.
    minutes: Vec<MinuteReport>,
    is_history_loaded: bool,
}

#[derive(Serialize)]
struct MinuteReport {
    time: String,
    requests: u64,
    errors: u64,
    failovers: u64,
    /// The mean wait for a first output, and the number of requests that had one.
    latency_ms: Option<u64>,
    with_output: u64,
    cost_usd: Dollars,
}

impl MinutesReport {
    pub(super) fn of(worker: &Worker, now: Now) -> Result<Self, Refusal> {
        let report = |(start, minute): (u64, Minute)| MinuteReport {
            time: utc_text(start),
            requests: minute.requests,
            errors: minute.lost,
            failovers: minute.failed_over,
            latency_ms: minute.first_token_ms.checked_div(minute.with_output),
            with_output: minute.with_output,
            cost_usd: Dollars::of(minute.cost),
        };
        let minutes = worker.history.last_day(now.unix_ms).map_err(|_| Refusal::unreadable_history())?;
        Ok(Self { minutes: minutes.into_iter().map(report).collect(), is_history_loaded: worker.history.is_loaded() })
    }
}
