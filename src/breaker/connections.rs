//! A worker's count of the connections that its calls have left open. Envoy does not say whether a call got a new one.

use std::cell::Cell;

/// After one connection was found closed, at most this many more are taken for idle ones that went the same way.
const MOST_CLOSED: u32 = 7;

#[derive(Default)]
pub(crate) struct IdleConnections(Cell<u32>);

impl IdleConnections {
    /// A call is being sent. True if it probably gets a connection that was used before.
    pub(crate) fn take(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) > 0
    }

    pub(crate) fn give_back(&self) {
        self.0.update(|count| count.saturating_add(1));
    }

    pub(crate) fn note_closed(&self) {
        self.0.update(|count| count.min(MOST_CLOSED));
    }
}
