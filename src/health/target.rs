//! How one target or one of its models is doing, from its breaker, its keys, its limits and its recent calls.

use super::assessment::Level;
use super::causes::target_subject;
use super::diagnosis::TargetCondition;
use crate::billing::Denial;
use crate::breaker::{Breaker, Calls, Circuit, LastError, Maintenance, TargetHandle};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::{Reason, Unavailable};

pub(crate) struct TargetHealth<'g> {
    name: &'g str,
    pub handle: TargetHandle,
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
    pub maintenance: Option<Maintenance>,
    /// Where it passes the model through, those that have a breaker of their own.
    pub models: Vec<Self>,
}

impl<'g> TargetHealth<'g> {
    /// `refusal` is its provider's.
    pub(super) fn of(target: &'g TargetHandle, breaker: Breaker, refusal: Option<Reason>, now: Now) -> Self {
        let name = &target.config.name;
        let of_model = |handle: TargetHandle| {
            let breaker = handle.breaker(now.ms);
            Self::read(name, handle, breaker, now).diagnosed(None, now)
        };
        let keys: Vec<_> = target.keys.iter().flat_map(|ring| ring.statuses(Some(target.state.tag), now.ms)).collect();
        let health = Self {
            limit: target.limit_reached(now),
            is_about_keys: refusal.is_some() || keys.iter().any(KeyStatus::is_faulty),
            models: target.models(now).into_iter().chain(target.other_models(now)).map(of_model).collect(),
            keys,
            ..Self::read(name, target.clone(), breaker, now)
        };
        health.diagnosed(refusal, now)
    }

    /// Without what only a whole target has.
    fn read(name: &'g str, handle: TargetHandle, breaker: Breaker, now: Now) -> Self {
        Self {
            circuit: breaker.circuit(now.ms),
            calls: handle.scope(now.ms).calls.read(),
            unavailable: handle.unavailable(now),
            maintenance: handle.maintenance(now),
            keys: Vec::new(),
            limit: None,
            level: Level::Healthy,
            condition: TargetCondition::Closed,
            problem: String::new(),
            is_serious: false,
            is_about_keys: false,
            since: None,
            models: Vec::new(),
            name,
            handle,
            breaker,
        }
    }

    pub(crate) fn name(&self) -> &'g str {
        self.name
    }

    /// What a report calls it.
    pub(crate) fn subject(&self) -> String {
        target_subject(self.name())
    }

    /// Whether any of its breakers is not closed.
    pub(crate) fn is_tripped(&self) -> bool {
        self.circuit != Circuit::Closed || self.troubled_models().any(Self::is_tripped)
    }

    /// Whether all that is wrong is the share of failures in the last minute.
    pub(crate) fn is_only_unreliable(&self) -> bool {
        self.condition == TargetCondition::Unreliable
            || (self.condition == TargetCondition::ModelTrouble && self.troubled_models().all(Self::is_only_unreliable))
    }

    /// When a call or a check last had output from it, or failed.
    pub(crate) fn last_heard(&self) -> Option<Millis> {
        self.breaker.last_output().max(self.calls.last_failure)
    }

    /// A target that nobody has called yet is no news, unless its checks are rejected.
    pub(crate) fn is_worth_a_finding(&self) -> bool {
        self.level > Level::Healthy && (self.condition != TargetCondition::Untried || self.calls.last_error.is_some())
    }

    /// Whether its routes cannot count on it.
    pub(crate) fn is_out(&self) -> bool {
        self.level == Level::Down || self.maintenance.is_some() || matches!(self.limit, Some(Denial::Budget { .. }))
    }

    /// The reason for the cooldown that keeps calls from it, whether that is its own or that of all its keys.
    pub(crate) fn cooldown(&self) -> Option<Reason> {
        self.unavailable.filter(|it| it.reason == Reason::Resting)?.cause
    }

    /// Ranks its problem, or its worst model's. A breaker that is half-open is on its way back.
    pub(super) fn gravity(&self) -> u8 {
        let own = u8::from(self.level == Level::Down) + u8::from(self.circuit == Circuit::Open);
        self.models.iter().map(Self::gravity).fold(own, u8::max)
    }

    pub(super) fn kind_of_failure(&self) -> Option<&'static str> {
        let is_silent = [self].into_iter().chain(&self.models).any(|it| it.condition == TargetCondition::Silent);
        let reason = self.present_error().map(|error| error.reason);
        reason.or(is_silent.then_some(Reason::Timeout)).map(Reason::label)
    }

    /// The error behind the present problem, be that its own or a model's.
    fn present_error(&self) -> Option<&LastError> {
        self.troubled_models().find_map(Self::present_error).or_else(|| self.error())
    }

    /// The provider's words about the present problem. They can quote a prompt.
    pub(crate) fn words(&self) -> Option<&str> {
        self.present_error()?.message.as_deref()
    }
}
