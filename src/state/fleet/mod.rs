//! The merge of this instance's state with the fleet's. docs/fleet.md describes the protocol and the stored format.
//!
//! Requests only ever read and write local records. Once an interval, `sync` sends one batch to `sync.lua` and writes
//! the answer into those records: `ledger` for whatever is added up, `accord` for breakers, `herald` for alerts.

mod accord;
mod books;
mod herald;
mod ledger;
mod link;
pub mod message;
pub mod record;
mod round;
mod sync;

pub use accord::{Accord, Viewpoint};
pub use books::Book;
pub(super) use books::note_changed_account;
pub use herald::{Herald, Standpoint};
pub use ledger::{Ledger, Tally};
pub use link::{Link, LinkState, Seat};
pub use round::{Instance, Progress};
pub use sync::{SCRIPT, Sync};
