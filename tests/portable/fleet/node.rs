//! One instance of a fleet: its shared data, one VM, and what requests and operators do to it.

use std::rc::Rc;

use fusebox::billing::{AccountState, COST, Claim, Estimate, Floor, Quote, Reservation, Shortfall};
use fusebox::breaker::{Admission, CallResult, Circuit, Force, Permit, TargetHandle};
use fusebox::clock::Now;
use fusebox::config::{Config, Millis, NanoUsd, Period, Secrets};
use fusebox::filters::all_jobs;
use fusebox::fleet::{CounterSet, Link, LinkState};
use fusebox::gateway::{Gateway, Job, Worker};
use fusebox::provider::tokens::Entropy;
use fusebox::syntax::message::{Callout, Reply};
use serde_json::json;

use crate::fakes::{FakeMeter, FakeStore};

pub const DOLLAR: NanoUsd = 1_000_000_000;
/// The middle of a month and of a day, so that no instance's clock leaves either.
pub const START: u64 = 1_790_000_000_000;

pub struct Node {
    pub now: Now,
    store: Rc<FakeStore>,
    meter: Rc<FakeMeter>,
    worker: Worker,
    gateway: Gateway,
    jobs: Vec<Box<dyn Job>>,
}

fn gateway(worker: &mut Worker, now: Now) -> Gateway {
    let document = json!({
        "providers": {"p": {"base_url": "http://127.0.0.1/v1"}},
        "default_price": {"input": 1, "output": 1},
        "targets": {"a": {"provider": "p", "check_every": "off"},
                    "b": {"provider": "p", "check_every": "off", "max_concurrency": 10}},
        "routes": {"both": {"targets": ["a", "b"]}},
        "breaker": {"failure_threshold": 1, "recovery_timeout": "10s", "max_recovery_timeout": "30s",
                    "jitter": 0, "half_open_max_calls": 1},
        "tenant_from": {"header": "x-tenant"},
        "tenants": {"ann": {"budget": {"usd": 100, "per": "month"}}, "bob": {"requests_per_minute": 6}},
        "alerts": {"webhook_url_env": "HOOK", "open_for": 0},
        "fleet": {"redis_url_env": "REDIS"},
    });
    let config = Config::parse(document.to_string().as_bytes()).unwrap();
    let url = |name: &str| Some(if name == "HOOK" { "http://127.0.0.1/hook" } else { "redis://127.0.0.1" }.to_owned());
    let secrets = Secrets::read(&config, url).unwrap();
    Gateway::new(config, secrets, worker, now)
}

impl Node {
    /// Both clocks differ with the seed, by tens of seconds.
    pub fn start(seed: u64, elapsed: Millis) -> Self {
        let now = Now { ms: 1 + seed * 17_000, unix_ms: START + elapsed + seed * 40_000 - 40_000 };
        Self::on(Rc::default(), Rc::default(), seed, now)
    }

    fn on(store: Rc<FakeStore>, meter: Rc<FakeMeter>, seed: u64, now: Now) -> Self {
        let mut worker = Worker::new(store.clone(), meter.clone(), seed, now);
        Self {
            now,
            gateway: gateway(&mut worker, now),
            jobs: all_jobs(&worker, &Entropy::new(|| None)),
            worker,
            store,
            meter,
        }
    }

    /// As after a trap: shared data and stats stay, and all else is new.
    pub fn replace_vm(&mut self) {
        *self = Self::on(self.store.clone(), self.meter.clone(), self.worker.rng.u64(..), self.now);
    }

    /// Returns each new callout with the number of its job.
    pub fn tick(&mut self) -> Vec<(usize, Callout)> {
        self.worker.tick(self.now);
        let due = self.jobs.iter_mut().enumerate().filter(|(_, job)| job.wake_at() <= self.now.ms);
        due.filter_map(|(number, job)| Some((number, job.tick(&self.gateway, &mut self.worker, self.now)?))).collect()
    }

    pub fn end_callout(&mut self, job: usize, reply: Option<Reply>) {
        self.jobs[job].callout_ended(reply, &self.gateway, &mut self.worker, self.now);
    }

    pub fn unreadable_records(&self) -> u64 {
        self.meter.sum(&["fusebox_unreadable_records_total"])
    }

    pub fn link_state(&self) -> LinkState {
        Link::read(&self.worker.shared).state(self.gateway.config.fleet.as_ref().unwrap(), self.now)
    }

    pub fn target(&self, name: &str) -> &TargetHandle {
        &self.gateway.targets[name]
    }

    pub fn circuit(&self) -> Circuit {
        self.target("a").state.breaker().circuit(self.now.ms)
    }

    pub fn force(&self, target: &str, force: Option<Force>) {
        self.target(target).force(force, self.now);
    }

    /// Asks for a call to target `a`, for a request that has another target left.
    pub fn admit(&self) -> Option<Permit> {
        match self.target("a").admit(None, || false, || 0, false, self.now) {
            Admission::Granted(permit) => Some(permit),
            _ => None,
        }
    }

    /// False if the call is not admitted.
    pub fn call(&mut self, health: CallResult) -> bool {
        let Some(mut permit) = self.admit() else { return false };
        permit.report(health, &mut self.worker.rng, self.now);
        permit.release(self.now);
        true
    }

    fn account(&mut self, tenant: &str) -> Rc<AccountState> {
        self.worker.account(&self.gateway.config.tenants[tenant], tenant, None, self.now)
    }

    pub fn request(&mut self, tenant: &str) -> Option<Reservation> {
        self.account(tenant).admit(Estimate::default(), self.now).unwrap().0.ok()
    }

    /// Of the budget of `ann`.
    pub fn reserve(&mut self, cost: NanoUsd) -> Result<Claim, Shortfall> {
        self.account("ann").claim(&Quote::fixed(cost), Floor::Least, self.now).unwrap().map(Option::unwrap)
    }

    /// For a call that has been admitted.
    pub fn pay(&mut self, cost: NanoUsd) {
        self.account("ann").unmetered().settle(0, cost, self.now);
    }

    /// One request of `ann`.
    pub fn spend(&mut self, cost: NanoUsd) {
        self.pay(cost);
        self.worker.summary.cost.add(cost);
    }

    /// What the fleet has spent as far as this instance knows: by the account of `ann`, and by the cost summary.
    pub fn spent(&self) -> [NanoUsd; 2] {
        let shared = &self.worker.shared;
        let summary = self.worker.summary.cost.read() + CounterSet::Total.elsewhere(shared)(COST);
        [AccountState::read_listed(shared, "ann").spent(Period::Month, self.now), summary]
    }
}
