//! How much of an account's cost here the rest of the fleet has had time to learn.

use serde::{Deserialize, Serialize};

use crate::config::{Millis, NanoUsd};
use crate::store::Shared;

const MOST_REPORTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedCost {
    /// Tells the account from an earlier one in the same place.
    opened_at: Millis,
    /// The account's whole cost at each of the last reports, with the time by which the others know it.
    reports: Vec<(Millis, NanoUsd)>,
}

fn key_of(account_key: &str) -> String {
    format!("fusebox/fleet/reported/{account_key}")
}

impl ReportedCost {
    /// Redis has this `cost`, and the other instances will have it after `lag`.
    pub(crate) fn note(shared: &Shared, (key, opened_at): (&str, Millis), cost: NanoUsd, lag: Millis, now: Millis) {
        shared.update(&key_of(key), |known: &mut Self| {
            if known.opened_at != opened_at {
                *known = Self { opened_at, reports: Vec::new() };
            }
            if known.reports.last().map_or(0, |(_, last)| *last) == cost {
                return;
            }
            let outdated = known.reports.iter().rposition(|(at, _)| *at <= now).unwrap_or(0);
            known.reports.drain(..outdated);
            known.reports.truncate(MOST_REPORTS - 1);
            known.reports.push((now + lag, cost));
        });
    }

    pub(super) fn read(shared: &Shared, key: &str) -> Self {
        shared.read(&key_of(key))
    }

    pub(super) fn known_to_all(&self, opened_at: Millis, now: Millis) -> NanoUsd {
        let known = self.reports.iter().rfind(|(at, _)| *at <= now).filter(|_| opened_at == self.opened_at);
        known.map_or(0, |(_, cost)| *cost)
    }
}
