//! One worker's side of a target's breaker, and the permit that it gives each call.
//!
//! A healthy call reads the breaker once or twice and writes nothing: successes and uncapped slots wait for `flush`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::call_log::CallLog;
use super::circuit::Breaker;
use super::history::BreakerHistory;
use super::observations::Observations;
use super::rejections::RejectionLog;
use super::stats::{CheckStats, TargetStats};
use super::types::{Access, Change, Circuit, Force};
use crate::billing::CostStats;
use crate::clock::Now;
use crate::config::{BreakerSettings, Millis, Target};
use crate::fit::lessons::LessonLog;
use crate::provider::key_ring::KeyRing;
use crate::provider::reason::{Reason, Unavailable};
use crate::routing::Slots;
use crate::store::{Shared, Tag, tag};
use crate::stream::finishes::FinishLog;

/// A probe that fails this fast costs its request little, so the next one need not wait any longer.
const QUICK_FAILURE: Millis = 1_000;

/// What a finished call says about its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Good,
    Bad(Reason),
    /// The caller left after `stall_after` without output: bad, unless somebody else got some meanwhile.
    SilentSince(Millis),
    Unknown,
}

pub enum Admission {
    Granted(Permit),
    Unavailable(Unavailable),
    Full,
    /// It has only just recovered, and this request should prefer another.
    Ramping,
}

/// A slot, and perhaps a probe. `release` consumes it, so a slot is given back at most once.
#[must_use]
pub struct Permit {
    state: Rc<TargetState>,
    /// `None` once it has reported to the breaker.
    generation: Option<u64>,
    began: Millis,
    publish_at_once: bool,
    pub(crate) circuit: Circuit,
}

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

pub struct TargetState {
    pub(crate) name: String,
    pub(crate) tag: Tag,
    pub(crate) stats: TargetStats,
    pub(crate) costs: CostStats,
    pub slots: Slots,
    pub(crate) check_stats: CheckStats,
    pub(crate) observations: Observations,
    pub(crate) calls: CallLog,
    pub(crate) rejections: RejectionLog,
    pub(crate) lessons: LessonLog,
    pub(crate) finishes: FinishLog,
    shared: Rc<Shared>,
    breaker_key: String,
    /// From the newest configuration, also for calls that began under an older one.
    settings: Cell<BreakerSettings>,
    /// Also the newest configuration's, and only for the gauge of rests.
    pub(crate) keys: RefCell<Option<Rc<KeyRing>>>,
    probes: Cell<GenerationCount>,
    /// When the breaker was last seen to need no write for a success, and its generation then.
    seen_batchable: Cell<Option<(Millis, u64)>>,
    unwritten_successes: Cell<GenerationCount>,
    unwritten_output: Cell<Option<Millis>>,
}

impl TargetState {
    pub(crate) fn new(shared: &Rc<Shared>, target: &Target) -> Self {
        let name = &target.name;
        Self {
            name: name.clone(),
            tag: tag(name),
            stats: TargetStats::define(&shared.meter, name),
            check_stats: CheckStats::define(&shared.meter, name),
            observations: Observations::new(shared, name),
            calls: CallLog::new(shared, name),
            rejections: RejectionLog::new(shared, name),
            lessons: LessonLog::new(shared, name),
            finishes: FinishLog::new(shared, name),
            shared: Rc::clone(shared),
            breaker_key: format!("fusebox/breaker/{name}"),
            costs: CostStats::define(&shared.meter, name),
            slots: Slots::new(shared, target),
            settings: Cell::new(target.breaker),
            keys: RefCell::default(),
            probes: Cell::default(),
            seen_batchable: Cell::default(),
            unwritten_successes: Cell::default(),
            unwritten_output: Cell::default(),
        }
    }

    pub(crate) fn reconfigure(&self, target: &Target) {
        self.settings.set(target.breaker);
        self.slots.reconfigure(target);
    }

