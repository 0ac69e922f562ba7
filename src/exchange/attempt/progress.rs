//! How a flowing stream is getting on, and when to stop waiting for it.

use crate::config::{Millis, Timeouts};
use crate::exchange::carrier::Abilities;

/// How long a provider may keep its response open after its stream has finished or broken.
const LINGER: Millis = 2_000;
/// How long the usage and the last event may take after the finish.
const LONGEST_EPILOGUE: Millis = 10_000;
/// A stream shorter than this cannot have filled the buffers to a client, so a silence in it is the provider's.
const FILLS_NO_BUFFER: u64 = 128 << 10;

pub struct StreamProgress {
    pub first_output_at: Millis,
    pub last_output_at: Millis,
    /// When to stop waiting for the provider's next bytes. `None` once the carrier has been cut.
    pub cut_at: Option<Millis>,
    /// Bytes that the attempt role let through, and bytes that reached the edge. A gap between them means a slow client.
    pub relayed: u64,
    pub received: u64,
}

impl StreamProgress {
    pub fn new(timeouts: Timeouts, now: Millis) -> Self {
        Self { first_output_at: now, last_output_at: now, cut_at: Some(now + timeouts.idle), relayed: 0, received: 0 }
    }

    /// Any bytes put off the idle timeout, but keep-alives cannot do so for ever.
    pub fn note_piece(&mut self, size: usize, is_epilogue: bool, timeouts: Timeouts, now: Millis) {
        let longest_gap = if is_epilogue { LONGEST_EPILOGUE } else { timeouts.response.max(timeouts.idle) };
        self.received += size as u64;
        self.cut_at = Some((now + timeouts.idle).min(self.last_output_at + longest_gap));
    }

    /// Whether bytes are known to be waiting for the client to read.
    pub fn is_held_up(&self) -> bool {
        self.relayed > self.received
    }

    /// Whether a silence may come from a client that does not read, rather than from the provider.
    pub fn may_be_held_up(&self, carrier: Abilities) -> bool {
        if carrier.is_client_response { self.received >= FILLS_NO_BUFFER } else { self.is_held_up() }
    }
}

/// How long to let a carrier stay open once its stream is over.
pub fn linger(carrier: Abilities, is_finished: bool, timeouts: Timeouts) -> Millis {
    match (carrier.survives_reset, is_finished) {
        // The cut would reset the client, which may still be reading the answer.
        (false, true) => timeouts.idle,
        (false, false) | (true, true) => LINGER,
        (true, false) => 0,
    }
}
