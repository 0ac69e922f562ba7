//! A target that rejects every request, as one with a closed account does in words of its own.
//!
//! Each rejection looks like its caller's mistake. So after a few in a row, a plain request of the gateway's decides.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::target_handle::TargetHandle;
use crate::clock::Now;
use crate::config::{Api, Millis};
use crate::provider::reason::Reason;
use crate::store::Shared;

/// This many different requests, with no answer in between, call for a check. So does one that is rejected for as long.
const DIFFERENT_REQUESTS: usize = 3;
const SAME_REQUEST_FOR: Millis = 30_000;
/// Bounds what a caller who keeps sending bad requests can make the gateway spend on checks.
const CHECK_AT_MOST_EVERY: Millis = 10_000;
/// One model may refuse every plain request, as one for audio does. This many speak for a target that passes any through.
const MODELS_DOWN: usize = 2;
const NOTE_ANSWER_EVERY: Millis = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rejections {
    /// The API of a late answer.
    answered: Option<Api>,
    /// The API and the model of the latest rejection.
    rejected: Option<(Api, String)>,
    /// The first different requests that were rejected from `since` on.
    requests: Vec<u32>,
    since: Millis,
    next_check_at: Millis,
    /// The checks that were rejected too, and when the last of them was.
    down: Vec<(Api, String)>,
    down_at: Millis,
}

impl Rejections {
    /// `has_answered` says whether the target has answered since the first of them.
    fn add(&mut self, request: u32, has_answered: bool, now: Now) {
        if self.requests.is_empty() || has_answered {
            self.requests.clear();
            self.since = now.ms;
        }
        if self.requests.len() < DIFFERENT_REQUESTS && !self.requests.contains(&request) {
            self.requests.push(request);
        }
    }

    fn calls_for_check(&self, now: Now) -> bool {
        self.requests.len() >= DIFFERENT_REQUESTS
            || (!self.requests.is_empty() && now.ms >= self.since + SAME_REQUEST_FOR)
    }
}

/// One worker's side of the record.
pub(crate) struct RejectionLog {
    shared: Rc<Shared>,
    key: String,
    next_note_at: Cell<Millis>,
    /// A rejection on this worker has called for a check.
    pub wants_check: Cell<bool>,
}

impl RejectionLog {
    pub(crate) fn new(shared: &Rc<Shared>, target: &str) -> Self {
        let key = format!("fusebox/rejections/{target}");
        Self { shared: Rc::clone(shared), key, next_note_at: Cell::default(), wants_check: Cell::default() }
    }

    fn update<T>(&self, change: impl FnMut(&mut Rejections) -> T) -> Option<T> {
        self.shared.update(&self.key, change)
    }
}

impl TargetHandle {
    /// So that a caller who uses an API in which the model can never answer does not choose the API of a check.
    pub(crate) fn note_answered_in(&self, api: Api, now: Now) {
        let log = &self.state.rejections;
        if now.ms >= log.next_note_at.get() {
            log.next_note_at.set(now.ms + NOTE_ANSWER_EVERY);
            log.update(|record| record.answered = Some(api));
        }
    }

    /// The API of a late answer, where that holds for all its calls.
    pub(crate) fn answered_api(&self) -> Option<Api> {
        let log = &self.state.rejections;
        self.api_known_from(&log.shared.read(&log.key))
    }

    /// Whether its model does this API's kind of work, which is text or one task.
    pub(crate) fn is_known_for(&self, api: Api) -> bool {
        let by_answer = self.answered_api().map(Api::task);
        by_answer.unwrap_or_else(|| self.config.task()) == api.task()
    }

    /// One model's API says nothing about another's.
    fn api_known_from(&self, record: &Rejections) -> Option<Api> {
        record.answered.filter(|api| !self.config.passes_model && self.config.serves(*api))
    }

    /// Returns whether the target is known to reject everything, so that this one says nothing about the request.
    pub(crate) fn note_rejection(&self, request: u32, api: Api, now: Now) -> bool {
        let log = &self.state.rejections;
        let has_answered_since = |time| self.state.whole.gave_output_since(time);
        let noted = log.update(|record| {
            if has_answered_since(record.down_at) {
                record.down.clear();
            }
            record.add(request, has_answered_since(record.since), now);
            let rejected = (api, self.config.model.clone());
            let enough = if self.config.passes_model { MODELS_DOWN } else { 1 };
            let is_down = record.down.len() >= enough || record.down.contains(&rejected);
            record.rejected = Some(rejected);
            (is_down, record.calls_for_check(now))
        });
        let (is_down, calls_for_check) = noted.unwrap_or_default();
        log.wants_check.set(calls_for_check && !is_down);
        is_down
    }

    /// The same in an API where no check can decide. Returns whether the target may be rejecting everything.
    pub(crate) fn note_unchecked_rejection(&self, request: u32, now: Now) -> bool {
        let noted = self.state.rejections.update(|record| {
            record.add(request, self.state.whole.gave_output_since(record.since), now);
            record.requests.len() >= DIFFERENT_REQUESTS
        });
        noted.unwrap_or_default()
    }

    /// Whether this model's requests and checks have all been rejected, and no other model has answered since.
    pub(super) fn is_known_to_reject(&self, model: &str) -> bool {
        let log = &self.state.rejections;
        let record: Rejections = log.shared.read(&log.key);
        record.down.iter().any(|(_, down)| down == model) && !self.state.whole.gave_output_since(record.down_at)
    }

    /// The target with the model to ask for, and the API to ask in. Only one worker gets them at a time.
    pub(crate) fn claim_deciding_check(&self, now: Now) -> Option<(Self, Api)> {
        let log = &self.state.rejections;
        if !log.wants_check.get() || self.out_for_maintenance(now).is_some() {
            return None;
        }
        let claimed = log.update(|record| {
            let is_wanted = record.calls_for_check(now) && !self.state.whole.gave_output_since(record.since);
            log.wants_check.set(is_wanted && now.ms < record.next_check_at);
            (is_wanted && now.ms >= record.next_check_at).then(|| {
                record.next_check_at = now.ms + CHECK_AT_MOST_EVERY;
                record.requests.clear();
                let (api, model) = record.rejected.clone()?;
                Some((self.api_known_from(record).unwrap_or(api), model))
            })?
        });
        let (api, model) = claimed.flatten()?;
        Some((if self.config.passes_model { self.for_model(&model) } else { self.clone() }, api))
    }

    /// The deciding check was rejected. A model that a client chose may only refuse plain requests, so it stays usable.
    pub(crate) fn note_rejected_check(&self, api: Api, rng: &mut fastrand::Rng, now: Now) {
        self.state.rejections.update(|record| {
            record.down.truncate(MODELS_DOWN - 1);
            record.down.push((api, self.config.model.clone()));
            record.down_at = now.ms;
        });
        if !self.config.passes_model {
            self.state.whole.trip(Reason::ProviderError, rng, now);
        }
        log::error!("target {} has rejected requests in a row, and the gateway's own check too", self.config.name);
    }
}
