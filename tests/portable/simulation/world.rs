//! The clock, the workers and the clients, and the bounds that must hold after every event.

use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::config::{Config, Placement, Rendered, Secrets};
use fusebox::exchange::{self, Carrier, Gateway, Reception, Turn, pair};
use fusebox::policy::Now;
use fusebox::policy::breaker::Circuit;
use fusebox::policy::lease::LEASE;
use fusebox::state::{AccountState, Admission, Shared, Worker};
use serde_json::json;

use super::provider::{self, ANSWER};
use super::proxy::{Effect, Event, Proxy};
use crate::fakes::{FakeMeter, FakeStore};

pub const BUDGET: u64 = 5_000_000;
const WORKERS: usize = 3;
const CAPS: [(&str, usize); 2] = [("a", 3), ("b", 2)];
const PROBES: usize = 2;
/// The middle of a month, so that no clock step leaves it.
const EPOCH: u64 = 1_790_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Hazards {
    pub fault_percent: u8,
    pub last_is_healthy: bool,
    /// Traps, callouts that are never answered, and steps of the wall clock.
    pub accidents: bool,
    /// Requests come fast enough for the stats to be written in batches.
    pub burst: bool,
}

#[derive(Default)]
pub struct Tally {
    pub requests: u64,
    pub probes: u64,
    pub attempts: u64,
    pub answers: u64,
    pub traps: u64,
    pub billed: u64,
    /// Billed to requests whose VM trapped before they had settled with their tenant.
    pub unsettled: u64,
}

enum Happening {
    Arrival,
    Tick(usize),
    Reload(usize),
    Trap(usize),
    ClockStep,
    To(u64, Event),
}

struct Vm {
    worker: Worker,
    gateway: Rc<Gateway>,
}

struct Client {
    vm: usize,
    proxy: Proxy,
    timer: Option<u64>,
    /// Calls that went to a half-open target, with the generation of its breaker.
    probes: Vec<(Carrier, String, u64)>,
}

pub struct World {
    pub meter: Rc<FakeMeter>,
    pub tally: Tally,
    seed: u64,
    hazards: Hazards,
    rng: fastrand::Rng,
    store: Rc<FakeStore>,
    observer: Vm,
    now: Now,
    vms: BTreeMap<usize, Vm>,
    clients: BTreeMap<u64, Client>,
    agenda: BTreeMap<(u64, u64), Happening>,
    scheduled: u64,
}

fn gateway(worker: &mut Worker, now: Now) -> Rc<Gateway> {
    let caps = BTreeMap::from(CAPS);
    let target = |name| json!({"provider": "p", "price": {"input": 1, "output": 2}, "max_concurrency": caps.get(name)});
    let all = ["a", "b", "c"];
    let document = json!({
        "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}},
        "targets": {"a": target("a"), "b": target("b"), "c": target("c")},
        "routes": {
            "plain": {"targets": all},
            "hedged": {"targets": all, "hedge_after": "100ms", "hedge_share": 0.5},
            "patient": {"targets": all, "spill_after": "300ms", "strategy": "least_busy", "weights": {"a": 1, "b": 1}},
            "narrow": {"targets": ["a"], "queue": {"size": 4, "timeout": "1s"}, "deadline": "4s"},
        },
        "breaker": {"failure_threshold": 2, "recovery_timeout": "400ms", "max_recovery_timeout": "1s", "jitter": "100ms",
                    "half_open_max_calls": PROBES},
        "timeouts": {"first_token": "1s", "idle": "1s", "response": "2s"},
        "tenants": {"rich": {"key_env": "rich"}, "poor": {"key_env": "poor", "budget": {"usd": 0.005, "per": "month"}}},
    });
    let mut config = Config::parse(document.to_string().as_bytes()).unwrap();
    config.rendered = Some(Rendered {
        placement: Placement::Full,
        settings: BTreeMap::new(),
        clusters: BTreeMap::new(),
        buffer_bytes: None,
        idle_timeout_ms: None,
        access_log: None,
    });
    let secrets = Secrets::read(&config, |name| Some(name.to_owned())).unwrap();
    Rc::new(Gateway::new(config, secrets, worker, now))
}

impl Vm {
    fn new(store: &Rc<FakeStore>, meter: &Rc<FakeMeter>, seed: u64, now: Now) -> Self {
        let mut worker = Worker::new(store.clone(), meter.clone(), seed, now);
        Self { gateway: gateway(&mut worker, now), worker }
    }
}

