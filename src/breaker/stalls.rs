//! A hang that only real requests show: streams that stop after their first words, or prompts that get no answer from a
//! target that answers its checks.
//!
//! A check cannot show the end of such a hang either. So now and then a request is copied to the target as a trial.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::record::{CopiedRecord, Record};
use crate::clock::Now;
use crate::config::Millis;

/// So many different requests must have stalled, with no progress by any other.
const STALLED_REQUESTS: usize = 3;
/// Without requests there are no trials, and what was seen grows old.
const LAPSES_AFTER: Millis = 600_000;
const SHORTEST_TRIAL: Millis = 60_000;

/// Of one kind of request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct KindStalls {
    progress_at: Millis,
    /// The requests that have stalled since then, each with the start of its stall.
    requests: Vec<(u32, Millis)>,
    /// The last stall or trial.
    seen_at: Millis,
}

/// Of whole replies, and of streams.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stalls([KindStalls; 2]);

impl Stalls {
    fn of(&self, is_stream: bool) -> &KindStalls {
        let [whole, stream] = &self.0;
        if is_stream { stream } else { whole }
    }

    fn of_mut(&mut self, is_stream: bool) -> &mut KindStalls {
        let [whole, stream] = &mut self.0;
        if is_stream { stream } else { whole }
    }
}

impl KindStalls {
    fn hung_since(&self, now: Millis) -> Option<Millis> {
        let is_hung = self.requests.len() >= STALLED_REQUESTS && now < self.seen_at + LAPSES_AFTER;
        self.requests.iter().map(|(_, since)| *since).min().filter(|_| is_hung)
    }

    fn add_stall(&mut self, request: u32, since: Millis, now: Millis) {
        if now >= self.seen_at + LAPSES_AFTER {
            self.requests.clear();
        }
        let is_new = self.requests.iter().all(|(known, _)| *known != request);
        if since >= self.progress_at && is_new && self.requests.len() < STALLED_REQUESTS {
            self.requests.push((request, since));
            self.seen_at = now;
        }
    }

    fn add_progress(&mut self, at: Millis) {
        self.progress_at = self.progress_at.max(at);
        self.requests.retain(|(_, since)| *since >= at);
    }

    /// The timeout of a trial, if one is due. It grows with the hang, so that a model which has only become slow gets
    /// to finish one. So does the time between two, which bounds the trials under way.
    fn trial(&self, now: Millis) -> Option<Millis> {
        let age = now.saturating_sub(self.hung_since(now)?);
        (now >= self.seen_at + (age / 5).clamp(5_000, 30_000)).then(|| age.saturating_mul(2).max(SHORTEST_TRIAL))
    }
}

/// One worker's side of the record. It writes progress with each flush.
pub(super) struct StallLog {
    record: CopiedRecord<Stalls>,
    unwritten_whole: Cell<Option<Millis>>,
    unwritten_stream: Cell<Option<Millis>>,
}

impl StallLog {
    pub(super) fn new(record: Record<Stalls>) -> Self {
        Self { record: CopiedRecord::new(record), unwritten_whole: Cell::default(), unwritten_stream: Cell::default() }
    }

    pub(super) fn hung_since(&self, is_stream: bool, now: Now) -> Option<Millis> {
        self.record.read(now.ms).of(is_stream).hung_since(now.ms)
    }

    pub(super) fn note_progress(&self, is_stream: bool, now: Now) {
        if is_stream { &self.unwritten_stream } else { &self.unwritten_whole }.set(Some(now.ms));
    }

    pub(super) fn note_stall(&self, is_stream: bool, request: u32, since: Millis, now: Now) {
        self.update(now, |stalls| stalls.of_mut(is_stream).add_stall(request, since, now.ms));
    }

    /// Returns its timeout. Only one worker gets each.
    pub(super) fn claim_trial(&self, is_stream: bool, now: Now) -> Option<Millis> {
        self.record.read(now.ms).of(is_stream).trial(now.ms)?;
        self.update(now, |stalls| {
            let own = stalls.of_mut(is_stream);
            own.trial(now.ms).inspect(|_| own.seen_at = now.ms)
        })?
    }

    /// An operator has declared the target well.
    pub(super) fn forget(&self, now: Now) {
        self.update(now, |stalls| stalls.0.iter_mut().for_each(|own| own.add_progress(now.ms)));
    }

    pub(super) fn flush(&self, now: Now) {
        if self.unwritten_whole.get().or(self.unwritten_stream.get()).is_some() {
            self.update(now, |_| {});
        }
    }

    fn update<T>(&self, now: Now, mut change: impl FnMut(&mut Stalls) -> T) -> Option<T> {
        let progress = [self.unwritten_whole.take(), self.unwritten_stream.take()];
        self.record.update(now.ms, |stalls| {
            for (own, at) in stalls.0.iter_mut().zip(progress) {
                at.into_iter().for_each(|at| own.add_progress(at));
            }
            change(stalls)
        })
    }
}
