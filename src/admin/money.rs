//! Amounts and shares as the reports write them.

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::config::{NanoUsd, usd_text};

/// A plain decimal, exact to the nanodollar. Savings can be below zero.
#[derive(Clone, Copy)]
pub(crate) struct Dollars {
    amount: NanoUsd,
    negative: bool,
}

impl Dollars {
    pub(crate) fn of(amount: NanoUsd) -> Self {
        Self { amount, negative: false }
    }

    pub(crate) fn signed(amount: i64) -> Self {
        Self { amount: amount.unsigned_abs(), negative: amount < 0 }
    }

    pub(crate) fn difference(from: NanoUsd, less: NanoUsd) -> Self {
        Self { amount: from.abs_diff(less), negative: less > from }
    }
}

impl Serialize for Dollars {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let sign = if self.negative { "-" } else { "" };
        RawValue::from_string(format!("{sign}{}", usd_text(self.amount))).map_err(S::Error::custom)?.serialize(out)
    }
}

/// To two decimals, and 0 of nothing.
pub(crate) fn ratio(part: f64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { (part / whole as f64 * 100.0).round() / 100.0 }
}
