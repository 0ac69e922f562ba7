//! What the workers of one Envoy share, and each worker's view of it.

mod accounts;
mod batching;
mod calls;
mod changed_accounts;
#[cfg(not(command_only))]
pub mod fleet;
mod held_bytes;
mod history;
mod incidents;
mod key_ring;
mod late_lines;
mod leader_lease;
mod membership;
pub(crate) mod namespace;
mod observations;
mod overall_use;
mod queue;
mod saved;
mod secret;
pub(crate) mod setup;
mod shared;
mod stats;
mod target;
mod target_handle;
mod traffic;
mod watch;
mod worker;

pub use accounts::{AccountState, Reservation, UNLISTED_ACCOUNTS};
pub(crate) use calls::Weight;
pub use held_bytes::HeldBytes;
pub use history::{BreakerEvent, History};
pub use incidents::IncidentLog;
pub(crate) use key_ring::{Key, KeyId, KeyRing, KeyStatus};
pub use leader_lease::LeaderLease;
pub use overall_use::OverallUse;
pub use queue::Queue;
pub use saved::SavedState;
pub(crate) use saved::Totals;
pub(crate) use secret::SecretSlot;
pub use shared::{Shared, Store};
pub use stats::{Family, Meter, Outcome, RouteStats, Stat, StatKind, SummaryStats, TargetStats};
pub use target::{Admission, Health, Permit, TargetState};
pub use target_handle::TargetHandle;
pub(crate) use traffic::{RouteTraffic, Waiter};
pub(crate) use watch::{CheckResult, CheckTicket};
pub use worker::Worker;
