//! What an exchange is given with each event.

use super::carrier::Action;
use crate::clock::Now;
use crate::gateway::Worker;

/// One event's time, the worker's state, and the actions that the event leads to.
pub(crate) struct EventContext<'w> {
    pub now: Now,
    pub worker: &'w mut Worker,
    pub actions: Vec<Action>,
}

impl<'w> EventContext<'w> {
    pub(crate) fn new(worker: &'w mut Worker, now: Now) -> Self {
        Self { now, worker, actions: Vec::new() }
    }
}