    pub(crate) fn shared(&self) -> &Rc<Shared> {
        &self.shared
    }

    pub fn breaker(&self) -> Breaker {
        self.shared.read(&self.breaker_key)
    }

    pub(crate) fn is_usable(&self, now: Now) -> bool {
        !matches!(self.breaker().access(now.ms), Access::Unavailable(_))
    }

    /// `ramp_draw` is from 0 to 1, and `None` for a request that cannot yield. `waiting_ahead` counts the requests
    /// with a better claim to a slot. `publish_now` makes the slot visible to other workers at once.
    pub fn admit(
        self: &Rc<Self>,
        ramp_draw: Option<f64>,
        is_last_resort: impl FnOnce() -> bool,
        waiting_ahead: impl FnOnce() -> u64,
        publish_now: bool,
        now: Now,
    ) -> Admission {
        let breaker = self.read_breaker(now);
        let circuit = match breaker.access(now.ms) {
            Access::Unavailable(unavailable) => return Admission::Unavailable(unavailable),
            Access::Free if ramp_draw.is_some_and(|draw| draw > breaker.ramp(now.ms)) => return Admission::Ramping,
            Access::Free => Circuit::Closed,
            Access::Probe => Circuit::HalfOpen,
        };
        let admitted = match circuit {
            Circuit::HalfOpen => self.take_probe(is_last_resort(), now),
            _ => Some((circuit, breaker.generation())),
        };
        let Some((circuit, generation)) = admitted else {
            return Admission::Unavailable(Unavailable { reason: Reason::Open, cause: None, until: Some(now.ms) });
        };
        if !self.slots.take(waiting_ahead, publish_now, now) {
            if circuit == Circuit::HalfOpen {
                self.return_probe(generation);
                self.write(now, |_| None);
            }
            return Admission::Full;
        }
        let publish_at_once = publish_now || self.slots.cap().is_some();
        Admission::Granted(Permit {
            state: Rc::clone(self),
            generation: Some(generation),
            began: now.ms,
            publish_at_once,
            circuit,
        })
    }

    pub(crate) fn note_output(&self, now: Now) {
        self.unwritten_output.set(Some(now.ms));
    }

    /// Counts the output that this worker has yet to write down.
    pub(crate) fn gave_output_since(&self, start: Millis) -> bool {
        self.unwritten_output.get().is_some_and(|time| time > start) || self.breaker().gave_output_since(start)
    }

    /// True if this began a cooldown, rather than lengthening one.
    pub fn start_cooldown(&self, reason: Reason, length: Millis, now: Now) -> bool {
        self.write(now, |breaker| breaker.start_cooldown(reason, length, now.ms)).is_some()
    }

    /// Opens the breaker at once, on proof that needs no further failure.
    pub(crate) fn trip(&self, reason: Reason, rng: &mut fastrand::Rng, now: Now) {
        let settings = self.settings.get();
        let jitter = rng.u64(0..=settings.jitter);
        self.write(now, |breaker| breaker.trip(&settings, reason, jitter, now.ms));
    }

    /// A check has been answered while the breaker admitted no call.
    pub(crate) fn end_wait(&self, now: Now) {
        self.write(now, |breaker| breaker.end_wait(now.ms));
    }

    pub fn force(&self, force: Option<Force>, now: Now) {
        self.write(now, |breaker| breaker.force(force));
    }

    /// For the fleet's sync, which can make several changes at once.
    pub(crate) fn amend_breaker<T>(&self, now: Now, amend: impl FnMut(&mut Breaker) -> (T, Vec<Change>)) -> Option<T> {
        let (result, changes) = self.shared.update(&self.breaker_key, amend)?;
        changes.into_iter().for_each(|change| self.record_change(Some(change), now));
        Some(result)
    }

