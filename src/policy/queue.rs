//! The requests that wait for a slot, across all workers. Tenants take turns.
//!
//! Each worker keeps its own `tickets`, and tells the others a `summary` whose size does not depend on their number.

pub(crate) mod summary;
pub(crate) mod tickets;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::lease::WorkerId;
use crate::config::Millis;

/// Stands for a route, tenant or target, to keep tickets small.
pub type Tag = u32;

pub fn tag(name: &str) -> Tag {
    xxh3_64(name.as_bytes()) as Tag
}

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
pub(crate) struct Position {
    /// A tenant has at most one ticket of a route in each round.
    pub round: u64,
    pub joined: Millis,
    pub id: u64,
}
