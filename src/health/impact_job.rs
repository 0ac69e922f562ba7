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
    /// What decided the timeline's claims when the waiting requests were last compared with it.
    compared_with: Vec<(u64, u64, Option<u64>, usize)>,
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

    /// Only the last `new` requests need a look, unless an incident has begun, spread or reopened.
    fn has_any_to_count(&mut self, new: usize, worker: &Worker) -> bool {
        let timeline = Timeline::read(&worker.shared);
        let claims = timeline.entries.iter().map(|it| (it.id, it.counts_from, it.summary.ended, it.members.len()));
        let before = std::mem::replace(&mut self.compared_with, claims.collect());
        let mut unseen = self.waiting.iter().rev().take(if before == self.compared_with { new } else { usize::MAX });
        unseen.any(|(request, subjects)| timeline.owner_of(request, subjects).is_some())
    }
}

impl Job for ImpactJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, _: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + COUNT_EVERY;
        let affected = worker.history.take_affected();
        let new = affected.len();
        affected.into_iter().for_each(|request| self.add(request));
        while self.waiting.front().is_some_and(|(oldest, _)| oldest.ended + COUNTS_FOR <= now.unix_ms) {
            self.waiting.pop_front();
        }
        if !self.waiting.is_empty() && self.has_any_to_count(new, worker) {
            let count_all = |timeline: &mut Timeline| -> Vec<bool> {
                self.waiting.iter().map(|(request, subjects)| timeline.count(request, subjects)).collect()
            };
            let Some(counted) = Timeline::update(worker, count_all) else {
                self.compared_with.clear();
                return None;
            };
            let mut counted = counted.into_iter();
            self.waiting.retain(|_| counted.next() != Some(true));
        }
        None
    }

    fn callout_ended(&mut self, _: Option<Reply>, _: &Gateway, _: &mut Worker, _: Now) {}
}
