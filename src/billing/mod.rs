//! Money and limits: what a call costs, and the accounts that hold budgets and rates.
//!
//! `cost` prices a call, and `demand` says how much of a limit a request needs. An `account` has a `budget` and two
//! `rate` limits, and `accounts` keeps each account in shared data.

mod account;
pub(crate) mod accounts;
mod budget;
pub(crate) mod changed_accounts;
pub mod cost;
mod demand;
mod rate;
mod sharing;
mod stats;

pub(crate) use self::account::IDLE_AFTER;
pub use self::account::{Account, Denial, Estimate, Settlement};
pub use self::accounts::{AccountState, Reservation};
pub(crate) use self::accounts::{Accounts, UNLISTED_ACCOUNTS};
pub use self::budget::period_bounds;
pub(crate) use self::demand::Demand;
pub(crate) use self::rate::{RateReading, Rates};
pub(crate) use self::sharing::Elsewhere;
pub use self::stats::COST;
pub(crate) use self::stats::{BASELINE, CostStats, ESTIMATED, UNPRICED, overall_figures};
