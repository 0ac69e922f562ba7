//! Where a request goes and when: the order of a route's targets, their slots, the queue for those, and hedges.

mod hedge;
pub mod order;
mod queue;
mod slots;
mod stats;
mod traffic;
mod traffic_log;

pub use self::hedge::HedgeAllowance;
pub use self::order::{NoTarget, can_stand_in, uniform};
pub use self::queue::Ticket;
pub use self::queue::summary::{ByWorker, RouteRecord, TargetSummary, TenantBucket};
pub use self::queue::worker::Queue;
pub use self::slots::Slots;
pub use self::stats::{Outcome, RouteStats};
pub use self::traffic::{RECENT, RequestCounts, RequestResult, Traffic};
pub use self::traffic_log::{RouteTraffic, TrafficRecord, Waiter};