    /// Writes what was batched, renews this worker's leases and refreshes the gauges.
    pub(crate) fn flush(&self, now: Now) {
        // Also after the last probe is back, in case the write that returned it was lost.
        let breaker = self.breaker();
        let probed =
            breaker.circuit(now.ms) == Circuit::HalfOpen && self.probes.get().generation == breaker.generation();
        if probed || self.unwritten_successes.get().count > 0 || self.unwritten_output.get().is_some() {
            self.write(now, |_| None);
        }
        self.calls.flush();
        self.slots.flush(now);
        self.update_gauges(&self.breaker(), now);
        self.stats.in_flight.record(self.slots.in_flight(now));
    }

    /// For a target that no configuration has any more, so that its gauges raise no alarm.
    pub(crate) fn retire(&self) {
        for gauge in [&self.stats.breaker_state, &self.stats.resting, &self.stats.in_flight] {
            gauge.record(0);
        }
    }

    fn take_probe(&self, is_last_resort: bool, now: Now) -> Option<(Circuit, u64)> {
        let settings = self.settings.get();
        let worker = self.shared.worker;
        let (change, admitted) = self.shared.update(&self.breaker_key, |breaker: &mut Breaker| {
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
            (change, circuit.map(|circuit| (circuit, breaker.generation())))
        })?;
        self.record_change(change, now);
        if let Some((Circuit::HalfOpen, generation)) = admitted {
            self.probes.set(GenerationCount { generation, count: self.probes.get().of(generation) + 1 });
        }
        admitted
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
        let change = self.shared.update(&self.breaker_key, |breaker: &mut Breaker| {
            breaker.hold_probes(probes.generation, self.shared.worker, probes.count, now.ms);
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
        if let Some(change) = change {
            if let Change::Recovered | Change::ClosedElsewhere | Change::Forced(Some(Force::Closed)) = change {
                self.calls.forget_failures(now.ms);
            }
            BreakerHistory::add(&self.shared, &self.name, change, now);
            self.update_gauges(&self.breaker(), now);
        }
    }

    fn update_gauges(&self, breaker: &Breaker, now: Now) {
        self.stats.breaker_state.record(breaker.circuit(now.ms) as u64);
        let lacks_key =
            || self.keys.try_borrow().is_ok_and(|keys| keys.as_ref().is_some_and(|it| it.is_spent(self.tag, now.ms)));
        self.stats.resting.record((breaker.active_cooldown(now.ms).is_some() || lacks_key()).into());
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
        let batched = is_batchable();
        if batched {
            let count = self.unwritten_successes.get().of(generation) + 1;
            self.unwritten_successes.set(GenerationCount { generation, count });
        }
        batched
    }
}

impl Permit {
    /// Comes after `report`, so that nobody takes the slot of a target that has just tripped.
    pub fn release(self, now: Now) {
        self.state.slots.release(self.publish_at_once, now);
    }

    pub fn end(mut self, result: CallResult, rng: &mut fastrand::Rng, now: Now) {
        self.report(result, rng, now);
        self.release(now);
    }

    /// Tells the breaker and gives back the probe, but keeps the slot. Only the first report counts.
    pub fn report(&mut self, result: CallResult, rng: &mut fastrand::Rng, now: Now) {
        let Some(generation) = self.generation.take() else { return };
        let state = &self.state;
        let began = self.began;
        let probe = self.circuit == Circuit::HalfOpen;
        if probe {
            state.return_probe(generation);
        }
        if result == CallResult::Good {
            state.note_output(now);
        }
        let nothing_to_write = match result {
            CallResult::Good => state.batch_success(generation, now),
            CallResult::Unknown => !probe,
            CallResult::Bad(_) | CallResult::SilentSince(_) => false,
        };
        if nothing_to_write {
            return;
        }
        let mut settings = state.settings.get();
        if now.ms < began + QUICK_FAILURE && !settings.always_backs_off {
            settings.max_recovery_timeout = settings.recovery_timeout;
        }
        let jitter = rng.u64(0..=settings.jitter);
        state.write(now, |breaker| match result {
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
}
