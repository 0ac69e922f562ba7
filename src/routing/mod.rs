//! Where a request goes and when: the order of a route's targets, their slots, the queue for those, and hedges.

mod batches;
mod hedge;
pub(crate) mod order;
mod queue;
mod slots;
mod stats;
mod traffic;
mod traffic_log;

pub(crate) use self::batches::Batches;
pub(crate) use self::hedge::HedgeAllowance;
pub(crate) use self::order::{NoTarget, can_stand_in, uniform};
pub use self::queue::Ticket;
pub use self::queue::summary::{ByWorker, RouteRecord, TargetSummary, TenantBucket};
pub(crate) use self::queue::worker::Queue;
pub(crate) use self::slots::Slots;
pub(crate) use self::stats::{Outcome, RouteStats};
pub(crate) use self::traffic::{RECENT, RequestCounts, RequestResult, Traffic};
pub use self::traffic_log::TrafficRecord;
pub(crate) use self::traffic_log::{RouteTraffic, Waiter};
