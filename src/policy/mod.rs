//! The rules, as plain values: breakers, target order, queues, tenant limits and cost.

pub mod account;
pub mod breaker;
pub(crate) mod calls;
pub mod cost;
pub(crate) mod demand;
pub(crate) mod evidence;
pub mod hedge;
pub mod incident;
pub(crate) mod latency;
pub mod lease;
pub mod order;
pub mod queue;
mod reason;
pub(crate) mod silence;
mod time;
pub(crate) mod timeline;
pub(crate) mod traffic;
pub mod window;

pub use reason::Reason;
pub use time::{Now, utc_text};
