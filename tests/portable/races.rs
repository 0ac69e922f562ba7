//! Two workers, where the second writes between the first one's read and its write.

use std::rc::Rc;

use fusebox::billing::{Floor, Quote, Shortfall};
use fusebox::breaker::{Admission, CallResult, Circuit, Permit, TargetHandle};
use fusebox::clock::Now;
use fusebox::config::{Config, Millis};
use fusebox::gateway::Worker;
use fusebox::provider::reason::Reason;
use serde_json::json;

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const RECOVERED: Millis = 2_000;

struct Pair {
    store: Rc<FakeStore>,
    config: Config,
    workers: [Worker; 2],
}

fn at(ms: Millis) -> Now {
    Now { ms, unix_ms: 1_790_000_000_000 + ms }
}

fn admit(target: &TargetHandle, ms: Millis) -> Option<Permit> {
    match target.admit(None, || true, || 0, false, at(ms)) {
        Admission::Granted(permit) => Some(permit),
        _ => None,
    }
}

fn finish(mut permit: Permit, health: CallResult, ms: Millis) {
    permit.report(health, &mut fastrand::Rng::with_seed(1), at(ms));
    permit.release(at(ms));
}

fn fail(target: &TargetHandle, ms: Millis) {
    finish(admit(target, ms).unwrap(), CallResult::Bad(Reason::Reset), ms);
}

impl Pair {
    fn new() -> Self {
        let document = json!({
            "providers": {"p": {"base_url": "http://127.0.0.1/v1"}},
            "default_price": {"input": 1, "output": 1},
            "targets": {"capped": {"provider": "p", "max_concurrency": 1}, "free": {"provider": "p"}},
            "routes": {"*": {"targets": ["capped", "free"]}},
            "breaker": {"failure_threshold": 2, "recovery_timeout": "1s", "jitter": 0, "half_open_max_calls": 1},
            "tenants": {"t": {"key_env": "KEY", "budget": {"usd": 1, "per": "day"}}},
        });
        let (store, meter) = (Rc::new(FakeStore::default()), Rc::new(FakeMeter::default()));
        let workers = [1, 2].map(|seed| Worker::new(store.clone(), meter.clone(), seed, at(0)));
        Self { config: Config::parse(document.to_string().as_bytes()).unwrap(), store, workers }
    }

    fn views(&mut self, target: &str) -> [TargetHandle; 2] {
        self.workers.each_mut().map(|worker| worker.register_target(&self.config.targets[target], at(0)))
    }

    fn overtaken<T>(&self, rival: impl FnOnce() + 'static, work: impl FnOnce() -> T) -> T {
        self.store.rival.set(Some(Box::new(rival)));
        let result = work();
        assert!(self.store.rival.take().is_none(), "nothing was written, so there was no race");
        result
    }
}

#[test]
fn the_last_slot_goes_to_one_worker() {
    let mut pair = Pair::new();
    let [ours, theirs] = pair.views("capped");
    assert!(pair.overtaken(move || assert!(admit(&theirs, 1).is_some()), || admit(&ours, 1)).is_none());
    assert_eq!(ours.state.slots.in_flight(at(1)), 1);
}

#[test]
fn neither_workers_failure_is_lost() {
    let mut pair = Pair::new();
    let [ours, theirs] = pair.views("free");
    pair.overtaken(move || fail(&theirs, 1), || fail(&ours, 1));
    assert_eq!(ours.state.breaker().circuit(1), Circuit::Open);
}

#[test]
fn a_worker_that_loses_the_race_to_probe_heeds_what_the_winner_did() {
    for verdict in [None, Some(CallResult::Bad(Reason::Reset))] {
        let mut pair = Pair::new();
        let [ours, theirs] = pair.views("free");
        (0..2).for_each(|_| fail(&ours, 1));
        let probe = move || {
            let permit = admit(&theirs, RECOVERED).unwrap();
            if let Some(health) = verdict {
                finish(permit, health, RECOVERED);
            }
        };
        assert!(pair.overtaken(probe, || admit(&ours, RECOVERED)).is_none(), "{verdict:?}");
    }
}

#[test]
fn the_rest_of_a_budget_goes_to_one_worker() {
    let mut pair = Pair::new();
    let [ours, theirs] =
        pair.workers.each_mut().map(|worker| worker.account(&pair.config.tenants["t"], "t", None, at(1)));
    let quote = Quote::fixed(600_000_000);
    let claim = move || std::mem::forget(theirs.claim(&quote, Floor::Least, at(1)).unwrap().unwrap().unwrap());
    let lost = pair.overtaken(claim, || ours.claim(&quote, Floor::Least, at(1)));
    assert_eq!(lost.unwrap().err(), Some(Shortfall::Reserved));
}

#[test]
fn a_slot_comes_back_after_every_try_to_return_it_was_lost() {
    let mut pair = Pair::new();
    let [ours, theirs] = pair.views("capped");
    let permit = admit(&ours, 1).unwrap();
    pair.store.jammed.set(true);
    finish(permit, CallResult::Good, 1);
    pair.store.jammed.set(false);
    assert!(admit(&theirs, 1).is_none());
    pair.workers[0].tick(at(Worker::FLUSH_EVERY));
    assert!(admit(&theirs, Worker::FLUSH_EVERY).is_some());
}
