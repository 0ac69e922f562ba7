//! How one target is doing, from its breaker, its keys, its limits and its recent calls.

use super::assessment::Level;
use crate::billing::Denial;
use crate::breaker::{Access, Breaker, Calls, Circuit, Force, LastError, OUTPUT_COUNTS_FOR, Streak, TargetHandle};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::key_ring::KeyStatus;
use crate::provider::reason::{Reason, Unavailable};

pub struct TargetHealth<'g> {
    pub handle: &'g TargetHandle,
    pub breaker: Breaker,
    pub calls: Calls,
    pub keys: Vec<KeyStatus>,
    /// Why it would not be called now.
    pub unavailable: Option<Unavailable>,
    pub limit: Option<Denial>,
    pub level: Level,
    /// One or two words.
    pub state: &'static str,
    /// A sentence without its full stop, and without the provider's words. Empty if it is healthy.
    pub problem: String,
    /// Its routes cannot count on it.
    pub is_out: bool,
    /// The trouble is more than one failed call.
    pub is_serious: bool,
    /// An alert about its provider's keys or account already tells of it.
    pub is_about_keys: bool,
    /// When the trouble began, where that is known.
    pub since: Option<Millis>,
}

impl<'g> TargetHealth<'g> {
    /// `refusal` is its provider's.
    pub fn of(handle: &'g TargetHandle, breaker: Breaker, refusal: Option<Reason>, now: Now) -> Self {
        let keys: Vec<_> = handle.keys.iter().flat_map(|ring| ring.statuses(Some(handle.state.tag), now.ms)).collect();
        let unavailable = match breaker.access(now.ms) {
            Access::Unavailable(unavailable) => Some(unavailable),
            Access::Free | Access::Probe => handle.choose_key(0, &[], now.ms).err(),
        };
        let calls = handle.state.calls.read();
        let streak =
            calls.streak.filter(|it| !breaker.gave_output_since(it.last.min(now.ms.saturating_sub(OUTPUT_COUNTS_FOR))));
        let silence = handle.silence_under_check(&breaker, now);
        let starts = [breaker.tripped_at(), streak.map(|it| it.first), silence.map(|it| it.since)];
        let mut health = Self {
            limit: handle.limit_reached(now),
            level: Level::Healthy,
            state: "closed",
            problem: String::new(),
            is_out: false,
            is_serious: false,
            is_about_keys: refusal.is_some() || keys.iter().any(is_faulty),
            since: starts.into_iter().flatten().min(),
            handle,
            breaker,
            calls,
            keys,
            unavailable,
        };
        let is_avoided = silence.map(|silence| silence.is_avoided(now.ms));
        let outage = health.outage(refusal, streak, is_avoided, now.ms);
        if let Some(found) = outage.or_else(|| health.lesser_trouble(now.ms)) {
            (health.level, health.state, health.problem) = found;
        }
        let is_passing = matches!(health.state, "failing" | "resting")
            && calls_for_no_one(&health, now.ms)
            && health.calls.streak.is_none_or(|streak| streak.length < 2);
        health.is_serious = health.level >= Level::Degraded && !is_passing;
        health.is_out = health.level == Level::Down || matches!(health.limit, Some(Denial::Budget { .. }));
        health
    }

