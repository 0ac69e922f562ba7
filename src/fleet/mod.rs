//! The merge of this instance's state with the fleet's. docs/architecture.md describes the stored format.
//!
//! Requests only ever read and write local records. Once an interval, `sync` sends one batch to `sync.lua` and writes
//! the answer into those records: through `ledger` for whatever is added up, and `breaker_sync` for breakers.
//! The turns of conversations and the history go their own ways, through `turns` and `history`.

mod breaker_sync;
mod breakers;
mod counters;
mod history;
mod instance;
mod ledger;
mod link;
mod maintenance;
mod message;
mod record;
mod resp;
mod round;
mod sync;
mod turns;

pub use self::breaker_sync::BreakerSync;
pub use self::counters::CounterSet;
pub(crate) use self::history::RedisArchive;
pub(crate) use self::instance::{Instance, Round, SharedAlerts};
pub use self::ledger::CounterLedger;
pub use self::link::{Link, LinkState};
pub use self::maintenance::MaintenanceSync;
pub(crate) use self::message::Swap;
pub use self::message::{CounterEntry, SyncResult};
pub use self::record::Sums;
pub(crate) use self::record::{ALERTS, REDIS, is_readable};
pub use self::resp::{Garbled, RedisCodec, last_reply};
pub use self::round::SyncProgress;
pub(crate) use self::sync::FleetSync;
pub(crate) use self::turns::TurnSync;
