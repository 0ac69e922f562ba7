//! One worker's side of what one breaker covers: a whole target, or one model that a target passes through.
//!
//! A healthy call reads the breaker once or twice and writes nothing: successes wait for `flush`.

use std::cell::Cell;

use super::call_log::CallLog;
use super::circuit::Breaker;
use super::gate::Gate;
use super::history::BreakerHistory;
use super::observations::Observations;
use super::record::{Address, Record};
use super::stalls::StallLog;
use super::stats::ScopeGauges;
use super::types::{Access, CallResult, Change, Circuit, Force};
use crate::clock::Now;
use crate::config::{BreakerSettings, Millis};
use crate::provider::reason::{Reason, Unavailable};
use crate::store::{Tag, tag};

/// A probe that fails this fast costs its request little, so the next one need not wait any longer.
const QUICK_FAILURE: Millis = 1_000;

/// A count that belongs to one generation of the breaker.
#[derive(Clone, Copy, Default)]
struct GenerationCount {
    generation: u64,
    count: u64,
}

impl GenerationCount {
    fn of(self, generation: u64) -> u64 {
        if generation == self.generation { self.count } else { 0 }
    }
}

/// A breaker's leave for one call.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub circuit: Circuit,
    pub generation: u64,
}

pub(super) enum Denied {
    Unavailable(Unavailable),
    Ramping,
}

pub(crate) struct Scope {
    /// `TARGET` or `TARGET;MODEL`, as in the fleet's records and the state file.
    pub name: String,
    pub tag: Tag,
    pub observations: Observations,
    pub calls: CallLog,
    pub(super) stalls: StallLog,
    pub(super) gate: Record<Gate>,
    /// Until when a check with the target's whole timeout may be under way.
    pub(super) patient_check: Record<Millis>,
    /// When this worker next asks whether a check is due.
    pub(super) look_at: Cell<Millis>,
    /// From the newest configuration, also for calls that began under an older one.
    pub(super) settings: Cell<BreakerSettings>,
    /// `None` for a model, whose table sets its gauges.
    pub(super) gauges: Option<ScopeGauges>,
    address: Address,
    breaker: Record<Breaker>,
    probes: Cell<GenerationCount>,
    /// When the breaker was last seen to need no write for a success, and its generation then.
    seen_batchable: Cell<Option<(Millis, u64)>>,
    unwritten_successes: Cell<GenerationCount>,
    unwritten_output: Cell<Option<Millis>>,
}

impl Scope {
    pub(super) fn new(name: String, address: Address, settings: BreakerSettings, gauges: Option<ScopeGauges>) -> Self {
        Self {
            tag: tag(&name),
            observations: Observations::new(address.record("fusebox/observed/")),
            calls: CallLog::new(address.record("fusebox/calls/")),
            stalls: StallLog::new(address.record("fusebox/stalls/")),
            gate: address.record("fusebox/gate/"),
            patient_check: address.record("fusebox/patient_check/"),
            breaker: address.record("fusebox/breaker/"),
            look_at: Cell::default(),
            settings: Cell::new(settings),
            probes: Cell::default(),
            seen_batchable: Cell::default(),
            unwritten_successes: Cell::default(),
            unwritten_output: Cell::default(),
            name,
            gauges,
            address,
        }
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.name.split_once(';').map(|(_, model)| model)
    }

    /// What the log and the history call it.
    pub(crate) fn title(&self) -> String {
        self.name.split_once(';').map_or_else(|| self.name.clone(), |(target, model)| format!("{target} ({model})"))
    }

    /// For what another feature keeps about it.
    pub(crate) fn record<R>(&self, prefix: &str) -> Record<R> {
        self.address.record(prefix)
    }

    pub(crate) fn breaker(&self) -> Breaker {
        self.breaker.read()
    }

