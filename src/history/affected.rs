//! A request that failed over or was lost. It waits in its worker's memory for the incident that it belongs to.

use crate::routing::RequestResult;

/// Its times are Unix milliseconds.
pub(crate) struct AffectedRequest {
    pub began: u64,
    pub ended: u64,
    pub result: RequestResult,
    pub route: String,
    pub tenant: Option<String>,
    /// The targets that did not answer it, in the order in which it left them.
    pub left: Vec<String>,
    pub answerer: Option<String>,
    /// In nanodollars, beyond what its first choice would have charged. `None` where a price is unknown.
    pub extra_cost: Option<i64>,
}
