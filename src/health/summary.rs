//! One incident as it is told afterwards: what failed and when, and what that did to requests.
//!
//! An archive stores it as JSON, which later releases must open: add fields with defaults, and change none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::history::{AffectedRequest, OTHER};
use crate::routing::RequestCounts;

const MOST_CAUSES: usize = 10;
/// Of routes, of tenants and of answering targets.
const MOST_NAMED: usize = 50;

/// All times here are Unix milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IncidentSummary {
    pub started: u64,
    pub ended: Option<u64>,
    /// When it was last known to last. This is its end if its gateway stopped first.
    pub seen_at: u64,
    /// The first few.
    pub causes: Vec<Cause>,
    /// Of the subjects that had a problem.
    pub subjects: u64,
    pub impact: Impact,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cause {
    /// Such as `Target a`.
    pub subject: String,
    /// The kind of its failures, where that is known. A subject that fails in another way is another cause.
    pub reason: Option<String>,
    pub text: String,
    /// The provider's, for the admin only. They can quote a prompt, so no archive gets them.
    pub words: Option<String>,
    /// The text is that of the gravest moment, and of the latest among equals.
    pub gravity: u8,
    pub started: u64,
    pub ended: Option<u64>,
}

/// How many requests were saved, and how many lost, by a name that they have in common.
pub(crate) type Touched = BTreeMap<String, (u64, u64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Impact {
    /// Only those that failed over or were lost.
    pub requests: RequestCounts,
    pub routes: Touched,
    pub tenants: Touched,
    pub answered_by: Touched,
    /// In nanodollars. A cheaper fallback makes it negative.
    pub extra_cost: i64,
    /// The saved requests that `extra_cost` leaves out, for want of a price.
    pub unpriced: u64,
}

fn touch(touched: &mut Touched, name: &str, (saved, lost): (u64, u64)) {
    let name = if touched.len() < MOST_NAMED || touched.contains_key(name) { name } else { OTHER };
    let counts = touched.entry(name.to_owned()).or_default();
    *counts = (counts.0.saturating_add(saved), counts.1.saturating_add(lost));
}

impl Impact {
    pub(super) fn count(&mut self, request: &AffectedRequest) {
        let is_lost = request.result.is_lost();
        let one = if is_lost { (0, 1) } else { (1, 0) };
        self.requests.count(request.result);
        touch(&mut self.routes, &request.route, one);
        request.tenant.iter().for_each(|name| touch(&mut self.tenants, name, one));
        request.answerer.iter().for_each(|name| touch(&mut self.answered_by, name, one));
        self.extra_cost = self.extra_cost.saturating_add(request.extra_cost.unwrap_or(0));
        self.unpriced += u64::from(!is_lost && request.extra_cost.is_none());
    }

    fn add(&mut self, other: &Self) {
        self.requests = self.requests.plus(other.requests);
        let lists = [
            (&mut self.routes, &other.routes),
            (&mut self.tenants, &other.tenants),
            (&mut self.answered_by, &other.answered_by),
        ];
        for (own, others) in lists {
            others.iter().for_each(|(name, counts)| touch(own, name, *counts));
        }
        self.extra_cost = self.extra_cost.saturating_add(other.extra_cost);
        self.unpriced = self.unpriced.saturating_add(other.unpriced);
    }
}

/// `None` lasts, and so is the later.
fn later_end(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    Some(one?.max(other?))
}

impl Cause {
    fn is_same_as(&self, other: &Self) -> bool {
        self.subject == other.subject
            && (self.reason == other.reason || self.reason.is_none() || other.reason.is_none())
    }

    fn take_news_from(&mut self, other: &Self) {
        if other.gravity >= self.gravity {
            self.gravity = other.gravity;
            self.text.clone_from(&other.text);
        }
        self.reason = self.reason.take().or_else(|| other.reason.clone());
        self.words = other.words.clone().or(self.words.take());
    }
}

impl IncidentSummary {
    /// Takes in what is wrong with one subject now.
    pub(super) fn note(&mut self, current: &Cause, now: u64) {
        let lasting = |cause: &Cause| cause.ended.is_none() && cause.is_same_as(current);
        if let Some(cause) = self.causes.iter_mut().find(|cause| lasting(cause)) {
            return cause.take_news_from(current);
        }
        let earlier = self.causes.iter().rposition(|cause| cause.subject == current.subject);
        self.end_causes(|subject| subject == current.subject, now);
        let is_back = |cause: &&mut Cause| cause.subject == current.subject && cause.reason == current.reason;
        if let Some(cause) = self.causes.iter_mut().find(is_back) {
            cause.ended = None;
            return cause.take_news_from(current);
        }
        if let Some(earlier) = earlier.filter(|_| self.causes.len() >= MOST_CAUSES) {
            self.causes.remove(earlier);
        }
        if self.causes.len() < MOST_CAUSES {
            let started = if earlier.is_some() { now } else { current.started };
            self.causes.push(Cause { started, ..current.clone() });
        }
    }

    pub(super) fn end_causes(&mut self, is_over: impl Fn(&str) -> bool, now: u64) {
        for cause in self.causes.iter_mut().filter(|cause| is_over(&cause.subject)) {
            cause.ended.get_or_insert(now);
        }
    }

    pub(crate) fn subjects_left_out(&self) -> u64 {
        let is_first = |(position, cause): &(usize, &Cause)| {
            self.causes.iter().take(*position).all(|earlier| earlier.subject != cause.subject)
        };
        self.subjects.saturating_sub(self.causes.iter().enumerate().filter(is_first).count() as u64)
    }

    /// Whether two gateways, or two runs, have seen the same trouble with at most this `gap` between.
    pub(super) fn is_same_trouble(&self, other: &Self, gap: u64) -> bool {
        let reaches =
            |one: &Self, other: &Self| one.ended.is_none_or(|ended| other.started <= ended.saturating_add(gap));
        let shares_subject = || self.causes.iter().any(|one| other.causes.iter().any(|it| it.subject == one.subject));
        reaches(self, other) && reaches(other, self) && shares_subject()
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.started = self.started.min(other.started);
        self.ended = later_end(self.ended, other.ended);
        self.subjects = self.subjects.max(other.subjects);
        self.impact.add(&other.impact);
        for cause in &other.causes {
            let has_room = self.causes.len() < MOST_CAUSES;
            match self.causes.iter_mut().find(|own| own.is_same_as(cause)) {
                Some(own) => {
                    own.started = own.started.min(cause.started);
                    own.ended = later_end(own.ended, cause.ended);
                    own.take_news_from(cause);
                }
                None if has_room => self.causes.push(cause.clone()),
                None => {}
            }
        }
    }
}
