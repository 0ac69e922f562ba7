//! What is wrong with a target, in a word and in a sentence.

use super::assessment::{Level, MOST_NAMED};
use super::target::TargetHealth;
use crate::breaker::{Circuit, Force, Hang, LastError, Maintenance, OUTPUT_COUNTS_FOR, Streak};
use crate::clock::{Now, utc_text};
use crate::config::{Millis, WILDCARD};
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::Reason;

/// A target that gives no output may be loading a model, or working on one long job.
const MAY_BE_BUSY_FOR: Millis = 60_000;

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
    Maintenance,
    ModelTrouble,
    Untried,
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
            Self::Maintenance => "maintenance",
            Self::ModelTrouble => "model trouble",
            Self::Untried => "untried",
        }
    }
}

/// A level, a condition and a problem.
type Diagnosis = (Level, TargetCondition, String);

impl TargetHealth<'_> {
    pub(super) fn diagnosed(mut self, refusal: Option<Reason>, now: Now) -> Self {
        let lately = now.ms.saturating_sub(OUTPUT_COUNTS_FOR);
        let streak = self.calls.streak.filter(|streak| !self.breaker.gave_output_since(streak.last.min(lately)));
        let hang = self.handle.scope(now.ms).hang(None, now);
        let starts = [self.breaker.tripped_at(), streak.map(|it| it.first), hang.map(Hang::since)];
        self.since = starts.into_iter().chain(self.troubled_models().map(|model| model.since)).flatten().min();
        let own = self.in_maintenance().or_else(|| self.outage(refusal, streak, hang, now.ms));
        let of_models = self.model_problems(Level::Degraded).filter(|_| own.is_none());
        let is_of_models = of_models.is_some();
        let lesser =
            || self.lesser_problem(now.ms).or_else(|| self.model_problems(Level::Notice)).or_else(|| self.untried());
        if let Some(diagnosis) = own.or(of_models).or_else(lesser) {
            (self.level, self.condition, self.problem) = diagnosis;
        }
        self.is_serious = match is_of_models {
            true => self.models.iter().any(|model| model.is_serious),
            false => self.level >= Level::Degraded && !self.is_one_passing_failure(now.ms),
        };
        self
    }

    fn outage(
        &self,
        refusal: Option<Reason>,
        streak: Option<Streak>,
        hang: Option<Hang>,
        now: Millis,
    ) -> Option<Diagnosis> {
        use TargetCondition::{Failing, ForcedOpen, HalfOpen, NoKey, Open, Resting, Silent};
        let cause = self.cause();
        let down = |condition, problem| Some((Level::Down, condition, problem));
        let degraded = |condition, problem: &str| Some((Level::Degraded, condition, problem.to_owned()));
        let (_, probes_succeeded) = self.breaker.probes(now);
        if self.breaker.forced() == Some(Force::Open) {
            down(ForcedOpen, format!("An operator has forced its breaker open{cause}"))
        } else if self.circuit == Circuit::Open {
            down(Open, format!("Its breaker is open{cause}"))
        } else if let Some(reason) = self.cooldown() {
            down(Resting, format!("{}{cause}", cooldown_text(reason)))
        } else if let Some(reason) = refusal.filter(|_| self.breaker.forced().is_none()) {
            down(Failing, format!("{}{cause}, and no call has succeeded since", cooldown_text(reason)))
        } else if !self.keys.is_empty() && self.keys.iter().all(KeyStatus::is_useless) {
            down(NoKey, self.key_problems())
        } else if let Some(hang) = hang {
            let level = if now >= hang.since() + MAY_BE_BUSY_FOR { Level::Down } else { Level::Degraded };
            Some((level, Silent, hang_text(hang).to_owned()))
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

    pub(super) fn troubled_models(&self) -> impl Iterator<Item = &Self> {
        self.models.iter().filter(|model| model.level >= Level::Degraded)
    }

    fn in_maintenance(&self) -> Option<Diagnosis> {
        let Maintenance { reason, until, .. } = self.maintenance.as_ref()?;
        let end = until.map(|until| format!(" until {}", utc_text(until))).unwrap_or_default();
        Some((Level::Notice, TargetCondition::Maintenance, format!("It is out for maintenance{end} ({reason})")))
    }

    /// What is wrong with its models at this level or a worse one. It is down only if all of them are.
    fn model_problems(&self, least: Level) -> Option<Diagnosis> {
        let affected: Vec<_> = self.models.iter().filter(|it| it.level >= least && it.is_worth_a_finding()).collect();
        let worst = affected.iter().max_by_key(|model| model.level)?;
        let describe = |model: &&Self| match model.handle.model() {
            Some(name) if name != WILDCARD => format!("Model {name}: {}", model.problem),
            _ => format!("Its other models: {}", model.problem),
        };
        let more = affected.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        let more = more.map(|more| format!("{more} more models are affected"));
        let problem = affected.iter().take(MOST_NAMED).map(describe).chain(more).collect::<Vec<_>>().join(". ");
        Some(match worst.level {
            Level::Down if self.models.iter().all(|model| model.level == Level::Down) => {
                (Level::Down, worst.condition, problem)
            }
            Level::Down | Level::Degraded => (Level::Degraded, TargetCondition::ModelTrouble, problem),
            level => (level, TargetCondition::Closed, problem),
        })
    }

    fn untried(&self) -> Option<Diagnosis> {
        let problem = match &self.calls.last_error {
            Some(error) => format!("It has yet to answer, and has rejected a call ({})", error.brief()),
            None => "It has yet to be called".to_owned(),
        };
        self.breaker.last_output().is_none().then_some((Level::Notice, TargetCondition::Untried, problem))
    }

    fn lesser_problem(&self, now: Millis) -> Option<Diagnosis> {
        if self.models.is_empty() && self.calls.fails_too_often(now) {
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
    pub(super) fn error(&self) -> Option<&LastError> {
        let is_current = self.calls.last_failure.is_some_and(|at| self.since.is_none_or(|since| at >= since));
        let was_well_when_forced = self.breaker.forced() == Some(Force::Open) && self.since.is_none();
        let is_unrelated =
            self.level == Level::Notice || was_well_when_forced || self.condition == TargetCondition::Silent;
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

fn hang_text(hang: Hang) -> &'static str {
    match hang {
        Hang::Silence(_) => "Its calls get no output, and requests avoid it while the gateway checks it",
        Hang::Stalls { is_stream: true, .. } => "Its streams stall, and streams avoid it until a trial is answered",
        Hang::Stalls { .. } => "Its whole replies stall, and such requests avoid it until a trial is answered",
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
