//! Money and limits: what a call costs, and the accounts that hold budgets and rates.
//!
//! `cost` prices a call. An `account` has a `budget` and two `rate` limits, and `accounts` keeps each account in shared
//! data. A call's `demand` is what it needs of a rate. Its `quote` is what it may cost, and its `claim` what it reserves.

mod account;
mod account_format;
pub(crate) mod account_keys;
mod accounts;
mod budget;
pub(crate) mod changed_accounts;
mod claim;
pub mod cost;
mod demand;
mod quote;
mod rate;
mod reported;
mod sharing;
mod stats;
mod waiters;

pub(crate) use self::account::IDLE_AFTER;
pub use self::account::{Account, Denial, Estimate, Settlement};
pub(crate) use self::account_keys::UNLISTED_ACCOUNTS;
pub(crate) use self::accounts::Accounts;
pub use self::accounts::{AccountState, Claim, Reservation};
pub use self::budget::period_bounds;
pub use self::claim::Shortfall;
pub(crate) use self::demand::Demand;
pub use self::quote::{Floor, Grant, Quote};
pub(crate) use self::rate::{RateReading, Rates};
pub use self::reported::ReportedCost;
pub(crate) use self::sharing::Elsewhere;
pub use self::stats::COST;
pub(crate) use self::stats::{BASELINE, CostStats, ESTIMATED, UNPRICED, overall_figures};
pub(crate) use self::waiters::{Place, Turn};
