//! Each VM counts its own affected requests into the incidents that they belong to.
//!
//! The first failures come before their incident is seen, so a request that belongs to none is kept for a while.

use std::collections::VecDeque;

use super::causes::{route_subject, target_subject};
use super::timeline::{COUNTS_FOR, Timeline};
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::history::AffectedRequest;
use crate::store::{Tag, tag};
use crate::syntax::message::{Callout, Reply};

const COUNT_EVERY: Millis = 100;
const MOST_WAITING: usize = 16_384;

#[derive(Default)]
pub(crate) struct ImpactJob {
    wake_at: Millis,
    /// Oldest first, each with the subjects whose problem it may have met.
    waiting: VecDeque<(AffectedRequest, Vec<Tag>)>,
}

impl ImpactJob {
    fn add(&mut self, request: AffectedRequest) {
        let subjects = request.left.iter().map(|name| target_subject(name)).chain([route_subject(&request.route)]);
        let subjects = subjects.map(|subject| tag(&subject)).collect();
        if self.waiting.len() >= MOST_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back((request, subjects));
    }

    fn has_any_to_count(&self, worker: &Worker) -> bool {
        let Some((oldest, _)) = self.waiting.front() else { return false };
        let mut timeline = Timeline::read(&worker.shared);
        timeline.entries.retain(|entry| entry.summary.ended.is_none_or(|ended| ended + COUNTS_FOR > oldest.ended));
        self.waiting.iter().any(|(request, subjects)| timeline.owner_of(request, subjects).is_some())
    }
}

impl Job for ImpactJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, _: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + COUNT_EVERY;
        worker.history.take_affected().into_iter().for_each(|request| self.add(request));
        while self.waiting.front().is_some_and(|(oldest, _)| oldest.ended + COUNTS_FOR <= now.unix_ms) {
            self.waiting.pop_front();
        }
        if self.has_any_to_count(worker) {
            let count_all = |timeline: &mut Timeline| -> Vec<bool> {
                self.waiting.iter().map(|(request, subjects)| timeline.count(request, subjects)).collect()
            };
            let mut counted = Timeline::update(worker, count_all)?.into_iter();
            self.waiting.retain(|_| counted.next() != Some(true));
        }
        None
    }

    fn callout_ended(&mut self, _: Option<Reply>, _: &Gateway, _: &mut Worker, _: Now) {}
}
