//! When the process began counting, and its recent breaker changes.

use serde::{Deserialize, Serialize};

use super::types::Change;
use crate::clock::Now;
use crate::store::Shared;

const KEY: &str = "fusebox/history";
const KEPT: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakerHistory {
    /// The monotonic and the Unix time of the first configuration.
    pub(crate) started: Option<(u64, u64)>,
    /// Newest first.
    pub(crate) changes: Vec<BreakerEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BreakerEvent {
    pub unix_ms: u64,
    pub target: String,
    pub change: Change,
}

impl BreakerHistory {
    pub(crate) fn read(shared: &Shared) -> Self {
        shared.read(KEY)
    }

    pub(crate) fn begin(shared: &Shared, now: Now) {
        shared.update(KEY, |history: &mut Self| {
            history.started.get_or_insert((now.ms, now.unix_ms));
        });
    }

    pub(crate) fn add(shared: &Shared, target: &str, change: Change, now: Now) {
        log::warn!("target {target} {}", change.describe());
        shared.update(KEY, |history: &mut Self| {
            // A long outage keeps only its latest probe, so that its start stays in the list.
            let is_probe = |change: Change| matches!(change, Change::Probing | Change::ProbeFailed(_));
            let latest = history.changes.iter().position(|event| event.target == target);
            if let Some(at) =
                latest.filter(|at| is_probe(change) && history.changes.get(*at).is_some_and(|it| is_probe(it.change)))
            {
                history.changes.remove(at);
            }
            history.changes.truncate(KEPT - 1);
            history.changes.insert(0, BreakerEvent { unix_ms: now.unix_ms, target: target.to_owned(), change });
        });
    }
}
