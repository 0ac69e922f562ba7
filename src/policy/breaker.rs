//! One target's circuit breaker. Calls are admitted now and reported later, with the generation that admitted them.

mod fleet;

use serde::{Deserialize, Serialize};

pub use self::fleet::{Position, ProbeLimit};
use super::Reason;
use super::lease::{Holdings, WorkerId};
use super::window::Window;
use crate::config::{BreakerSettings, Millis};

/// A recovered target's share of its traffic grows from a tenth to all of it over this time.
pub const RAMP: Millis = 3_000;
pub const LONGEST_REST: Millis = 300_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Circuit {
    Closed,
    HalfOpen,
    Open,
}

impl Circuit {
    pub fn label(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Force {
    Open,
    Closed,
}

/// Why a breaker changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    FailuresInARow(Reason),
    ErrorRate { failed: u64, of: u64 },
    ProbeFailed(Reason),
    Probing,
    Recovered,
    Rested { reason: Reason, length: Millis },
    Forced(Option<Force>),
    OpenedElsewhere(Reason),
    ClosedElsewhere,
}

impl Change {
    pub fn describe(self) -> String {
        match self {
            Self::FailuresInARow(reason) => format!("opened: failures in a row, the last one {}", reason.label()),
            Self::ErrorRate { failed, of } => format!("opened: {failed} of the last {of} calls failed"),
            Self::ProbeFailed(reason) => format!("opened again: a probe failed with {}", reason.label()),
            Self::Probing => "half-open: sending probes".to_owned(),
            Self::Recovered => "closed: its probes succeeded".to_owned(),
            Self::Rested { reason, length } => format!("resting for {}s: {}", length.div_ceil(1000), reason.label()),
            Self::Forced(Some(Force::Open)) => "forced open by an operator".to_owned(),
            Self::Forced(Some(Force::Closed)) => "forced closed by an operator".to_owned(),
            Self::Forced(None) => "handed back by an operator".to_owned(),
            Self::OpenedElsewhere(reason) => format!("opened by another instance, after {}", reason.label()),
            Self::ClosedElsewhere => "closed by another instance".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Free,
    /// Only with one of the bounded probes.
    Probe,
    Barred(Bar),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bar {
    pub reason: Reason,
    /// What a resting target rests for.
    pub cause: Option<Reason>,
    pub until: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    pub reason: Reason,
    pub until: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Closed,
    Open {
        until: Millis,
    },
    HalfOpen {
        probes: Holdings,
        successes: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breaker {
    phase: Phase,
    generation: u64,
    streak: u64,
    /// Calls, and failures among them.
    window: Window,
    failed_probes: u32,
    tripped_at: Option<Millis>,
    recovered_at: Option<Millis>,
    forced: Option<Force>,
    /// Stays after it has run out, until a call succeeds: that is when a bad key is known to be mended.
    rest: Option<Rest>,
    last_output: Millis,
    last_failure: Option<Reason>,
    probe_limit: Option<ProbeLimit>,
    probe_wanted_at: Millis,
}

impl Breaker {
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn forced(&self) -> Option<Force> {
        self.forced
    }

    /// Since when it has not been closed, by its own judgement.
    pub fn tripped_at(&self) -> Option<Millis> {
        self.tripped_at
    }

    /// The last rest, if no call has succeeded since it ended.
    pub fn unmended_rest(&self) -> Option<Rest> {
        self.rest
    }

    pub fn resting(&self, now: Millis) -> Option<Rest> {
        self.rest.filter(|rest| rest.until > now && self.forced != Some(Force::Closed))
    }

    pub fn circuit(&self, now: Millis) -> Circuit {
        match (self.forced, &self.phase) {
            (Some(Force::Open), _) => Circuit::Open,
            (Some(Force::Closed), _) | (None, Phase::Closed) => Circuit::Closed,
            (None, Phase::Open { until }) if *until > now => Circuit::Open,
            (None, _) => Circuit::HalfOpen,
        }
    }

    pub fn access(&self, now: Millis) -> Access {
        let rest = self.resting(now);
        let open = |until| Access::Barred(Bar { reason: Reason::Open, cause: None, until });
        match (self.circuit(now), &self.phase, rest) {
            (Circuit::Open, Phase::Open { until }, _) if self.forced.is_none() => {
                open(Some(rest.map_or(*until, |rest| rest.until.max(*until))))
            }
            (Circuit::Open, ..) => open(None),
            (_, _, Some(rest)) => {
                Access::Barred(Bar { reason: Reason::Resting, cause: Some(rest.reason), until: Some(rest.until) })
            }
            (Circuit::HalfOpen, ..) => Access::Probe,
            (Circuit::Closed, ..) => Access::Free,
        }
    }

    /// The share of its traffic that it should get, from 0.1 to 1.
    pub fn ramp(&self, now: Millis) -> f64 {
        self.recovered_at.map_or(1.0, |at| (now.saturating_sub(at) as f64 / RAMP as f64).clamp(0.1, 1.0))
    }

    /// Turns an open breaker whose time is up half-open.
    pub fn begin_probing(&mut self, now: Millis) -> Option<Change> {
        let due = self.forced.is_none() && matches!(self.phase, Phase::Open { until } if until <= now);
        due.then(|| {
            self.enter(Phase::HalfOpen { probes: Holdings::default(), successes: 0 });
            Change::Probing
        })
    }

    /// Takes one more probe for a worker that already holds `held` of this generation.
    /// A request with nowhere else to go does not wait for its instance's turn in a fleet.
    pub fn take_probe(
        &mut self,
        settings: &BreakerSettings,
        (worker, held): (WorkerId, u64),
        is_last_resort: bool,
        now: Millis,
    ) -> bool {
        let most = self.ask_for_probe(now).max(is_last_resort.into()).min(settings.half_open_max_calls);
        let Phase::HalfOpen { probes, .. } = &mut self.phase else { return false };
        let free = probes.of_others(worker, now) + held < most;
        if free {
            probes.set(worker, held + 1, now);
        }
        free
    }

    pub fn hold_probes(&mut self, generation: u64, worker: WorkerId, held: u64, now: Millis) {
        if let (Phase::HalfOpen { probes, .. }, true) = (&mut self.phase, generation == self.generation) {
            probes.set(worker, held, now);
        }
    }

    /// Whether a success changes so little that it can wait to be written with others.
    pub fn can_batch_successes(&self, settings: &BreakerSettings, now: Millis) -> bool {
        let (calls, failures) = self.window.sums(settings.window, now);
        let near_threshold = settings.error_rate_threshold.is_exceeded_by(failures.saturating_mul(2), calls);
        self.phase == Phase::Closed && self.streak == 0 && self.rest.is_none() && !near_threshold
    }

    /// Successes that were batched. They are older than whatever was written meanwhile, so they end no streak.
    pub fn add_earlier_successes(&mut self, settings: &BreakerSettings, generation: u64, count: u64, now: Millis) {
        if count > 0 && self.judges(generation) {
            self.window.add((count, 0), settings.window, now);
        }
    }

    pub fn note_output(&mut self, at: Millis) {
        self.last_output = self.last_output.max(at);
    }

    pub fn gave_output_since(&self, start: Millis) -> bool {
        self.last_output > start
    }

    /// Only a call that began after a rest shows that its cause is gone.
    pub fn mend_rest(&mut self, call_began: Millis) {
        self.rest = self.rest.filter(|rest| rest.until > call_began);
    }

    /// `jitter` is the random part of the open period, should it open.
    pub fn succeed(
        &mut self,
        settings: &BreakerSettings,
        generation: u64,
        jitter: Millis,
        now: Millis,
    ) -> Option<Change> {
        if !self.judges(generation) {
            return None;
        }
        let Phase::HalfOpen { successes, .. } = &mut self.phase else {
            self.streak = 0;
            self.window.add((1, 0), settings.window, now);
            return self.excess_error_rate(settings, now).inspect(|_| self.open(settings, jitter, now));
        };
        *successes += 1;
        (*successes >= settings.success_threshold).then(|| {
            self.close();
            self.recovered_at = Some(now);
            Change::Recovered
        })
    }

    pub fn fail(
        &mut self,
        settings: &BreakerSettings,
        generation: u64,
        reason: Reason,
        jitter: Millis,
        now: Millis,
    ) -> Option<Change> {
        if !self.judges(generation) {
            return None;
        }
        self.last_failure = Some(reason);
        let change = if self.phase == Phase::Closed {
            self.streak += 1;
            self.window.add((1, 1), settings.window, now);
            let in_a_row = (self.streak >= settings.failure_threshold).then_some(Change::FailuresInARow(reason));
            in_a_row.or_else(|| self.excess_error_rate(settings, now))?
        } else {
            self.failed_probes = self.failed_probes.saturating_add(1);
            Change::ProbeFailed(reason)
        };
        self.open(settings, jitter, now);
        Some(change)
    }

    /// A change is reported only for a new rest, not for each late reply that lengthens one.
    pub fn rest(&mut self, reason: Reason, length: Millis, now: Millis) -> Option<Change> {
        let length = length.min(LONGEST_REST);
        let running = self.rest.filter(|rest| rest.until > now);
        if running.is_none_or(|rest| rest.until < now + length) {
            self.rest = Some(Rest { reason, until: now + length });
        }
        let is_news = running.map(|rest| rest.reason) != self.rest.map(|rest| rest.reason);
        (is_news && self.forced.is_none()).then_some(Change::Rested { reason, length })
    }

    pub fn force(&mut self, force: Option<Force>) -> Option<Change> {
        if force == self.forced {
            return None;
        }
        if force == Some(Force::Closed) {
            self.close();
            (self.rest, self.recovered_at) = (None, None);
        }
        self.forced = force;
        Some(Change::Forced(force))
    }

    fn judges(&self, generation: u64) -> bool {
        generation == self.generation && self.forced.is_none()
    }

    fn excess_error_rate(&self, settings: &BreakerSettings, now: Millis) -> Option<Change> {
        let (of, failed) = self.window.sums(settings.window, now);
        let excess = of >= settings.min_requests && settings.error_rate_threshold.is_exceeded_by(failed, of);
        excess.then_some(Change::ErrorRate { failed, of })
    }

    fn open(&mut self, settings: &BreakerSettings, jitter: Millis, now: Millis) {
        let doubled = settings.recovery_timeout.saturating_mul(2_u64.saturating_pow(self.failed_probes));
        self.enter(Phase::Open { until: now + doubled.min(settings.max_recovery_timeout) + jitter });
        self.tripped_at.get_or_insert(now);
    }

    fn close(&mut self) {
        self.enter(Phase::Closed);
        (self.failed_probes, self.tripped_at) = (0, None);
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.generation += 1;
        self.streak = 0;
        self.window = Window::default();
    }
}
