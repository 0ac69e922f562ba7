//! The requests that wait for a slot, across all workers. Tenants take turns.
//!
//! Each worker keeps its own `tickets`, and tells the others a `summary` whose size does not depend on their number.

pub(crate) mod summary;
pub(crate) mod tickets;
pub(crate) mod worker;

use serde::{Deserialize, Serialize};

use crate::config::Millis;
use crate::store::{Tag, WorkerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: u64,
    pub worker: WorkerId,
    pub route: Tag,
    pub tenant: Tag,
    /// The full targets, any of which would do.
    pub wants: Vec<Tag>,
}

/// A ticket's place. The earlier one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct QueuePosition {
    /// A tenant has at most one ticket of a route in each round.
    pub round: u64,
    pub joined: Millis,
    pub id: u64,
}
