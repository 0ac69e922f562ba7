//! Keeps one breaker in step with the fleet's record of its target.
//!
//! What the breaker did by itself goes into `known`, which is offered to Redis until the two agree. What another
//! instance did is applied to the breaker once, when it arrives. So the breaker can always go its own way in between.

use serde::{Deserialize, Serialize};

use super::record::{OpenPeriod, Override, Probing, SharedCooldown, TargetRecord, Transition, is_readable};
use crate::breaker::{Breaker, BreakerSnapshot, Change, Circuit, ProbeLimit};
use crate::config::{BreakerSettings, Millis};
use crate::provider::reason::Reason;

/// With little traffic, requests may keep missing the instances that have a turn. After this long, all have one.
const UNPROBED_FOR: Millis = 10_000;
/// An instance that opens again this soon, without having closed the breaker itself, keeps that to itself.
const SUSPECT_FOR: Millis = 60_000;
const RENEW_OVERRIDE_EVERY: Millis = 86_400_000;

/// The instance and the moment from which a merge is made.
#[derive(Clone, Copy)]
pub(crate) struct BreakerSyncContext<'a> {
    pub instance: &'a str,
    pub instances: u64,
    pub connected: bool,
    pub epoch: u64,
    pub now: Millis,
    pub redis_now: u64,
    /// How long an instance may go without a sync.
    pub disconnect_after: Millis,
    pub settings: BreakerSettings,
}

