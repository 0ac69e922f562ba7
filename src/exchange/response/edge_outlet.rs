//! Adding to a stream that has no pipe. A filter can do so only with a piece that passes, or once when it resumes.

use crate::exchange::attempt::AttemptId;
use crate::exchange::carrier::Action;

/// What goes to the client for one piece of a stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Forwarded {
    /// `None` leaves the piece as it is.
    pub replacement: Option<Vec<u8>>,
    /// Keep the response paused, until `Action::EndStream`.
    pub hold: bool,
    /// The provider finished its answer, so nothing is lost if no replacement can be made.
    pub is_complete: bool,
}

pub(crate) struct EdgeOutlet {
    carried_by: AttemptId,
    /// Bytes for the client, until they can be sent.
    queued: Vec<u8>,
    is_held: bool,
    is_complete: bool,
}

impl EdgeOutlet {
    pub(crate) fn new(carried_by: AttemptId) -> Self {
        Self { carried_by, queued: Vec::new(), is_held: false, is_complete: false }
    }

    pub(crate) fn carried_by(&self) -> AttemptId {
        self.carried_by
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.queued.len()
    }

    pub(crate) fn queue(&mut self, bytes: Vec<u8>) {
        self.queued.extend(bytes);
    }

    /// The last bytes go out now if the edge holds the response, or else with the next piece.
    pub(crate) fn end(&mut self, last: Vec<u8>, is_complete: bool) -> Option<Action> {
        self.queue(last);
        self.is_complete = is_complete;
        std::mem::take(&mut self.is_held).then(|| Action::EndStream(std::mem::take(&mut self.queued)))
    }

    pub(crate) fn pass(
        &mut self,
        mut replacement: Option<Vec<u8>>,
        (piece, end): (&[u8], bool),
        must_hold: bool,
    ) -> Forwarded {
        self.is_held |= must_hold;
        if self.is_held && !end {
            // Envoy shows a paused response's bytes again with each new piece, so none are left with it.
            let own = replacement.replace(Vec::new()).unwrap_or_else(|| piece.to_vec());
            self.queued.splice(..0, own);
        } else if !self.is_held && !self.queued.is_empty() {
            replacement.get_or_insert_with(|| piece.to_vec()).append(&mut self.queued);
        }
        Forwarded { replacement, hold: self.is_held, is_complete: self.is_complete }
    }
}
