//! How one target is doing, from its breaker, its keys, its limits and its recent calls.

use super::assessment::Level;
use crate::billing::Denial;
use crate::breaker::{Breaker, Calls, Circuit, Force, LastError, OUTPUT_COUNTS_FOR, Streak, TargetHandle};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::{Reason, Unavailable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TargetCondition {
    Closed,
    ForcedOpen,
    Open,
    Resting,
    Failing,
    NoKey,
    Silent,
    HalfOpen,
    Unreliable,
    KeyTrouble,
    AtLimit,
    ForcedClosed,
}

impl TargetCondition {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::ForcedOpen => "forced open",
            Self::Open => "open",
            Self::Resting => "resting",
            Self::Failing => "failing",
            Self::NoKey => "no key",
            Self::Silent => "silent",
            Self::HalfOpen => "half-open",
            Self::Unreliable => "unreliable",
            Self::KeyTrouble => "key trouble",
            Self::AtLimit => "at its limit",
            Self::ForcedClosed => "forced closed",
        }
    }
}

pub(crate) struct TargetHealth<'g> {
    pub handle: &'g TargetHandle,
    pub breaker: Breaker,
    pub circuit: Circuit,
    pub calls: Calls,
    pub keys: Vec<KeyStatus>,
    /// Why it would not be called now.
    pub unavailable: Option<Unavailable>,
    pub limit: Option<Denial>,
    pub level: Level,
    pub condition: TargetCondition,
    /// A sentence without its full stop, and without the provider's words. Empty if it is healthy.
    pub problem: String,
    /// The problem is more than one failed call.
    pub is_serious: bool,
    /// An alert about its provider's keys or account already tells of it.
    pub is_about_keys: bool,
    /// When the problem began, where that is known.
    pub since: Option<Millis>,
}

/// A level, a condition and a problem.
type Diagnosis = (Level, TargetCondition, String);

impl<'g> TargetHealth<'g> {
    /// `refusal` is its provider's.
    pub(super) fn of(handle: &'g TargetHandle, breaker: Breaker, refusal: Option<Reason>, now: Now) -> Self {
        let keys: Vec<_> = handle.keys.iter().flat_map(|ring| ring.statuses(Some(handle.state.tag), now.ms)).collect();
        let calls = handle.state.calls.read();
        let lately = now.ms.saturating_sub(OUTPUT_COUNTS_FOR);
        let streak = calls.streak.filter(|streak| !breaker.gave_output_since(streak.last.min(lately)));
        let silence = handle.silence_under_check(&breaker, now);
        let starts = [breaker.tripped_at(), streak.map(|it| it.first), silence.map(|it| it.since)];
        let mut health = Self {
            circuit: breaker.circuit(now.ms),
            unavailable: handle.unavailable_with(&breaker, now.ms),
            limit: handle.limit_reached(now),
            level: Level::Healthy,
            condition: TargetCondition::Closed,
            problem: String::new(),
            is_serious: false,
            is_about_keys: refusal.is_some() || keys.iter().any(KeyStatus::is_faulty),
            since: starts.into_iter().flatten().min(),
            handle,
            breaker,
            calls,
            keys,
        };
        let is_avoided = silence.map(|silence| silence.is_avoided(now.ms));
        let outage = health.outage(refusal, streak, is_avoided, now.ms);
        if let Some(diagnosis) = outage.or_else(|| health.lesser_problem(now.ms)) {
            (health.level, health.condition, health.problem) = diagnosis;
        }
        health.is_serious = health.level >= Level::Degraded && !health.is_one_passing_failure(now.ms);
        health
    }

