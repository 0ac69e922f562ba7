//! A target that rejects every request, as one with a closed account does in words of its own.
//!
//! Each rejection looks like its caller's mistake. So after a few in a row, a plain request of the gateway's decides.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::target_handle::TargetHandle;
use crate::clock::Now;
use crate::config::{Api, Millis, Target};
use crate::provider::reason::Reason;
use crate::store::Shared;

/// This many different requests, with no answer in between, call for a check. So does one that is rejected for as long.
const DIFFERENT_REQUESTS: usize = 3;
const SAME_REQUEST_FOR: Millis = 30_000;
/// Bounds what a caller who keeps sending bad requests can make the gateway spend on checks.
const CHECK_AT_MOST_EVERY: Millis = 10_000;
const NOTE_ANSWER_EVERY: Millis = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rejections {
    /// What a check asks for: the API and the model of a late answer, or else of the latest rejection.
    answered: Option<(Api, String)>,
    rejected: Option<(Api, String)>,
    /// The first different requests that were rejected from `since` on.
    requests: Vec<u32>,
    since: Millis,
    next_check_at: Millis,
    /// When a check was rejected too.
    down_since: Option<Millis>,
}

impl Rejections {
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
    /// So that a caller who asks for a model or an API that can never answer does not choose what a check asks for.
    pub(crate) fn note_answered_in(&self, api: Api, now: Now) {
        let log = &self.state.rejections;
        if now.ms >= log.next_note_at.get() {
            log.next_note_at.set(now.ms + NOTE_ANSWER_EVERY);
            log.update(|record| record.answered = Some((api, self.config.model.clone())));
        }
    }

    /// Returns whether the target is known to reject everything, so that this one says nothing about the request.
    pub(crate) fn note_rejection(&self, request: u32, api: Api, now: Now) -> bool {
        let log = &self.state.rejections;
        let has_answered_since = |time| self.state.gave_output_since(time);
        let noted = log.update(|record| {
            record.down_since.take_if(|since| has_answered_since(*since));
            if record.requests.is_empty() || has_answered_since(record.since) {
                record.requests.clear();
                record.since = now.ms;
            }
            if record.requests.len() < DIFFERENT_REQUESTS && !record.requests.contains(&request) {
                record.requests.push(request);
            }
            record.rejected = Some((api, self.config.model.clone()));
            (record.down_since.is_some(), record.calls_for_check(now))
        });
        let (is_down, calls_for_check) = noted.unwrap_or_default();
        log.wants_check.set(calls_for_check && !is_down);
        is_down
    }

    /// The target with the model to ask for, and the API to ask in. Only one worker gets them at a time.
    pub(crate) fn claim_deciding_check(&self, now: Now) -> Option<(Self, Api)> {
        let log = &self.state.rejections;
        if !log.wants_check.get() {
            return None;
        }
        let serves = |(api, model): &(Api, String)| {
            self.config.provider.apis.contains(api) && (self.config.passes_model || *model == self.config.model)
        };
        let claimed = log.update(|record| {
            let is_wanted = record.calls_for_check(now) && !self.state.gave_output_since(record.since);
            log.wants_check.set(is_wanted && now.ms < record.next_check_at);
            (is_wanted && now.ms >= record.next_check_at).then(|| {
                record.next_check_at = now.ms + CHECK_AT_MOST_EVERY;
                record.requests.clear();
                record.answered.clone().filter(serves).or_else(|| record.rejected.clone())
            })?
        });
        let (api, model) = claimed.flatten()?;
        let with_model = |config: &Arc<Target>| {
            if config.passes_model { Arc::new(config.for_model(&model)) } else { Arc::clone(config) }
        };
        Some((Self { config: with_model(&self.config), ..self.clone() }, api))
    }

    /// The deciding check was rejected.
    pub(crate) fn note_rejects_everything(&self, rng: &mut fastrand::Rng, now: Now) {
        self.state.rejections.update(|record| record.down_since = Some(now.ms));
        self.state.trip(Reason::ProviderError, rng, now);
        log::error!("target {} rejects every request, and the gateway's own check too", self.config.name);
    }
}
