//! On a busy worker, the pieces of all flowing answers wait a moment, and are then read and sent on together.
//!
//! A piece that goes by itself takes several rounds of Envoy's loop, each through code that has left the cache.

use crate::config::Millis;
use crate::exchange::{Carrier, EventContext, Exchange, LaneId};

/// The longest that a piece waits.
const WAIT: Millis = 20;
/// With this much of one answer, there is nothing to gain by waiting for more.
const MOST_BYTES: usize = 16 << 10;
/// For all answers together. They are not counted among the bytes that requests hold.
const MOST_BYTES_IN_ALL: usize = 4 << 20;
/// A worker is busy after a span with this many pieces, which is 2,000 a second. An answer counts at most once in half
/// of `WAIT`, so that a few fast ones do not make it so.
const BUSY_PIECES: u32 = 200;
const SPAN: Millis = 100;

#[derive(Default)]
pub(crate) struct Gathering {
    /// The exchanges that have pieces waiting.
    waiting: Vec<u64>,
    waiting_bytes: usize,
    /// Pieces may wait only while this is set.
    due_at: Option<Millis>,
    span_ends_at: Millis,
    pieces_in_span: u32,
    is_busy: bool,
}

/// One exchange's part in it.
#[derive(Default)]
pub(crate) struct Gathered {
    /// As of the exchange's last event.
    flowing_lane: Option<LaneId>,
    bytes: Vec<u8>,
    counted_at: Millis,
}

impl Gathered {
    /// Comes before every event of the exchange, which therefore hears of all things in their order.
    pub(crate) fn hand_over(&mut self, exchange: &mut Exchange, cx: &mut EventContext) {
        if let Some(lane) = self.flowing_lane.filter(|_| !self.bytes.is_empty()) {
            exchange.stream_piece(Carrier::Lane(lane), &std::mem::take(&mut self.bytes), false, cx);
        }
    }
}

impl Gathering {
    /// Keeps a lane's next `size` bytes, which `take` gives. False if they must go to the exchange at once.
    pub(crate) fn keep(
        &mut self,
        (exchange, gathered): (u64, &mut Gathered),
        lane: LaneId,
        size: usize,
        take: impl FnOnce() -> Vec<u8>,
    ) -> bool {
        let fits = (1..=MOST_BYTES - gathered.bytes.len()).contains(&size) && self.waiting_bytes < MOST_BYTES_IN_ALL;
        if self.due_at.is_none() || gathered.flowing_lane != Some(lane) || !fits {
            return false;
        }
        self.waiting_bytes += size;
        if gathered.bytes.is_empty() {
            self.waiting.push(exchange);
            gathered.bytes = take();
        } else {
            gathered.bytes.extend(take());
        }
        true
    }

    /// Comes after every event of an exchange. While its answer flows, nearly each of those is a piece.
    pub(crate) fn note_event(&mut self, gathered: &mut Gathered, exchange: &Exchange, now: Millis) {
        gathered.flowing_lane = exchange.flowing_lane();
        if gathered.flowing_lane.is_none() || now < gathered.counted_at + WAIT / 2 {
            return;
        }
        gathered.counted_at = now;
        if now >= self.span_ends_at {
            self.is_busy = self.pieces_in_span >= BUSY_PIECES && now < self.span_ends_at + SPAN;
            self.span_ends_at = now + SPAN;
            self.pieces_in_span = 0;
        }
        self.pieces_in_span += 1;
        if self.is_busy {
            self.due_at.get_or_insert(now + WAIT);
        }
    }

    pub(crate) fn due_at(&self) -> Option<Millis> {
        self.due_at
    }

    /// The exchanges whose pieces are to be handed over now.
    pub(crate) fn take_due(&mut self, now: Millis) -> Vec<u64> {
        if self.due_at.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting)
    }
}
