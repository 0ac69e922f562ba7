//! The argument and the result of `sync.lua`. Each release brings its own script, so these are free to change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::Sums;
use super::resp::Frame;
use crate::collect::InsertEach;
use crate::config::{Millis, NanoUsd};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Batch {
    pub instance: String,
    /// Counts from 1. A retry has the same number and the same entries.
    pub number: u64,
    pub epoch: u64,
    pub cursor: u64,
    pub lease: Millis,
    /// When the fleet began counting; 0 if unknown.
    pub since: u64,
    pub entries: Vec<CounterEntry>,
    pub swaps: Vec<Swap>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterEntry {
    pub name: String,
    pub add: Sums,
    /// What this instance knew of the sums in an earlier epoch.
    pub restore: Sums,
    pub rates: BTreeMap<String, RateUse>,
    pub reserved: NanoUsd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateUse {
    pub limit: u64,
    pub add: i64,
    /// In sixty-thousandths.
    pub at_least: u64,
}

/// Replaces a record if it still has the expected text, which is empty for none.
#[derive(Debug, Serialize)]
pub(crate) struct Swap {
    pub name: String,
    pub expected: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SyncStatus {
    pub now: u64,
    /// If it is not the batch's, nothing was applied this time.
    pub epoch: u64,
    pub cursor: u64,
    /// How many changed records did not fit.
    pub left: u64,
    pub rank: u64,
    pub instances: u64,
    /// Differs after this instance was given up for dead, which released its reservations.
    pub joined: u64,
    pub since: u64,
}

pub struct SyncResult {
    pub(crate) status: SyncStatus,
    /// Those that the batch named, and those changed since its cursor. The text of a missing one is empty.
    pub(crate) records: BTreeMap<String, String>,
}

impl SyncResult {
    pub fn parse(frame: Frame) -> Option<Self> {
        let Frame::Array(parts) = frame else { return None };
        let [Frame::BulkString(status), Frame::Array(names), Frame::Array(texts)] =
            <[Frame; 3]>::try_from(parts).ok()?
        else {
            return None;
        };
        let text = |frame| match frame {
            Frame::BulkString(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let records = names.into_iter().map(text).zip(texts.into_iter().map(text)).insert_each();
        Some(Self { status: serde_json::from_slice(&status).ok()?, records })
    }
}
