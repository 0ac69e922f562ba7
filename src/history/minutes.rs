//! Traffic by the minute. An hour is one page, and a row's name counts the minutes since 1970.

use std::collections::BTreeMap;

use super::log::HistoryLog;
use super::page::{Page, PageId, Table};
use super::rows::{Figures, add_figures};
use crate::clock::DAY;
use crate::config::{Millis, NanoUsd};
use crate::store::StoreError;

const MINUTE: Millis = 60_000;
const HOUR: Millis = 60 * MINUTE;

/// The requests that ended within one minute.
#[derive(Clone, Copy, Default)]
pub(crate) struct Minute {
    pub requests: u64,
    pub lost: u64,
    pub failed_over: u64,
    /// Those that had output, and the sum of their waits for it.
    pub with_output: u64,
    pub first_token_ms: Millis,
    pub cost: NanoUsd,
}

fn page_at(unix_ms: u64) -> PageId {
    PageId::new(Table::Minutes, unix_ms / DAY, unix_ms % DAY / HOUR)
}

impl HistoryLog {
    pub(crate) fn add_minute(&mut self, unix_ms: u64, minute: Minute) {
        let Minute { requests, lost, failed_over, with_output, first_token_ms, cost } = minute;
        let figures = [requests, lost, failed_over, with_output, first_token_ms, cost];
        self.add(page_at(unix_ms), &(unix_ms / MINUTE).to_string(), &figures);
    }

    /// The minutes of the last day that had any traffic, each with its start.
    pub(crate) fn last_day(&self, unix_ms: u64) -> Result<Vec<(u64, Minute)>, StoreError> {
        let from = unix_ms.saturating_sub(DAY);
        let mut sums: BTreeMap<u64, Figures> = BTreeMap::new();
        for hour in from / HOUR..=unix_ms / HOUR {
            Page::each_row(&self.shared, page_at(hour * HOUR), &mut |name, figures| {
                let start = name.parse().ok().and_then(|minute: u64| minute.checked_mul(MINUTE));
                if let Some(start) = start.filter(|start| *start > from) {
                    add_figures(sums.entry(start).or_default(), figures);
                }
            })?;
        }
        let minute = |[requests, lost, failed_over, with_output, first_token_ms, cost]: Figures| Minute {
            requests,
            lost,
            failed_over,
            with_output,
            first_token_ms,
            cost,
        };
        Ok(sums.into_iter().map(|(start, figures)| (start, minute(figures))).collect())
    }
}
