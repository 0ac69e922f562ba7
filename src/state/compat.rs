//! The names of release 0.1 that have changed since. Programs written against it must keep compiling.

use std::sync::Arc;

use super::history::BreakerEvent;
use super::queue::Queue;
use super::stats::SummaryStats;
use super::target::TargetState;
use super::target_handle::TargetHandle;
use super::worker::Worker;
use crate::config::{Millis, Target};
use crate::policy::queue::WaitQueue;
use crate::policy::{Now, Reason};

// A type alias would not carry the tuple struct's constructor.
#[doc(hidden)]
#[deprecated(note = "renamed to `LeaderLease`")]
pub use super::leader_lease::LeaderLease as Duty;

#[doc(hidden)]
#[deprecated(note = "renamed to `BreakerEvent`")]
pub type Moment = BreakerEvent;

#[doc(hidden)]
#[deprecated(note = "renamed to `SummaryStats`")]
pub type Summary = SummaryStats;

impl Queue {
    #[doc(hidden)]
    #[deprecated(note = "has only this worker's tickets; `len_of` counts every worker's")]
    pub fn line(&self) -> WaitQueue {
        let mut tickets = Vec::from_iter(self.tickets.all());
        tickets.sort_by_key(|(position, _)| *position);
        WaitQueue::of(tickets.into_iter().map(|(position, ticket)| (position.round, ticket)))
    }
}

impl TargetState {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `start_cooldown`")]
    pub fn rest(&self, reason: Reason, length: Millis, now: Now) -> bool {
        self.start_cooldown(reason, length, now)
    }
}

impl Worker {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `register_target`")]
    pub fn adopt(&mut self, target: &Arc<Target>) -> TargetHandle {
        self.register_target(target)
    }
}
