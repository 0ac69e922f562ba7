//! The merge of this instance's state with the fleet's. docs/fleet.md describes the protocol and the stored format.
//!
//! Requests only ever read and write local records. Once an interval, `sync` sends one batch to `sync.lua` and writes
//! the answer into those records: `ledger` for whatever is added up, `breaker_sync` for breakers, `alert_dedup` for alerts.

mod alert_dedup;
mod breaker_sync;
mod counters;
mod instance;
mod ledger;
mod link;
pub mod message;
pub mod record;
mod round;
mod sync;

pub use super::membership::Membership;
pub use alert_dedup::{AlertDedup, AlertDedupContext};
pub use breaker_sync::{BreakerSync, BreakerSyncContext};
pub use counters::CounterSet;
pub use instance::Instance;
pub use ledger::{CounterLedger, LocalCounts};
pub use link::{Link, LinkState};
pub use round::Progress;
pub use sync::{FleetSync, SCRIPT};
