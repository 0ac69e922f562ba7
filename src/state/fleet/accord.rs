//! Keeps one breaker in step with the fleet's record of its target.
//!
//! What the breaker did by itself goes into `known`, which is offered to Redis until the two agree. What another
//! instance did is applied to the breaker once, when it arrives. So the breaker can always go its own way in between.

use serde::{Deserialize, Serialize};

use super::record::{Opening, Order, Pause, Probing, TargetRecord, Verdict};
use crate::config::{BreakerSettings, Millis};
use crate::policy::Reason;
use crate::policy::breaker::{Breaker, Change, Circuit, Position, ProbeLimit};

/// With little traffic, requests may keep missing the instances that have a turn. After this long, all have one.
const UNPROBED_FOR: Millis = 10_000;
/// An instance that opens again this soon, without having closed the breaker itself, keeps that to itself.
const DOUBTED_FOR: Millis = 60_000;
const KEEP_ORDER_EVERY: Millis = 86_400_000;

/// The instance and the moment from which a merge is made.
#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub instance: &'a str,
    pub instances: u64,
    pub connected: bool,
    pub epoch: u64,
    pub now: Millis,
    pub redis_now: u64,
    pub patience: Millis,
    pub settings: BreakerSettings,
}

impl Viewpoint<'_> {
    fn on_redis_clock(&self, local: Millis) -> u64 {
        self.redis_now.saturating_add(local.saturating_sub(self.now))
    }

    fn time_until(&self, redis_time: u64) -> Millis {
        redis_time.saturating_sub(self.redis_now)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accord {
    /// The record as Redis last gave it, as text and as read, and in which epoch.
    text: String,
    stored: TargetRecord,
    epoch: u64,
    known: TargetRecord,
    noted: Position,
    /// When the breaker last opened by itself, and last rested for a refused key. The fault may be this instance's own.
    opened_at: Option<Millis>,
    refused_at: Option<Millis>,
}

fn may_be_the_network(reason: Reason) -> bool {
    matches!(reason, Reason::Connect | Reason::Reset | Reason::Timeout | Reason::BrokenStream)
}

fn is_unresolved(trouble: Option<Millis>, breaker: &Breaker) -> bool {
    trouble.is_some_and(|at| !breaker.gave_output_since(at))
}

impl Accord {
    /// Merges both ways. `text` is the record, if Redis has just given it. Returns how the breaker changed.
    pub fn merge(&mut self, breaker: &mut Breaker, text: Option<&str>, view: &Viewpoint) -> Vec<Change> {
        self.note_verdict(breaker, view);
        self.note_rest(breaker, view);
        self.note_order(breaker, view);
        if self.epoch != view.epoch {
            (self.text, self.stored, self.epoch) = (String::new(), TargetRecord::default(), view.epoch);
        }
        let mut changes = Vec::new();
        if let Some(text) = text {
            (self.text, self.stored) = (text.to_owned(), serde_json::from_str(text).unwrap_or_default());
            changes.extend(self.follow_order(breaker));
            changes.extend(self.follow_verdict(breaker, view));
            changes.extend(self.follow_rest(breaker, view));
        }
        changes.extend(breaker.follow_successes(self.probing().successes, view.now));
        breaker.limit_probes(self.probe_limit(view));
        self.noted = breaker.position();
        changes
    }

    /// The text that Redis should have and the one to put in its place, if there is anything to tell.
    pub fn offer(&self, breaker: &Breaker, view: &Viewpoint) -> Option<(String, String)> {
        let record = TargetRecord { probing: self.wanted_probing(breaker, view), ..self.known.clone() };
        (record != self.stored).then(|| Some((self.text.clone(), serde_json::to_string(&record).ok()?)))?
    }

    fn note_verdict(&mut self, breaker: &Breaker, view: &Viewpoint) {
        let (trip, known) = (breaker.position().trip, &self.known.verdict);
        let is_mine = known.by == view.instance;
        let at = view.redis_now.max(known.at.saturating_add(1));
        let verdict = |open| Verdict { at, by: view.instance.to_owned(), open };
        match trip {
            _ if trip == self.noted.trip => {}
            None if known.open.is_some() => (self.known.verdict, self.opened_at) = (verdict(None), None),
            None => {}
            Some((_, failed_probes)) => {
                let reason = breaker.last_failure().unwrap_or(Reason::ProviderError);
                let memory = DOUBTED_FOR.max(2 * (view.settings.max_recovery_timeout + view.settings.jitter));
                let is_doubted =
                    is_unresolved(self.opened_at, breaker) || self.opened_at.is_some_and(|at| view.now < at + memory);
                let repeats_itself = is_doubted && (is_mine || known.open.is_none());
                if !repeats_itself {
                    let until = view.on_redis_clock(breaker.open_until().unwrap_or(view.now));
                    self.known.verdict = verdict(Some(Opening { until, failed_probes, reason }));
                }
                self.opened_at = Some(view.now);
            }
        }
        // An instance that reaches neither Redis nor the target has learnt nothing about the target.
        let known = &self.known.verdict;
        let out_of_reach = known.by == view.instance && known.open.is_some_and(|open| may_be_the_network(open.reason));
        if out_of_reach && !view.connected {
            self.known.verdict = self.stored.verdict.clone();
        }
    }

    fn note_rest(&mut self, breaker: &Breaker, view: &Viewpoint) {
        let rest = breaker.position().rest;
        if rest == self.noted.rest {
            return;
        }
        let Some(rest) = rest else {
            return self.known.rest = self.known.rest.map(|pause| Pause { lifted: true, ..pause });
        };
        if rest.reason == Reason::Auth {
            let repeats_itself = is_unresolved(self.refused_at, breaker);
            self.refused_at = Some(view.now);
            if repeats_itself {
                return;
            }
        }
        let round = self.known.rest.map_or(0, |pause| pause.round.saturating_add(pause.lifted.into()));
        self.known.rest =
            Some(Pause { round, until: view.on_redis_clock(rest.until), lifted: false, reason: rest.reason });
    }

    fn note_order(&mut self, breaker: &Breaker, view: &Viewpoint) {
        let order = &mut self.known.order;
        if breaker.forced() != self.noted.forced {
            let at = view.redis_now.max(order.at.saturating_add(1));
            *order = Order { at, forced: breaker.forced(), kept_at: at };
        } else if order.forced.is_some() && view.redis_now > order.kept_at.saturating_add(KEEP_ORDER_EVERY) {
            order.kept_at = view.redis_now;
        }
    }

    fn follow_order(&mut self, breaker: &mut Breaker) -> Option<Change> {
        let theirs = self.stored.order;
        (theirs.at >= self.known.order.at).then(|| {
            self.known.order = theirs;
            breaker.force(theirs.forced)
        })?
    }

    fn follow_verdict(&mut self, breaker: &mut Breaker, view: &Viewpoint) -> Option<Change> {
        let (ours, theirs) = (&self.known.verdict, &self.stored.verdict);
        // In an outage many instances open at once, and the first to say so speaks for all.
        let says_the_same = ours
            .open
            .zip(theirs.open)
            .is_some_and(|(ours, theirs)| ours.failed_probes == theirs.failed_probes && theirs.until > view.redis_now);
        if ours == theirs || (ours.at > theirs.at && !says_the_same) {
            return None;
        }
        let was_open = ours.open.is_some();
        self.known.verdict = theirs.clone();
        match theirs.open {
            Some(open) => {
                let longest = view.settings.max_recovery_timeout + view.settings.jitter;
                let until = view.now + view.time_until(open.until).min(longest);
                breaker.follow_opening(until, open.failed_probes, open.reason, view.now)
            }
            None if was_open => breaker.follow_closing(view.now),
            None => None,
        }
    }

    fn follow_rest(&mut self, breaker: &mut Breaker, view: &Viewpoint) -> Option<Change> {
        let ours = self.known.rest;
        let theirs = self.stored.rest.filter(|theirs| ours.is_none_or(|ours| theirs.rank() >= ours.rank()))?;
        self.known.rest = Some(theirs);
        if ours == Some(theirs) {
            return None;
        }
        if theirs.lifted {
            breaker.lift_rest();
            return None;
        }
        let length = Some(view.time_until(theirs.until)).filter(|length| *length > 0)?;
        breaker.rest(theirs.reason, length, view.now)
    }

    fn probing(&self) -> Probing {
        if self.known.verdict == self.stored.verdict { self.stored.probing.clone() } else { Probing::default() }
    }

    fn probe_limit(&self, view: &Viewpoint) -> Option<ProbeLimit> {
        let open = self.known.verdict.open.filter(|_| view.connected && view.instances > 1)?;
        let (probing, lapses) = (self.probing(), view.now + view.patience);
        let unprobed = view.redis_now > open.until.max(probing.last_at).saturating_add(UNPROBED_FOR);
        // A probe begins only in the first half of a turn, which leaves time to lengthen the turn for it.
        let turn = probing.turns.get(view.instance).map_or(0, |until| view.time_until(*until));
        let usable = if unprobed { view.patience } else { turn.saturating_sub(view.patience / 2) };
        Some(ProbeLimit { turn_ends: if usable > 0 { view.now.saturating_add(usable) } else { 0 }, lapses })
    }

    fn wanted_probing(&self, breaker: &Breaker, view: &Viewpoint) -> Probing {
        let mut probing = self.probing();
        let Some(open) = self.known.verdict.open.filter(|_| breaker.circuit(view.now) == Circuit::HalfOpen) else {
            return probing;
        };
        let (in_flight, successes) = breaker.probes(view.now);
        probing.successes = probing.successes.max(successes);
        // Instances that have not failed with the target go first.
        let delay = if is_unresolved(self.opened_at, breaker) { view.patience / 3 } else { 0 };
        let wanted = breaker.probe_wanted_since(view.now.saturating_sub(view.patience / 3))
            && view.redis_now >= open.until.saturating_add(delay);
        let left = probing.turns.get(view.instance).map_or(0, |until| view.time_until(*until));
        let taken = probing.turns.values().filter(|until| **until > view.redis_now).count() as u64;
        let is_due = if left > 0 { left < view.patience * 3 / 4 } else { taken < view.settings.half_open_max_calls };
        if is_due && (wanted || in_flight > 0) {
            probing.turns.retain(|_, until| *until > view.redis_now);
            probing.turns.insert(view.instance.to_owned(), view.redis_now + view.patience);
            probing.last_at = if in_flight > 0 { view.redis_now } else { probing.last_at };
        }
        probing
    }
}