impl World {
    pub fn new(seed: u64, hazards: Hazards) -> Self {
        let (store, meter) = (Rc::new(FakeStore::contended(seed)), Rc::default());
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), Now { ms: 1, unix_ms: EPOCH });
        Self {
            vms: (0..WORKERS).map(|vm| (vm, Vm::new(&store, &meter, rng.u64(..), now))).collect(),
            observer: Vm::new(&store, &meter, rng.u64(..), now),
            tally: Tally::default(),
            clients: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            meter,
            seed,
            hazards,
            rng,
            store,
            now,
        }
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn shared(&self) -> &Shared {
        &self.observer.worker.shared
    }

    pub fn open_exchanges(&self) -> usize {
        self.clients.len()
    }

    /// Goes on until every request has had time to end, and the leases of trapped workers to lapse.
    pub fn run(&mut self, requests: u64) {
        let span = if self.hazards.burst { requests / 2 } else { requests * 60 };
        let mut plan: Vec<_> = (0..requests).map(|_| Happening::Arrival).collect();
        for vm in 0..WORKERS {
            self.schedule(0, Happening::Tick(vm));
            plan.push(Happening::Reload(vm));
            if self.hazards.accidents {
                plan.extend([Happening::Trap(vm), Happening::ClockStep]);
            }
        }
        for happening in plan {
            let delay = self.rng.u64(..span);
            self.schedule(delay, happening);
        }
        while let Some(((at, _), happening)) = self.agenda.pop_first().filter(|((at, _), _)| *at < span + 3 * LEASE) {
            self.now = Now { ms: at, unix_ms: self.now.unix_ms + (at - self.now.ms) };
            self.happen(happening);
        }
    }

    pub fn assert_nothing_is_held(&self) {
        let (seed, now) = (self.seed, self.now);
        assert_eq!(self.observer.worker.queue.line().tickets(now.ms).count(), 0, "seed {seed}");
        assert_eq!(AccountState::read_listed(self.shared(), "poor").reserved(now.ms), 0, "seed {seed}");
        assert!(self.vms.values().all(|vm| vm.worker.hold_bytes(1).has_room_for(1)), "seed {seed}");
        for (name, target) in &self.observer.gateway.targets {
            assert_eq!(target.state.in_flight(now), 0, "seed {seed}: {name} lost a slot");
            let admissions = [(); PROBES].map(|()| target.state.admit(None, || true, || 0, false, now));
            let all_granted = admissions.iter().all(|admission| matches!(admission, Admission::Granted(_)));
            assert!(all_granted, "seed {seed}: {name} lost a probe");
        }
    }

    fn schedule(&mut self, delay: u64, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now.ms + delay, self.scheduled), happening);
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Arrival => self.arrive(),
            Happening::To(id, event) => self.tell(id, |proxy, turn| proxy.handle(event, turn)),
            Happening::Tick(vm) => {
                let worker = &mut self.vms.get_mut(&vm).unwrap().worker;
                let (due, next) = (worker.tick(self.now), worker.wake_at(self.now));
                self.schedule((next - self.now.ms).min(20), Happening::Tick(vm));
                due.into_iter().for_each(|id| self.tell(id, |proxy, turn| proxy.handle(Event::Timer, turn)));
            }
            Happening::Reload(vm) => {
                let vm = self.vms.get_mut(&vm).unwrap();
                vm.gateway = gateway(&mut vm.worker, self.now);
            }
            Happening::Trap(vm) => {
                self.tally.traps += 1;
                for (_, client) in self.clients.extract_if(.., |_, client| client.vm == vm) {
                    let exchange = client.proxy.exchange;
                    self.tally.billed += exchange.receipt().cost;
                    self.tally.unsettled += if exchange.has_settled() { 0 } else { exchange.receipt().cost };
                }
                self.vms.insert(vm, Vm::new(&self.store, &self.meter, self.rng.u64(..), self.now));
            }
            Happening::ClockStep => self.now.unix_ms = EPOCH + self.rng.u64(..86_400_000),
        }
    }

    fn arrive(&mut self) {
        self.tally.requests += 1;
        let routes = if self.hazards.last_is_healthy { 3 } else { 4 };
        let route = ["plain", "hedged", "patient", "narrow"].into_iter().nth(self.rng.usize(..routes));
        let messages = [json!({"role": "user", "content": "Say the first eight letters, in order and in Greek."})];
        let body = json!({"model": route, "stream": self.rng.bool(), "max_tokens": 200, "messages": messages});
        let key = if self.rng.bool() { "Bearer rich" } else { "Bearer poor" };
        let headers = vec![pair(":method", "POST"), pair(":path", "/v1/chat/completions"), pair("authorization", key)];

        let vm = self.rng.usize(..WORKERS);
        let Vm { worker, gateway } = self.vms.get_mut(&vm).unwrap();
        let mut turn = Turn::new(worker, self.now);
        let Reception::Read(intake) = exchange::receive(gateway, &headers, |_| None, &mut turn) else { panic!() };
        let Ok(exchange) = intake.open(body.to_string().into(), &mut turn) else { return };
        let (id, mut proxy) = (exchange.id(), Proxy::new(exchange));
        proxy.perform(&mut turn);
        self.clients.insert(id, Client { vm, proxy, timer: None, probes: Vec::new() });
        if self.rng.u8(..10) == 0 {
            let patience = self.rng.u64(..400);
            self.schedule(patience, Happening::To(id, Event::RequestEnds));
        }
        self.tell(id, |_, _| {});
    }

    fn tell(&mut self, id: u64, event: impl FnOnce(&mut Proxy, &mut Turn)) {
        let Some(mut client) = self.clients.remove(&id) else { return };
        event(&mut client.proxy, &mut Turn::new(&mut self.vms.get_mut(&client.vm).unwrap().worker, self.now));
        for effect in std::mem::take(&mut client.proxy.effects) {
            match effect {
                Effect::After(delay, event) => self.schedule(delay, Happening::To(id, event)),
                Effect::Call(carrier, body) => self.call(id, &mut client, carrier, &body),
            }
        }
        let now = self.now.ms;
        let due = client.proxy.exchange.wake_at().map(|due| due.max(now + 1));
        if let Some(due) = due.filter(|due| client.timer.is_none_or(|set| set <= now || *due < set)) {
            client.timer = Some(due);
            self.schedule(due - now, Happening::To(id, Event::Timer));
        }
        if client.proxy.ended && client.proxy.exchange.is_over() {
            self.see_off(&client.proxy);
        } else {
            self.clients.insert(id, client);
        }
        self.assert_within_bounds();
    }

    fn call(&mut self, id: u64, client: &mut Client, carrier: Carrier, body: &serde_json::Value) {
        let target = body.get("model").and_then(|model| model.as_str()).unwrap();
        let breaker = self.observer.gateway.targets.get(target).unwrap().state.breaker();
        // A lane opens a moment after its call was admitted, perhaps under an earlier state.
        if breaker.circuit(self.now.ms) == Circuit::HalfOpen && !matches!(carrier, Carrier::Lane(_)) {
            self.tally.probes += 1;
            client.probes.push((carrier, target.to_owned(), breaker.generation()));
        }
        if self.hazards.accidents && matches!(carrier, Carrier::Callout(_)) && self.rng.u8(..10) == 0 {
            return client.proxy.forget(carrier);
        }
        let is_spared = self.hazards.last_is_healthy && target == "c";
        let fails = self.rng.u8(..100) < self.hazards.fault_percent && !is_spared;
        let mut delay = 0;
        for (wait, signal) in provider::script(body, fails, &mut self.rng) {
            delay += wait;
            self.schedule(delay, Happening::To(id, Event::From(carrier, signal)));
        }
    }

    fn see_off(&mut self, proxy: &Proxy) {
        let receipt = proxy.exchange.receipt();
        self.tally.billed += receipt.cost;
        let calls = proxy.exchange.calls_made();
        assert_eq!(receipt.attempts.len(), calls as usize, "seed {}: a call was settled twice, or never", self.seed);
        self.tally.attempts += u64::from(calls);
        if proxy.answered && proxy.status == Some(200) {
            let text = provider::complete_text(&proxy.received);
            let said = String::from_utf8_lossy(&proxy.received);
            assert!(text.as_deref().map_or(said.contains("stream_broken"), |text| text == ANSWER), "{said}");
            self.tally.answers += u64::from(text.is_some());
        }
    }

    fn assert_within_bounds(&self) {
        let seed = self.seed;
        for (name, cap) in CAPS {
            let calls = self.clients.values().map(|client| client.proxy.calls_to(name)).sum::<usize>();
            assert!(calls <= cap, "seed {seed}: {name} has {calls} calls at {:?}", self.now);
        }
        let mut probes = BTreeMap::<_, usize>::new();
        for client in self.clients.values().filter(|client| !client.proxy.exchange.receipt().is_concluded()) {
            for (_, target, generation) in client.probes.iter().filter(|(carrier, ..)| client.proxy.is_open(*carrier)) {
                *probes.entry((target, generation)).or_default() += 1;
            }
        }
        assert!(probes.values().all(|count| *count <= PROBES), "seed {seed}: too many probes: {probes:?}");
    }
}
