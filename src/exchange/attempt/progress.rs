//! How a flowing stream is getting on, and when to stop waiting for it.

use crate::config::{Millis, Target, Timeouts};
use crate::exchange::carrier::Abilities;

/// How long a provider may keep its response open after its stream has finished or broken.
const LINGER: Millis = 2_000;
/// How long the usage and the last event may take after the finish.
pub(super) const LONGEST_EPILOGUE: Millis = 10_000;
/// A stream shorter than this cannot have filled the buffers to a client, so a silence in it is the provider's.
const FILLS_NO_BUFFER: u64 = 128 << 10;
/// A provider's keep-alives show that its model is at work, but only for this long after its last output.
const KEEP_ALIVES_COUNT_FOR: Millis = 180_000;
/// The time over which `breaker.min_tokens_per_second` is measured.
const RATE_WINDOW: Millis = 5_000;

pub(crate) struct StreamProgress {
    pub first_output_at: Millis,
    pub last_output_at: Millis,
    last_piece_at: Millis,
    /// When to stop waiting for the provider's next bytes. `None` once the carrier has been cut.
    idle_at: Option<Millis>,
    /// When `timeouts.stream` runs out.
    ends_at: Option<Millis>,
    /// The start of the current window for the rate, and the tokens written before it.
    window: Option<(Millis, u64)>,
    received_bytes: u64,
}

impl StreamProgress {
    pub(crate) fn new(target: &Target, began: Millis, now: Millis) -> Self {
        Self {
            first_output_at: now,
            last_output_at: now,
            last_piece_at: now,
            idle_at: Some(now + target.timeouts.longest_gap()),
            ends_at: target.timeouts.stream.map(|longest| began + longest),
            window: target.breaker.min_tokens_per_second.map(|_| (now, 0)),
            received_bytes: 0,
        }
    }

    /// Any bytes put off the idle timeout, but keep-alives cannot do so for ever.
    pub(crate) fn note_piece(&mut self, size: usize, is_epilogue: bool, timeouts: Timeouts, now: Millis) {
        let longest_gap = if is_epilogue { LONGEST_EPILOGUE } else { timeouts.response.max(timeouts.longest_gap()) };
        self.received_bytes += size as u64;
        self.last_piece_at = now;
        self.idle_at = Some((now + timeouts.longest_gap()).min(self.last_output_at + longest_gap));
    }

    /// The start of its pause.
    pub(crate) fn quiet_since(&self) -> Millis {
        self.last_piece_at.min(self.last_output_at + KEEP_ALIVES_COUNT_FOR)
    }

    /// The answer is complete, so it can no longer be too slow.
    pub(crate) fn note_finish(&mut self) {
        self.window = None;
    }

    pub(crate) fn wake_at(&self) -> Option<Millis> {
        let limits = self.window.map(|(start, _)| start + RATE_WINDOW).into_iter().chain(self.ends_at);
        self.idle_at.map(|idle_at| limits.fold(idle_at, Millis::min))
    }

    /// Whether to cut the stream now, because it is silent, too slow or too long. `tokens` is its output so far.
    pub(crate) fn has_expired(&mut self, target: &Target, carrier: Abilities, tokens: u64, now: Millis) -> bool {
        let mut is_slow = false;
        if let Some((start, before)) = self.window.filter(|(start, _)| start + RATE_WINDOW <= now) {
            let rate = tokens.saturating_sub(before) as f64 * 1000.0 / (now - start) as f64;
            is_slow = target.breaker.min_tokens_per_second.is_some_and(|least| rate < least);
            self.window = Some((now, tokens));
        }
        let is_late = self.idle_at.into_iter().chain(self.ends_at).any(|due| due <= now);
        let has_expired = is_late || (is_slow && !self.may_be_held_up(carrier));
        self.idle_at.take_if(|_| has_expired).is_some()
    }

    /// Whether a silence may come from a client that does not read, rather than from the provider.
    pub(crate) fn may_be_held_up(&self, carrier: Abilities) -> bool {
        carrier.is_client_response && self.received_bytes >= FILLS_NO_BUFFER
    }
}

/// How long to let a carrier stay open once its stream is over.
pub(crate) fn linger(carrier: Abilities, is_finished: bool, timeouts: Timeouts) -> Millis {
    match (carrier.survives_reset, is_finished) {
        // The cut would reset the client, which may still be reading the answer.
        (false, true) => timeouts.idle.unwrap_or(Timeouts::PATIENCE),
        (false, false) | (true, true) => LINGER,
        (true, false) => 0,
    }
}