    /// `ramp_draw` is from 0 to 1, and `None` for a request that cannot yield.
    pub(super) fn admit(
        &self,
        ramp_draw: Option<f64>,
        is_last_resort: &dyn Fn() -> bool,
        now: Now,
    ) -> Result<Pass, Denied> {
        let breaker = self.read_breaker(now);
        let no_probe = Unavailable { reason: Reason::Open, cause: None, until: Some(now.ms) };
        match breaker.access(now.ms) {
            Access::Unavailable(unavailable) => Err(Denied::Unavailable(unavailable)),
            Access::Free if ramp_draw.is_some_and(|draw| draw > breaker.ramp(now.ms)) => Err(Denied::Ramping),
            Access::Free => Ok(Pass { circuit: Circuit::Closed, generation: breaker.generation() }),
            Access::Probe => self.take_probe(is_last_resort(), now).ok_or(Denied::Unavailable(no_probe)),
        }
    }

    /// The call was never made.
    pub(super) fn give_back(&self, pass: Pass, now: Now) {
        if pass.circuit == Circuit::HalfOpen {
            self.return_probe(pass.generation);
            self.write(now, |_| None);
        }
    }

    /// Tells the breaker how a call that began then has ended, and gives back its probe.
    pub(super) fn report(&self, pass: Pass, result: CallResult, began: Millis, rng: &mut fastrand::Rng, now: Now) {
        let generation = pass.generation;
        let is_probe = pass.circuit == Circuit::HalfOpen;
        if is_probe {
            self.return_probe(generation);
        }
        let has_nothing_to_write = match result {
            CallResult::Good => self.batch_success(generation, now),
            CallResult::Unknown => !is_probe,
            CallResult::Bad(_) | CallResult::SilentSince(_) => false,
        };
        if has_nothing_to_write {
            return;
        }
        let mut settings = self.settings.get();
        if now.ms < began + QUICK_FAILURE && !settings.always_backs_off {
            settings.max_recovery_timeout = settings.recovery_timeout;
        }
        let jitter = rng.u64(0..=settings.jitter);
        self.write(now, |breaker| match result {
            CallResult::Good => {
                breaker.clear_cooldown_ended_by(began);
                breaker.succeed(&settings, generation, jitter, now.ms)
            }
            CallResult::Bad(reason) => breaker.fail(&settings, generation, reason, jitter, now.ms),
            CallResult::SilentSince(start) if !breaker.gave_output_since(start) => {
                breaker.fail(&settings, generation, Reason::Timeout, jitter, now.ms)
            }
            CallResult::SilentSince(_) | CallResult::Unknown => None,
        });
    }

    pub(super) fn note_output(&self, now: Now) {
        self.unwritten_output.set(Some(now.ms));
    }

    /// Counts the output that this worker has yet to write down.
    pub(crate) fn gave_output_since(&self, start: Millis) -> bool {
        self.unwritten_output.get().is_some_and(|time| time > start) || self.breaker().gave_output_since(start)
    }

    /// True if this began a cooldown, rather than lengthening one.
    pub(super) fn start_cooldown(&self, reason: Reason, length: Millis, now: Now) -> bool {
        self.write(now, |breaker| breaker.start_cooldown(reason, length, now.ms)).is_some()
    }

    /// Opens the breaker at once, on proof that needs no further failure.
    pub(super) fn trip(&self, reason: Reason, rng: &mut fastrand::Rng, now: Now) {
        let settings = self.settings.get();
        let jitter = rng.u64(0..=settings.jitter);
        self.write(now, |breaker| breaker.trip(&settings, reason, jitter, now.ms));
    }

    /// A call has been answered that the breaker had not admitted.
    pub(super) fn end_wait(&self, now: Now) {
        self.write(now, |breaker| breaker.end_wait(now.ms));
    }

    pub(super) fn force(&self, force: Option<Force>, now: Now) {
        self.write(now, |breaker| breaker.force(force));
    }

    /// For the fleet's sync, which can make several changes at once.
    pub(crate) fn amend_breaker<T>(&self, now: Now, amend: impl FnMut(&mut Breaker) -> (T, Vec<Change>)) -> Option<T> {
        let (result, changes) = self.breaker.update(amend)?;
        changes.into_iter().for_each(|change| self.record_change(Some(change), now));
        Some(result)
    }

