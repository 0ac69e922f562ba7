//! The rules, as plain values: breakers, target order, queues, tenant limits and cost.

pub mod account;
pub mod breaker;
mod compat;
pub mod cost;
pub(crate) mod demand;
pub mod hedge;
pub mod incident;
pub mod lease;
pub mod order;
pub mod queue;
mod reason;
mod time;
pub mod window;

#[expect(deprecated)]
pub use compat::line;
pub use reason::Reason;
pub use time::{Now, utc_text};
