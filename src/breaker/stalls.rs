//! A hang that only real requests show: streams that stop after their first words, or prompts that get no answer from a
//! target that answers its checks.
//!
//! A check cannot show the end of such a hang either. So now and then a request is copied to the target as a trial.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::evidence::RequestKey;
use super::record::{CopiedRecord, Record};
use crate::clock::Now;
use crate::config::Millis;

/// So many different requests must have stalled, with no progress by any other.
const STALLED_REQUESTS: usize = 3;
/// Without requests there are no trials, and what was seen grows old.
const LAPSES_AFTER: Millis = 600_000;
const SHORTEST_TRIAL: Millis = 60_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stall {
    tenant: u32,
    request: u32,
    since: Millis,
}

/// Enough stalls for a hang.
pub(super) struct Stalled {
    pub since: Millis,
    /// Where all are one tenant's, whose prompts may be the cause.
    pub only_tenant: Option<u32>,
}

/// Of one kind of request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct KindStalls {
    progress_at: Millis,
    /// The first different requests that have stalled since then, and the first of a second tenant.
    requests: Vec<Stall>,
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
    fn only_tenant(&self) -> Option<u32> {
        let first = self.requests.first()?.tenant;
        self.requests.iter().all(|stall| stall.tenant == first).then_some(first)
    }

    fn hung_since(&self, now: Millis) -> Option<Millis> {
        let is_hung = self.requests.len() >= STALLED_REQUESTS && now < self.seen_at + LAPSES_AFTER;
        self.requests.iter().map(|stall| stall.since).min().filter(|_| is_hung)
    }

    fn add_stall(&mut self, stall: Stall, now: Millis) {
        if now >= self.seen_at + LAPSES_AFTER {
            self.requests.clear();
        }
        let is_new = self.requests.iter().all(|known| known.request != stall.request);
        let is_second_tenant = self.only_tenant().is_some_and(|tenant| tenant != stall.tenant);
        if stall.since >= self.progress_at && is_new && (self.requests.len() < STALLED_REQUESTS || is_second_tenant) {
            self.requests.push(stall);
            self.seen_at = now;
        }
    }

    fn add_progress(&mut self, at: Millis) {
        self.progress_at = self.progress_at.max(at);
        self.requests.retain(|stall| stall.since >= at);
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

    pub(super) fn stalled(&self, is_stream: bool, now: Now) -> Option<Stalled> {
        let stalls = self.record.read(now.ms);
        let own = stalls.of(is_stream);
        Some(Stalled { since: own.hung_since(now.ms)?, only_tenant: own.only_tenant() })
    }

    pub(super) fn note_progress(&self, is_stream: bool, now: Now) {
        if is_stream { &self.unwritten_stream } else { &self.unwritten_whole }.set(Some(now.ms));
    }

    pub(super) fn note_stall(&self, is_stream: bool, source: RequestKey, since: Millis, now: Now) {
        let stall = Stall { tenant: source.caller.tenant, request: source.request, since };
        self.update(now, |stalls| stalls.of_mut(is_stream).add_stall(stall, now.ms));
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
