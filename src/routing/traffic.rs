//! What has lately become of one route's requests in one API.

use serde::{Deserialize, Serialize};

use crate::config::Millis;
use crate::store::{Holdings, Tag, WorkerId};

/// How far back "recent" reaches, for requests and for calls.
pub(crate) const RECENT: Millis = 60_000;
const BUCKET: Millis = RECENT / 10;
const MOST_ANSWERERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestResult {
    Answered,
    /// Answered, but not by the first target alone.
    FailedOver,
    /// The gateway had no room for it.
    Refused,
    Unanswered,
    /// Its client gave up before any output.
    Abandoned,
}

impl RequestResult {
    pub(crate) fn is_lost(self) -> bool {
        !matches!(self, Self::Answered | Self::FailedOver)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RequestCounts {
    /// Includes those that failed over.
    pub answered: u64,
    pub failed_over: u64,
    pub refused: u64,
    pub unanswered: u64,
    pub abandoned: u64,
}

impl RequestCounts {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            answered: self.answered.saturating_add(other.answered),
            failed_over: self.failed_over.saturating_add(other.failed_over),
            refused: self.refused.saturating_add(other.refused),
            unanswered: self.unanswered.saturating_add(other.unanswered),
            abandoned: self.abandoned.saturating_add(other.abandoned),
        }
    }

    pub(crate) fn count(&mut self, result: RequestResult) {
        self.failed_over += u64::from(result == RequestResult::FailedOver);
        *match result {
            RequestResult::Answered | RequestResult::FailedOver => &mut self.answered,
            RequestResult::Refused => &mut self.refused,
            RequestResult::Unanswered => &mut self.unanswered,
            RequestResult::Abandoned => &mut self.abandoned,
        } += 1;
    }

    pub(crate) fn lost(self) -> u64 {
        self.refused + self.unanswered + self.abandoned
    }

    pub(crate) fn all(self) -> u64 {
        self.answered + self.lost()
    }

    /// Users stop their own requests all the time, so it takes many more of those.
    pub(crate) fn loses_too_many(self) -> bool {
        let is_share = |lost: u64, one_in: u64| lost >= 3 && lost.saturating_mul(one_in) >= self.all();
        is_share(self.refused + self.unanswered, 20) || is_share(self.lost(), 4)
    }
}

/// The requests that ended within a short time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EndedRequests {
    pub counts: RequestCounts,
    /// How many each target answered.
    pub answerers: Vec<(Tag, u64)>,
}

impl EndedRequests {
    fn add_answers(&mut self, target: Tag, count: u64) {
        let has_room = self.answerers.len() < MOST_ANSWERERS;
        match self.answerers.iter_mut().find(|(known, _)| *known == target) {
            Some((_, sum)) => *sum += count,
            None if has_room => self.answerers.push((target, count)),
            None => {}
        }
    }

    fn add(&mut self, other: &Self) {
        self.counts = self.counts.plus(other.counts);
        other.answerers.iter().for_each(|(target, count)| self.add_answers(*target, *count));
    }
}

/// What one worker has seen since it last wrote.
#[derive(Default)]
pub(crate) struct TrafficBatch {
    ended: EndedRequests,
    has_output: bool,
    lost_in_a_row: u64,
    last_loss: Option<Millis>,
}

impl TrafficBatch {
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_output && self.last_loss.is_none()
    }

    pub(crate) fn note_output(&mut self) {
        self.has_output = true;
        self.lost_in_a_row = 0;
    }

    pub(crate) fn note(&mut self, result: RequestResult, answerer: Option<Tag>, now: Millis) {
        self.ended.counts.count(result);
        if !result.is_lost() {
            self.note_output();
            if let Some(target) = answerer {
                self.ended.add_answers(target, 1);
            }
        } else {
            // A refusal means that the targets are busy with others.
            self.lost_in_a_row += u64::from(result != RequestResult::Refused);
            self.last_loss = Some(now);
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Each with its start.
    buckets: Vec<(Millis, EndedRequests)>,
    pub(crate) total: RequestCounts,
    /// Since any request last had output.
    pub(crate) lost_in_a_row: u64,
    pub(crate) last_loss: Option<Millis>,
    /// The requests that have had no output yet.
    waiting: Holdings,
    /// Since when some have been waiting, and none has had output.
    waiting_since: Option<Millis>,
}

impl Traffic {
    pub(crate) fn add(&mut self, batch: &TrafficBatch, (worker, waiting): (WorkerId, u64), now: Millis) {
        self.buckets.retain(|(start, _)| start + RECENT > now);
        match self.buckets.last_mut() {
            Some((start, newest)) if now < *start + BUCKET => newest.add(&batch.ended),
            _ => self.buckets.push((now, batch.ended.clone())),
        }
        self.total = self.total.plus(batch.ended.counts);
        self.lost_in_a_row = batch.lost_in_a_row + if batch.has_output { 0 } else { self.lost_in_a_row };
        self.last_loss = self.last_loss.max(batch.last_loss);
        let since = self.waiting_since.filter(|_| !batch.has_output && self.waiting.total(now) > 0);
        self.waiting.set(worker, waiting, now);
        self.waiting_since = Some(since.unwrap_or(now));
    }

    pub(crate) fn has_had_requests(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub(crate) fn recent(&self, now: Millis) -> EndedRequests {
        let mut sum = EndedRequests::default();
        self.buckets.iter().filter(|(start, _)| start + RECENT > now).for_each(|(_, ended)| sum.add(ended));
        sum
    }

    /// How many requests wait, and for how long none has had output.
    pub(crate) fn waiting(&self, now: Millis) -> (u64, Millis) {
        (self.waiting.total(now), self.waiting_since.map_or(0, |since| now.saturating_sub(since)))
    }
}
