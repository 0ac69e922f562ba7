//! Money and limits: what a call costs, and the accounts that hold budgets and rates.
//!
//! `cost` prices a call, and `demand` says how much of a limit a request needs. `account` has the rules of a budget
//! and of the rates, and `accounts` keeps each account in shared data.

mod account;
pub mod accounts;
pub mod changed_accounts;
pub mod cost;
mod demand;
mod sharing;
mod stats;

pub use self::account::{Account, Denial, Estimate, IDLE_AFTER, RateReading, Rates, Settlement, period_bounds};
pub use self::accounts::{AccountState, Accounts, Reservation, UNLISTED_ACCOUNTS};
pub use self::demand::Demand;
pub use self::sharing::Elsewhere;
pub use self::stats::{BASELINE, COST, CostStats, ESTIMATED, UNPRICED, overall_figures};