    pub(crate) fn name(&self) -> &'g str {
        &self.handle.config.name
    }

    /// What a report calls it.
    pub(crate) fn subject(&self) -> String {
        format!("Target {}", self.name())
    }

    pub(crate) fn is_tripped(&self) -> bool {
        self.circuit != Circuit::Closed
    }

    /// Whether its routes cannot count on it.
    pub(crate) fn is_out(&self) -> bool {
        self.level == Level::Down || matches!(self.limit, Some(Denial::Budget { .. }))
    }

    /// The reason for the cooldown that keeps calls from it, whether that is its own or that of all its keys.
    pub(crate) fn cooldown(&self) -> Option<Reason> {
        self.unavailable.filter(|it| it.reason == Reason::Resting)?.cause
    }

    /// The provider's words about the present problem. They can quote a prompt.
    pub(crate) fn words(&self) -> Option<&str> {
        self.error()?.message.as_deref()
    }

    /// `is_avoided` is `None` unless the target is silent.
    fn outage(
        &self,
        refusal: Option<Reason>,
        streak: Option<Streak>,
        is_avoided: Option<bool>,
        now: Millis,
    ) -> Option<Diagnosis> {
        use TargetCondition::{Failing, ForcedOpen, HalfOpen, NoKey, Open, Resting, Silent};
        let cause = self.cause();
        let down = |condition, problem| Some((Level::Down, condition, problem));
        let degraded = |condition, problem: &str| Some((Level::Degraded, condition, problem.to_owned()));
        let (_, probes_succeeded) = self.breaker.probes(now);
        if self.breaker.forced() == Some(Force::Open) {
            down(ForcedOpen, "An operator has forced its breaker open".to_owned())
        } else if self.circuit == Circuit::Open {
            down(Open, format!("Its breaker is open{cause}"))
        } else if let Some(reason) = self.cooldown() {
            down(Resting, format!("{}{cause}", cooldown_text(reason)))
        } else if let Some(reason) = refusal.filter(|_| self.breaker.forced().is_none()) {
            down(Failing, format!("{}{cause}, and no call has succeeded since", cooldown_text(reason)))
        } else if !self.keys.is_empty() && self.keys.iter().all(KeyStatus::is_useless) {
            down(NoKey, self.key_problems())
        } else if is_avoided == Some(true) {
            down(Silent, "Its calls get no output, and requests avoid it while the gateway checks it".to_owned())
        } else if is_avoided == Some(false) {
            degraded(Silent, "Its calls get no output, and the gateway is checking it")
        } else if self.circuit == Circuit::HalfOpen && streak.is_none() && probes_succeeded > 0 {
            degraded(HalfOpen, "A probe has succeeded, and more must follow")
        } else if self.circuit == Circuit::HalfOpen {
            down(HalfOpen, format!("Its breaker opened{cause}, and no probe has succeeded yet"))
        } else if streak.is_some() {
            down(Failing, format!("Its last call failed{cause}"))
        } else {
            None
        }
    }

    fn lesser_problem(&self, now: Millis) -> Option<Diagnosis> {
        if self.calls.fails_too_often(now) {
            let (answered, failed) = self.calls.recent(now);
            let all = answered + failed;
            let problem = format!("{failed} of its {all} calls in the last minute failed{}", self.cause());
            Some((Level::Degraded, TargetCondition::Unreliable, problem))
        } else if self.keys.iter().any(KeyStatus::is_faulty) {
            Some((Level::Degraded, TargetCondition::KeyTrouble, self.key_problems()))
        } else if let Some(limit) = self.limit {
            Some((Level::Notice, TargetCondition::AtLimit, format!("Its {} is used up", limit.setting())))
        } else if self.breaker.forced().is_some() {
            let problem = "An operator has forced its breaker closed, so it cannot trip".to_owned();
            Some((Level::Notice, TargetCondition::ForcedClosed, problem))
        } else {
            None
        }
    }

    /// Whether all that is wrong is one failure, of a kind that passes without a person's help.
    fn is_one_passing_failure(&self, now: Millis) -> bool {
        let lacks_model = self.breaker.last_cooldown().is_some_and(|it| it.reason == Reason::UnknownModel);
        let needs_a_person = self.is_about_keys || lacks_model;
        let has_repeated = self.calls.fails_too_often(now) || self.calls.streak.is_some_and(|it| it.length > 1);
        matches!(self.condition, TargetCondition::Failing | TargetCondition::Resting)
            && !needs_a_person
            && !has_repeated
    }

    /// The error behind the present problem. A breaker that another instance opened, or a silence, may have none.
    fn error(&self) -> Option<&LastError> {
        let is_current = self.calls.last_failure.is_some_and(|at| self.since.is_none_or(|since| at >= since));
        let is_unrelated = self.level == Level::Notice
            || matches!(self.condition, TargetCondition::ForcedOpen | TargetCondition::Silent);
        self.calls.last_error.as_ref().filter(|_| is_current && !is_unrelated)
    }

    /// In brackets after a space, or empty.
    fn cause(&self) -> String {
        let of_breaker = self.breaker.tripped_at().and(self.breaker.last_failure());
        match (self.error(), of_breaker) {
            (Some(error), _) => format!(" ({})", error.brief()),
            (None, Some(reason)) => format!(" ({})", reason.label()),
            (None, None) => String::new(),
        }
    }

    fn key_problems(&self) -> String {
        let describe = |(position, key): (usize, &KeyStatus)| {
            let problem = key.refusal().map(Reason::key_state).or(key.problem.as_deref())?;
            Some(format!("{}: {problem}", self.handle.keys.as_ref()?.name_of(position)))
        };
        self.keys.iter().enumerate().filter_map(describe).collect::<Vec<_>>().join(". ")
    }
}

fn cooldown_text(reason: Reason) -> &'static str {
    match reason {
        Reason::Auth => "Its key was refused",
        Reason::Quota => "Its account is out of money or quota",
        Reason::UnknownModel => "Its provider does not know its model",
        _ => "Its provider has asked for a pause",
    }
}