    /// Writes what was batched, and renews this worker's probes.
    pub(super) fn flush(&self, now: Now) {
        // Also after the last probe is back, in case the write that returned it was lost.
        let breaker = self.breaker();
        let is_probed =
            breaker.circuit(now.ms) == Circuit::HalfOpen && self.probes.get().generation == breaker.generation();
        if is_probed || self.unwritten_successes.get().count > 0 || self.unwritten_output.get().is_some() {
            self.write(now, |_| None);
        }
        self.calls.flush();
        self.stalls.flush(now);
    }

    fn take_probe(&self, is_last_resort: bool, now: Now) -> Option<Pass> {
        let settings = self.settings.get();
        let worker = self.address.shared.worker;
        let (change, pass) = self.breaker.update(|breaker| {
            let change = breaker.begin_probing(now.ms);
            let held = self.probes.get().of(breaker.generation());
            // Another worker may have closed or opened it since it was read.
            let circuit = match breaker.access(now.ms) {
                Access::Free => Some(Circuit::Closed),
                Access::Probe => {
                    breaker.take_probe(&settings, (worker, held), is_last_resort, now.ms).then_some(Circuit::HalfOpen)
                }
                Access::Unavailable(_) => None,
            };
            (change, circuit.map(|circuit| Pass { circuit, generation: breaker.generation() }))
        })?;
        self.record_change(change, now);
        if let Some(Pass { circuit: Circuit::HalfOpen, generation }) = pass {
            self.probes.set(GenerationCount { generation, count: self.probes.get().of(generation) + 1 });
        }
        pass
    }

    fn return_probe(&self, generation: u64) {
        if let Some(count) = self.probes.get().of(generation).checked_sub(1) {
            self.probes.set(GenerationCount { generation, count });
        }
    }

    /// Every write to the breaker carries this worker's probes and whatever it has batched.
    fn write(&self, now: Now, mut change: impl FnMut(&mut Breaker) -> Option<Change>) -> Option<Change> {
        let probes = self.probes.get();
        let successes = self.unwritten_successes.get();
        let change = self.breaker.update(|breaker| {
            breaker.hold_probes(probes.generation, self.address.shared.worker, probes.count, now.ms);
            breaker.add_earlier_successes(&self.settings.get(), successes.generation, successes.count, now.ms);
            breaker.note_output(self.unwritten_output.get().unwrap_or(0));
            change(breaker)
        })?;
        self.seen_batchable.take();
        self.unwritten_successes.take();
        self.unwritten_output.take();
        self.record_change(change, now);
        change
    }

    fn record_change(&self, change: Option<Change>, now: Now) {
        let Some(change) = change else { return };
        if let Change::Recovered | Change::ClosedElsewhere | Change::Forced(Some(Force::Closed)) = change {
            self.calls.forget_failures(now.ms);
        }
        BreakerHistory::add(&self.address.shared, &self.title(), change, now);
        self.look_at.set(now.ms);
        if let Some(gauges) = &self.gauges {
            gauges.show_change(&self.breaker(), now.ms);
        }
    }

    fn read_breaker(&self, now: Now) -> Breaker {
        let breaker = self.breaker();
        let is_batchable = breaker.can_batch_successes(&self.settings.get(), now.ms);
        self.seen_batchable.set(is_batchable.then_some((now.ms, breaker.generation())));
        breaker
    }

    fn batch_success(&self, generation: u64, now: Now) -> bool {
        let is_batchable = || self.seen_batchable.get() == Some((now.ms, generation));
        if !is_batchable() {
            self.read_breaker(now);
        }
        let is_batched = is_batchable();
        if is_batched {
            let count = self.unwritten_successes.get().of(generation) + 1;
            self.unwritten_successes.set(GenerationCount { generation, count });
        }
        is_batched
    }
}