    /// `is_avoided` is `None` unless the target is silent.
    fn outage(
        &self,
        refusal: Option<Reason>,
        streak: Option<Streak>,
        is_avoided: Option<bool>,
        now: Millis,
    ) -> Option<Found> {
        let (circuit, cause) = (self.breaker.circuit(now), self.cause());
        let cooldown = self
            .unavailable
            .filter(|unavailable| unavailable.reason == Reason::Resting)
            .and_then(|unavailable| unavailable.cause);
        let is_useless = |key: &KeyStatus| key.refusal().is_some() || (!key.has_value() && key.problem.is_some());
        let down = |state, problem| Some((Level::Down, state, problem));
        if self.breaker.forced() == Some(Force::Open) {
            down("forced open", "An operator has forced its breaker open".to_owned())
        } else if circuit == Circuit::Open {
            down("open", format!("Its breaker is open{cause}"))
        } else if let Some(reason) = cooldown {
            down("resting", format!("{}{cause}", cooldown_text(reason)))
        } else if let Some(reason) = refusal.filter(|_| self.breaker.forced().is_none()) {
            down("failing", format!("{}{cause}, and no call has succeeded since", cooldown_text(reason)))
        } else if !self.keys.is_empty() && self.keys.iter().all(is_useless) {
            down("no key", self.key_problems())
        } else if let Some(is_avoided) = is_avoided {
            let (level, action) = match is_avoided {
                true => (Level::Down, "requests avoid it while the gateway checks it"),
                false => (Level::Degraded, "the gateway is checking it"),
            };
            Some((level, "silent", format!("Its calls get no output, and {action}")))
        } else if circuit == Circuit::HalfOpen {
            match streak.is_none() && self.breaker.probes(now).1 > 0 {
                true => Some((Level::Degraded, "half-open", "A probe has succeeded, and more must follow".to_owned())),
                false => down("half-open", format!("Its breaker opened{cause}, and no probe has succeeded yet")),
            }
        } else {
            down("failing", format!("Its last call failed{cause}")).filter(|_| streak.is_some())
        }
    }

    fn lesser_trouble(&self, now: Millis) -> Option<Found> {
        let (answered, failed) = self.calls.recent(now);
        if self.calls.fails_too_often(now) {
            let all = answered + failed;
            Some((
                Level::Degraded,
                "unreliable",
                format!("{failed} of its {all} calls in the last minute failed{}", self.cause()),
            ))
        } else if self.keys.iter().any(is_faulty) {
            Some((Level::Degraded, "key trouble", self.key_problems()))
        } else if let Some(limit) = self.limit {
            Some((Level::Notice, "at its limit", format!("Its {} is used up", limit.setting())))
        } else {
            let text = || "An operator has forced its breaker closed, so it cannot trip".to_owned();
            self.breaker.forced().map(|_| (Level::Notice, "forced closed", text()))
        }
    }

    /// The error behind the present trouble. A breaker that another instance opened, or a silence, may have none.
    pub fn error(&self) -> Option<&LastError> {
        let is_current = self.calls.last_failure.is_some_and(|at| self.since.is_none_or(|since| at >= since));
        let is_unrelated = matches!(self.state, "forced open" | "silent") || self.level == Level::Notice;
        self.calls.last_error.as_ref().filter(|_| is_current && !is_unrelated)
    }

    fn cause(&self) -> String {
        let of_breaker = || self.breaker.tripped_at().and(self.breaker.last_failure()).map(|it| it.label().to_owned());
        self.error().map(LastError::brief).or_else(of_breaker).map(|cause| format!(" ({cause})")).unwrap_or_default()
    }

    fn key_problems(&self) -> String {
        let describe = |(position, key): (usize, &KeyStatus)| {
            let refusal =
                key.refusal().map(|reason| if reason == Reason::Auth { "refused" } else { "out of money or quota" });
            Some(format!("{}: {}", self.handle.keys.as_ref()?.name_of(position), refusal.or(key.problem.as_deref())?))
        };
        self.keys.iter().enumerate().filter_map(describe).collect::<Vec<_>>().join(". ")
    }
}

/// A level, a state and a problem.
type Found = (Level, &'static str, String);

/// Whether a single failure of this kind would pass without a person's help.
fn calls_for_no_one(health: &TargetHealth, now: Millis) -> bool {
    let lacks_model = health.breaker.last_cooldown().is_some_and(|it| it.reason == Reason::UnknownModel);
    !(health.is_about_keys || lacks_model || health.calls.fails_too_often(now))
}

fn is_faulty(key: &KeyStatus) -> bool {
    key.refusal().is_some() || key.problem.is_some()
}

fn cooldown_text(reason: Reason) -> &'static str {
    match reason {
        Reason::Auth => "Its key was refused",
        Reason::Quota => "Its account is out of money or quota",
        Reason::UnknownModel => "Its provider does not know its model",
        _ => "Its provider has asked for a pause",
    }
}
