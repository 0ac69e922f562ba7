//! An account's part in a fleet: running totals of its own use, and the other instances' use as last received.

use serde::{Deserialize, Serialize};

use super::account::Settlement;
use crate::config::{Millis, NanoUsd, Period};

/// Other instances' reservations are believed for this long after the last update of the account.
const RESERVATIONS_VALID_FOR: Millis = 300_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sharing {
    /// Tells this account from an earlier one in the same place.
    pub opened_at: Millis,
    /// The first change that the sync has not taken.
    pub changed_at: Option<Millis>,
    pub cost: NanoUsd,
    pub tokens: u64,
    /// Requests and tokens counted against the rates. Tokens go down when an estimate was too high.
    pub metered: [i64; 2],
    pub elsewhere: Elsewhere,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Elsewhere {
    /// By period and its start. Near midnight, an instance whose clock is ahead spends in the next one.
    pub spend: Vec<(Period, u64, NanoUsd)>,
    pub cost: NanoUsd,
    pub tokens: u64,
    pub reserved: NanoUsd,
    pub heard_at: Millis,
}

fn signed(amount: u64) -> i64 {
    i64::try_from(amount).unwrap_or(i64::MAX)
}

impl Sharing {
    pub(super) fn admit(&mut self, estimated_tokens: u64) {
        let [requests, tokens] = self.metered;
        self.metered = [requests.wrapping_add(1), tokens.wrapping_add(signed(estimated_tokens))];
    }

    pub(super) fn meter_tokens(&mut self, estimated_tokens: u64) {
        let [_, metered] = &mut self.metered;
        *metered = metered.wrapping_add(signed(estimated_tokens));
    }

    pub(super) fn settle(&mut self, used: Settlement) {
        let [requests, tokens] = &mut self.metered;
        *requests = requests.wrapping_sub(signed(used.unused_requests));
        *tokens = tokens.wrapping_add(signed(used.tokens) - signed(used.estimated_tokens));
        self.cost = self.cost.saturating_add(used.cost);
        self.tokens = self.tokens.saturating_add(used.tokens);
    }

    pub(super) fn spent(&self, period: Period, start: u64) -> NanoUsd {
        let spend = self.elsewhere.spend.iter().find(|spend| (spend.0, spend.1) == (period, start));
        spend.map_or(0, |(.., amount)| *amount)
    }

    pub(super) fn reserved(&self, now: Millis) -> NanoUsd {
        if now < self.elsewhere.heard_at + RESERVATIONS_VALID_FOR { self.elsewhere.reserved } else { 0 }
    }
}
