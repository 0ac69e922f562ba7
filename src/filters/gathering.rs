//! On a busy worker, the events of all streams wait a moment and go to their clients together.
//!
//! An event that is written by itself takes several rounds of Envoy's loop, each through code that has left the cache.

use crate::config::Millis;
use crate::exchange::Action;

/// The longest that an event waits: one frame of a screen.
const WAIT: Millis = 16;
/// With this much for one client, there is nothing to gain by waiting for more.
const MOST_BYTES: usize = 16 << 10;
/// A worker is busy after a span with this many events, which is 2,000 a second. A stream counts at most once in each
/// `WAIT`, so that a few fast ones do not make it so.
const BUSY_EVENTS: u32 = 200;
const SPAN: Millis = 100;

#[derive(Default)]
pub(crate) struct Gathering {
    /// The exchanges that have events waiting, and when those are due.
    waiting: Vec<u64>,
    due_at: Option<Millis>,
    span_ends_at: Millis,
    events_in_span: u32,
    is_busy: bool,
}

impl Gathering {
    /// Whether what these actions write may wait. Any other action takes along at once all that its stream has waiting.
    pub(crate) fn may_wait(&mut self, actions: &[Action], counted_at: &mut Millis, now: Millis) -> bool {
        match actions {
            [] => true,
            [Action::WriteSoon(_)] => {
                self.count_event(counted_at, now);
                self.is_busy
            }
            _ => false,
        }
    }

    fn count_event(&mut self, counted_at: &mut Millis, now: Millis) {
        if now >= self.span_ends_at {
            self.is_busy = self.events_in_span >= BUSY_EVENTS && now < self.span_ends_at + SPAN;
            self.span_ends_at = now + SPAN;
            self.events_in_span = 0;
        }
        if now >= *counted_at + WAIT {
            *counted_at = now;
            self.events_in_span += 1;
        }
    }

    /// The exchange's unflushed bytes have gone from `before` to `after`. False if they are too many to wait.
    pub(crate) fn keep(&mut self, exchange: u64, (before, after): (usize, usize), now: Millis) -> bool {
        if before == 0 && (1..=MOST_BYTES).contains(&after) {
            self.waiting.push(exchange);
            self.due_at.get_or_insert(now + WAIT);
        }
        after <= MOST_BYTES
    }

    pub(crate) fn due_at(&self) -> Option<Millis> {
        self.due_at
    }

    /// The exchanges whose events are to be written now.
    pub(crate) fn take_due(&mut self, now: Millis) -> Vec<u64> {
        self.due_at.take_if(|due| *due <= now).map(|_| std::mem::take(&mut self.waiting)).unwrap_or_default()
    }
}