impl BreakerSyncContext<'_> {
    fn on_redis_clock(&self, local: Millis) -> u64 {
        self.redis_now.saturating_add(local.saturating_sub(self.now))
    }

    fn time_until(&self, redis_time: u64) -> Millis {
        redis_time.saturating_sub(self.redis_now)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakerSync {
    /// The record as Redis last gave it, as text and as read, and in which epoch.
    text: String,
    stored: TargetRecord,
    epoch: u64,
    known: TargetRecord,
    noted: BreakerSnapshot,
    /// When the breaker last opened by itself, and last began a cooldown for a refused key. The fault may be this instance's own.
    opened_at: Option<Millis>,
    refused_at: Option<Millis>,
}

fn may_be_the_network(reason: Reason) -> bool {
    matches!(reason, Reason::Connect | Reason::Reset | Reason::Timeout | Reason::BrokenStream)
}

fn is_unresolved(failed_at: Option<Millis>, breaker: &Breaker) -> bool {
    failed_at.is_some_and(|at| !breaker.gave_output_since(at))
}

impl BreakerSync {
    /// Merges both ways. `text` is the record, if Redis has just given it. Returns how the breaker changed.
    pub(crate) fn merge(
        &mut self,
        breaker: &mut Breaker,
        text: Option<&str>,
        context: &BreakerSyncContext,
    ) -> Vec<Change> {
        self.note_transition(breaker, context);
        self.note_cooldown(breaker, context);
        self.note_override(breaker, context);
        if self.epoch != context.epoch {
            self.text = String::new();
            self.stored = TargetRecord::default();
            self.epoch = context.epoch;
        }
        let mut changes = Vec::new();
        if let Some(text) = text {
            self.text = text.to_owned();
        }
        let received = text.and_then(|text| {
            if text.is_empty() { Some(TargetRecord::default()) } else { serde_json::from_str(text).ok() }
        });
        if let Some(record) = received {
            self.stored = record;
            changes.extend(self.follow_override(breaker));
            changes.extend(self.follow_transition(breaker, context));
            changes.extend(self.follow_cooldown(breaker, context));
        }
        changes.extend(breaker.follow_successes(self.probing().successes, context.now));
        breaker.limit_probes(self.probe_limit(context));
        self.noted = breaker.snapshot();
        changes
    }

    /// The text that Redis should have and the one to put in its place, if there is anything to tell.
    pub(crate) fn offer(&self, breaker: &Breaker, context: &BreakerSyncContext) -> Option<(String, String)> {
        let record = TargetRecord { probing: self.wanted_probing(breaker, context), ..self.known.clone() };
        if record == self.stored || !is_readable::<TargetRecord>(&self.text) {
            return None;
        }
        Some((self.text.clone(), serde_json::to_string(&record).ok()?))
    }

    fn note_transition(&mut self, breaker: &Breaker, context: &BreakerSyncContext) {
        let trip = breaker.snapshot().trip;
        let known = &self.known.transition;
        let is_mine = known.by == context.instance;
        let at = context.redis_now.max(known.at.saturating_add(1));
        let transition = |open| Transition { at, by: context.instance.to_owned(), open };
        match trip {
            _ if trip == self.noted.trip => {}
            None if known.open.is_some() => {
                self.known.transition = transition(None);
                self.opened_at = None;
            }
            None => {}
            Some((_, failed_probes)) => {
                let reason = breaker.last_failure().unwrap_or(Reason::ProviderError);
                let memory = SUSPECT_FOR.max(2 * (context.settings.max_recovery_timeout + context.settings.jitter));
                let is_suspect = is_unresolved(self.opened_at, breaker)
                    || self.opened_at.is_some_and(|at| context.now < at + memory);
                let repeats_itself = is_suspect && (is_mine || known.open.is_none());
                if !repeats_itself {
                    let until = context.on_redis_clock(breaker.open_until().unwrap_or(context.now));
                    self.known.transition = transition(Some(OpenPeriod { until, failed_probes, reason }));
                }
                self.opened_at = Some(context.now);
            }
        }
        // An instance that reaches neither Redis nor the target has learnt nothing about the target.
        let known = &self.known.transition;
        let out_of_reach =
            known.by == context.instance && known.open.is_some_and(|open| may_be_the_network(open.reason));
        if out_of_reach && !context.connected {
            self.known.transition = self.stored.transition.clone();
        }
    }

    fn note_cooldown(&mut self, breaker: &Breaker, context: &BreakerSyncContext) {
        let cooldown = breaker.snapshot().cooldown;
        if cooldown == self.noted.cooldown {
            return;
        }
        let Some(cooldown) = cooldown else {
            self.known.cooldown = self.known.cooldown.map(|cooldown| SharedCooldown { lifted: true, ..cooldown });
            return;
        };
        if cooldown.reason == Reason::Auth {
            let repeats_itself = is_unresolved(self.refused_at, breaker);
            self.refused_at = Some(context.now);
            if repeats_itself {
                return;
            }
        }
        let round = self.known.cooldown.map_or(0, |cooldown| cooldown.round.saturating_add(cooldown.lifted.into()));
        self.known.cooldown = Some(SharedCooldown {
            round,
            until: context.on_redis_clock(cooldown.until),
            lifted: false,
            reason: cooldown.reason,
        });
    }

    fn note_override(&mut self, breaker: &Breaker, context: &BreakerSyncContext) {
        let manual_override = &mut self.known.manual_override;
        if breaker.forced() != self.noted.forced {
            let at = context.redis_now.max(manual_override.at.saturating_add(1));
            *manual_override = Override { at, forced: breaker.forced(), kept_at: at };
        } else if manual_override.forced.is_some()
            && context.redis_now > manual_override.kept_at.saturating_add(RENEW_OVERRIDE_EVERY)
        {
            manual_override.kept_at = context.redis_now;
        }
    }

    fn follow_override(&mut self, breaker: &mut Breaker) -> Option<Change> {
        let theirs = self.stored.manual_override;
        if theirs.at < self.known.manual_override.at {
            return None;
        }
        self.known.manual_override = theirs;
        breaker.force(theirs.forced)
    }

    fn follow_transition(&mut self, breaker: &mut Breaker, context: &BreakerSyncContext) -> Option<Change> {
        let ours = &self.known.transition;
        let theirs = &self.stored.transition;
        // In an outage many instances open at once, and the first to say so speaks for all.
        let says_the_same = ours.open.zip(theirs.open).is_some_and(|(ours, theirs)| {
            ours.failed_probes == theirs.failed_probes && theirs.until > context.redis_now
        });
        if ours == theirs || (ours.at > theirs.at && !says_the_same) {
            return None;
        }
        let was_open = ours.open.is_some();
        self.known.transition = theirs.clone();
        match theirs.open {
            Some(open) => {
                let longest = context.settings.max_recovery_timeout + context.settings.jitter;
                let until = context.now + context.time_until(open.until).min(longest);
                breaker.follow_opening(until, open.failed_probes, open.reason, context.now)
            }
            None if was_open => breaker.follow_closing(context.now),
            None => None,
        }
    }

    fn follow_cooldown(&mut self, breaker: &mut Breaker, context: &BreakerSyncContext) -> Option<Change> {
        let ours = self.known.cooldown;
        let theirs = self.stored.cooldown.filter(|theirs| ours.is_none_or(|ours| theirs.rank() >= ours.rank()))?;
        self.known.cooldown = Some(theirs);
        if ours == Some(theirs) {
            return None;
        }
        if theirs.lifted {
            breaker.lift_cooldown();
            return None;
        }
        let length = Some(context.time_until(theirs.until)).filter(|length| *length > 0)?;
        breaker.start_cooldown(theirs.reason, length, context.now)
    }

    fn probing(&self) -> Probing {
        if self.known.transition == self.stored.transition { self.stored.probing.clone() } else { Probing::default() }
    }

    fn probe_limit(&self, context: &BreakerSyncContext) -> Option<ProbeLimit> {
        let open = self.known.transition.open.filter(|_| context.connected && context.instances > 1)?;
        let probing = self.probing();
        let lapses = context.now + context.disconnect_after;
        let unprobed = context.redis_now > open.until.max(probing.last_at).saturating_add(UNPROBED_FOR);
        // A probe begins only in the first half of a turn, which leaves time to lengthen the turn for it.
        let turn = probing.turns.get(context.instance).map_or(0, |until| context.time_until(*until));
        let usable =
            if unprobed { context.disconnect_after } else { turn.saturating_sub(context.disconnect_after / 2) };
        Some(ProbeLimit { turn_ends: if usable > 0 { context.now.saturating_add(usable) } else { 0 }, lapses })
    }

    fn wanted_probing(&self, breaker: &Breaker, context: &BreakerSyncContext) -> Probing {
        let mut probing = self.probing();
        let Some(open) = self.known.transition.open.filter(|_| breaker.circuit(context.now) == Circuit::HalfOpen)
        else {
            return probing;
        };
        let (in_flight, successes) = breaker.probes(context.now);
        probing.successes = probing.successes.max(successes);
        // Instances that have not failed with the target go first.
        let delay = if is_unresolved(self.opened_at, breaker) { context.disconnect_after / 3 } else { 0 };
        let wanted = breaker.probe_wanted_since(context.now.saturating_sub(context.disconnect_after / 3))
            && context.redis_now >= open.until.saturating_add(delay);
        let left = probing.turns.get(context.instance).map_or(0, |until| context.time_until(*until));
        let taken = probing.turns.values().filter(|until| **until > context.redis_now).count() as u64;
        let is_due = if left > 0 {
            left < context.disconnect_after * 3 / 4
        } else {
            taken < context.settings.half_open_max_calls
        };
        if is_due && (wanted || in_flight > 0) {
            probing.turns.retain(|_, until| *until > context.redis_now);
            probing.turns.insert(context.instance.to_owned(), context.redis_now + context.disconnect_after);
            probing.last_at = if in_flight > 0 { context.redis_now } else { probing.last_at };
        }
        probing
    }
}
