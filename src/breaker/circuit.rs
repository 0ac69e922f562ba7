//! One target's circuit breaker. Calls are admitted now and reported later, with the generation that admitted them.

use serde::{Deserialize, Serialize};

use super::types::{Access, BreakerSnapshot, Change, Circuit, Cooldown, Force, ProbeLimit};
use crate::config::{BreakerSettings, Millis};
use crate::provider::reason::{Reason, Unavailable};
use crate::store::{Holdings, Window, WorkerId};

/// A recovered target's share of its traffic grows from a tenth to all of it over this time.
pub(crate) const RAMP: Millis = 3_000;
pub const LONGEST_COOLDOWN: Millis = 300_000;
/// Limits the writes that refused requests cause.
const PROBE_DEMAND_NOTED_EVERY: Millis = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum BreakerState {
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
    state: BreakerState,
    generation: u64,
    streak: u64,
    /// Calls, and failures among them.
    window: Window,
    failed_probes: u32,
    tripped_at: Option<Millis>,
    recovered_at: Option<Millis>,
    forced: Option<Force>,
    /// Stays after it has run out, until a call succeeds: that is when a bad key is known to work again.
    cooldown: Option<Cooldown>,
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
    pub(crate) fn tripped_at(&self) -> Option<Millis> {
        self.tripped_at
    }

    /// The last cooldown, if no call has succeeded since it ended.
    pub(crate) fn last_cooldown(&self) -> Option<Cooldown> {
        self.cooldown
    }

    pub fn active_cooldown(&self, now: Millis) -> Option<Cooldown> {
        self.cooldown.filter(|cooldown| cooldown.until > now && self.forced != Some(Force::Closed))
    }

    pub fn circuit(&self, now: Millis) -> Circuit {
        match (self.forced, &self.state) {
            (Some(Force::Open), _) => Circuit::Open,
            (Some(Force::Closed), _) | (None, BreakerState::Closed) => Circuit::Closed,
            (None, BreakerState::Open { until }) if *until > now => Circuit::Open,
            (None, _) => Circuit::HalfOpen,
        }
    }

    pub fn access(&self, now: Millis) -> Access {
        let cooldown = self.active_cooldown(now);
        let open = |until| Access::Unavailable(Unavailable { reason: Reason::Open, cause: None, until });
        match (self.circuit(now), &self.state, cooldown) {
            (Circuit::Open, BreakerState::Open { until }, _) if self.forced.is_none() => {
                open(Some(cooldown.map_or(*until, |cooldown| cooldown.until.max(*until))))
            }
            (Circuit::Open, ..) => open(None),
            (_, _, Some(cooldown)) => Access::Unavailable(Unavailable {
                reason: Reason::Resting,
                cause: Some(cooldown.reason),
                until: Some(cooldown.until),
            }),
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
        let due = self.forced.is_none() && matches!(self.state, BreakerState::Open { until } if until <= now);
        due.then(|| {
            self.enter(BreakerState::HalfOpen { probes: Holdings::default(), successes: 0 });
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
        let BreakerState::HalfOpen { probes, .. } = &mut self.state else { return false };
        let free = probes.of_others(worker, now) + held < most;
        if free {
            probes.set(worker, held + 1, now);
        }
        free
    }

    pub fn hold_probes(&mut self, generation: u64, worker: WorkerId, held: u64, now: Millis) {
        if let (BreakerState::HalfOpen { probes, .. }, true) = (&mut self.state, generation == self.generation) {
            probes.set(worker, held, now);
        }
    }

    /// Whether a success changes so little that it can wait to be written with others.
    pub(crate) fn can_batch_successes(&self, settings: &BreakerSettings, now: Millis) -> bool {
        let (calls, failures) = self.window.sums(settings.window, now);
        let near_threshold = settings.error_rate_threshold.is_exceeded_by(failures.saturating_mul(2), calls);
        self.state == BreakerState::Closed && self.streak == 0 && self.cooldown.is_none() && !near_threshold
    }

    /// Successes that were batched. They are older than whatever was written meanwhile, so they end no streak.
    pub(crate) fn add_earlier_successes(
        &mut self,
        settings: &BreakerSettings,
        generation: u64,
        count: u64,
        now: Millis,
    ) {
        if count > 0 && self.counts_results_of(generation) {
            self.window.add((count, 0), settings.window, now);
        }
    }

    pub(crate) fn note_output(&mut self, at: Millis) {
        self.last_output = self.last_output.max(at);
    }

    pub(crate) fn last_output(&self) -> Option<Millis> {
        Some(self.last_output).filter(|at| *at > 0)
    }

    pub(crate) fn gave_output_since(&self, start: Millis) -> bool {
        self.last_output > start
    }

    /// Only a call that began after a cooldown shows that its cause is gone.
    pub(crate) fn clear_cooldown_ended_by(&mut self, call_began: Millis) {
        self.cooldown = self.cooldown.filter(|cooldown| cooldown.until > call_began);
    }

    /// `jitter` is the random part of the open period, should it open.
    pub fn succeed(
        &mut self,
        settings: &BreakerSettings,
        generation: u64,
        jitter: Millis,
        now: Millis,
    ) -> Option<Change> {
        if !self.counts_results_of(generation) {
            return None;
        }
        let BreakerState::HalfOpen { successes, .. } = &mut self.state else {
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
        if !self.counts_results_of(generation) {
            return None;
        }
        self.last_failure = Some(reason);
        let change = if self.state == BreakerState::Closed {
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

    pub(crate) fn trip(
        &mut self,
        settings: &BreakerSettings,
        reason: Reason,
        jitter: Millis,
        now: Millis,
    ) -> Option<Change> {
        let circuit = Some(self.circuit(now)).filter(|circuit| *circuit != Circuit::Open && self.forced.is_none())?;
        self.last_failure = Some(reason);
        self.failed_probes = self.failed_probes.saturating_add((circuit == Circuit::HalfOpen).into());
        self.open(settings, jitter, now);
        Some(if circuit == Circuit::Closed { Change::FailuresInARow(reason) } else { Change::ProbeFailed(reason) })
    }

    /// Lifts a cooldown, and lets an open breaker probe now.
    pub(crate) fn end_wait(&mut self, now: Millis) -> Option<Change> {
        self.lift_cooldown();
        if let BreakerState::Open { until } = &mut self.state {
            *until = now;
        }
        self.begin_probing(now)
    }

    /// A change is reported only for a new cooldown, not for each late reply that lengthens one.
    pub fn start_cooldown(&mut self, reason: Reason, length: Millis, now: Millis) -> Option<Change> {
        let length = length.min(LONGEST_COOLDOWN);
        let running = self.cooldown.filter(|cooldown| cooldown.until > now);
        if running.is_none_or(|cooldown| cooldown.until < now + length) {
            self.cooldown = Some(Cooldown { reason, until: now + length });
        }
        let is_news = running.map(|cooldown| cooldown.reason) != self.cooldown.map(|cooldown| cooldown.reason);
        (is_news && self.forced.is_none()).then_some(Change::CooldownBegan { reason, length })
    }

    pub fn force(&mut self, force: Option<Force>) -> Option<Change> {
        if force == self.forced {
            return None;
        }
        if force == Some(Force::Closed) {
            self.close();
            self.cooldown = None;
            self.recovered_at = None;
        }
        self.forced = force;
        Some(Change::Forced(force))
    }

    fn counts_results_of(&self, generation: u64) -> bool {
        generation == self.generation && self.forced.is_none()
    }

    fn excess_error_rate(&self, settings: &BreakerSettings, now: Millis) -> Option<Change> {
        let (of, failed) = self.window.sums(settings.window, now);
        let excess = of >= settings.min_requests && settings.error_rate_threshold.is_exceeded_by(failed, of);
        excess.then_some(Change::ErrorRate { failed, of })
    }

    fn open(&mut self, settings: &BreakerSettings, jitter: Millis, now: Millis) {
        let doubled = settings.recovery_timeout.saturating_mul(2_u64.saturating_pow(self.failed_probes));
        self.enter(BreakerState::Open { until: now + doubled.min(settings.max_recovery_timeout) + jitter });
        self.tripped_at.get_or_insert(now);
    }

    fn close(&mut self) {
        self.enter(BreakerState::Closed);
        self.failed_probes = 0;
        self.tripped_at = None;
    }

    fn enter(&mut self, state: BreakerState) {
        self.state = state;
        self.generation += 1;
        self.streak = 0;
        self.window = Window::default();
    }
}

/// What the fleet's sync reads from a breaker, and how it applies other instances' changes.
impl Breaker {
    pub(crate) fn snapshot(&self) -> BreakerSnapshot {
        let trip = self.tripped_at.map(|since| (since, self.failed_probes));
        BreakerSnapshot { trip, cooldown: self.cooldown, forced: self.forced }
    }

    pub(crate) fn open_until(&self) -> Option<Millis> {
        if let BreakerState::Open { until } = self.state { Some(until) } else { None }
    }

    pub(crate) fn last_failure(&self) -> Option<Reason> {
        self.last_failure
    }

    /// Probes in flight, and probes that have succeeded.
    pub(crate) fn probes(&self, now: Millis) -> (u64, u64) {
        if let BreakerState::HalfOpen { probes, successes } = &self.state {
            (probes.total(now), *successes)
        } else {
            (0, 0)
        }
    }

    pub(crate) fn probe_wanted_since(&self, start: Millis) -> bool {
        self.probe_wanted_at > start
    }

    pub(crate) fn limit_probes(&mut self, limit: Option<ProbeLimit>) {
        self.probe_limit = limit;
    }

    pub(crate) fn follow_opening(
        &mut self,
        until: Millis,
        failed_probes: u32,
        cause: Reason,
        now: Millis,
    ) -> Option<Change> {
        let was_open = self.circuit(now) == Circuit::Open;
        self.enter(BreakerState::Open { until });
        self.failed_probes = failed_probes;
        self.tripped_at.get_or_insert(now);
        (!was_open).then_some(Change::OpenedElsewhere(cause))
    }

    pub(crate) fn follow_closing(&mut self, now: Millis) -> Option<Change> {
        self.tripped_at?;
        self.close();
        self.recovered_at = Some(now);
        Some(Change::ClosedElsewhere)
    }

    pub(crate) fn follow_successes(&mut self, count: u64, now: Millis) -> Option<Change> {
        let change = if count > 0 { self.begin_probing(now) } else { None };
        if let BreakerState::HalfOpen { successes, .. } = &mut self.state {
            *successes = count.max(*successes);
        }
        change
    }

    pub(crate) fn lift_cooldown(&mut self) {
        self.cooldown = None;
    }

    /// Notes that a request wants to probe, and returns how many probes the fleet allows here.
    fn ask_for_probe(&mut self, now: Millis) -> u64 {
        let Some(limit) = self.probe_limit.filter(|limit| now < limit.lapses) else { return u64::MAX };
        if now >= self.probe_wanted_at + PROBE_DEMAND_NOTED_EVERY {
            self.probe_wanted_at = now;
        }
        (now < limit.turn_ends).into()
    }
}
