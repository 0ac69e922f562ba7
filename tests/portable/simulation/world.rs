//! The clock, the workers, the clients and the providers, and the bounds that must hold at every moment.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::billing::AccountState;
use fusebox::breaker::{Access, Admission, Circuit};
use fusebox::clock::Now;
use fusebox::config::{Config, Period, Secrets};
use fusebox::gateway::{Gateway, Worker};
use fusebox::store::{LEASE, tag};
use fusebox::syntax::http::header;
use fusebox::syntax::message::{Outbound, pair};
use serde_json::{Value, json};

use super::envoy::{Downstream, Effect, Envoy, Event};
use super::host::Process;
use super::provider::{self, ANSWER, Conduct};
use super::setup::{CAPS, PROBES, Setup, TENANTS};
use super::stream::Part;
use crate::fakes::FakeStore;

const WORKERS: usize = 3;
/// The middle of a month, so that no clock step leaves it.
const EPOCH: u64 = 1_790_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Hazards {
    pub fault_percent: u8,
    pub last_is_healthy: bool,
    /// Every fault is an error status.
    pub only_refusals: bool,
    /// No client leaves and no request is hedged, so no call is cancelled.
    pub no_cancels: bool,
    /// Traps, callouts that are never answered, and steps of the wall clock.
    pub accidents: bool,
    /// Requests come fast enough for the stats to be written in batches.
    pub burst: bool,
}

/// What the clients and the providers saw, which the gateway has no part in writing.
#[derive(Default)]
pub struct Tally {
    pub requests: u64,
    pub answers: u64,
    pub calls: u64,
    pub checks: u64,
    pub probes: u64,
    pub traps: u64,
    /// What the providers charged each tenant for the answers that they delivered whole.
    pub invoices: BTreeMap<String, u64>,
    pub log_lines: Vec<Value>,
    /// The sum of the access log's costs, with the lines of calls that outlived their request.
    pub logged_cost: u64,
}

impl Tally {
    fn add_line(&mut self, line: Value) {
        self.logged_cost += (line["cost_usd"].as_f64().unwrap() * 1e9).round() as u64;
        self.log_lines.extend((line["outcome"] != "late_usage" && line["outcome"] != "check").then_some(line));
    }
}

/// A worker's place, and how often its VM has been replaced.
type WorkerId = (usize, u64);

enum Happening {
    Arrival,
    Reload(usize),
    Trap(usize),
    ClockStep,
    To(WorkerId, Event),
}

#[derive(Default)]
struct Client {
    /// Sent as the request's `seed`, by which a provider's call is traced to it.
    number: u64,
    status: Vec<u8>,
    body: Vec<u8>,
}

struct Call {
    target: String,
    tenant: String,
    cost: u64,
    /// When the provider stops working on it.
    busy_until: u64,
    /// The generation of the breaker, where that was half open.
    probe_of: Option<u64>,
    client: u64,
}

pub struct World {
    pub process: Process,
    pub tally: Tally,
    name: String,
    setup: Setup,
    config: String,
    hazards: Hazards,
    rng: fastrand::Rng,
    /// A worker that serves nothing, through which the shared state is read.
    observer: (Worker, Gateway),
    workers: Vec<(u64, Envoy)>,
    clients: BTreeMap<(usize, u32), Client>,
    calls: BTreeMap<(usize, u32), Call>,
    agenda: BTreeMap<(u64, u64), Happening>,
    scheduled: u64,
}

impl std::fmt::Display for World {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} at {} ms", self.name, self.now().ms)
    }
}

impl World {
    pub fn new(setup: Setup, seed: u64, hazards: Hazards) -> Self {
        let (mut rng, now, config) =
            (fastrand::Rng::with_seed(seed), Now { ms: 1, unix_ms: EPOCH }, setup.plugin_json());
        let (clock, store) = (Rc::new(Cell::new(now)), Rc::new(FakeStore::contended(seed)));
        let process = Process { clock, store, meter: Rc::default() };
        let mut worker = Worker::new(process.store.clone(), process.meter.clone(), rng.u64(..), now);
        let parsed = Config::parse(config.as_bytes()).unwrap();
        let secrets = Secrets::read(&parsed, |name| Some(name.to_owned())).unwrap();
        let gateway = Gateway::new(parsed, secrets, &mut worker, now);
        let (tally, workers, clients, calls, agenda, scheduled) = Default::default();
        let (name, observer) = (format!("{setup:?}, seed {seed}"), (worker, gateway));
        let mut world = Self {
            process,
            tally,
            name,
            setup,
            config,
            hazards,
            rng,
            observer,
            workers,
            clients,
            calls,
            agenda,
            scheduled,
        };
        for place in 0..WORKERS {
            let envoy = world.new_envoy();
            world.workers.push((0, envoy));
            world.take_effects(place);
        }
        world
    }

    fn new_envoy(&mut self) -> Envoy {
        Envoy::new(&self.process, self.rng.u64(..), &self.config, self.setup.rescues_every_fault())
    }

    fn now(&self) -> Now {
        self.process.clock.get()
    }

    pub fn stat(&self, parts: &[&str]) -> u64 {
        self.process.meter.sum(parts)
    }

    /// What a tenant's account says.
    pub fn spent(&self, tenant: &str) -> u64 {
        AccountState::read_listed(&self.observer.0.shared, tenant).spent(Period::Month, self.now())
    }

    /// Goes on until every request has had time to end, and the leases of trapped workers to lapse.
    pub fn run(&mut self, requests: u64) {
        let span = if self.hazards.burst { requests / 2 } else { requests * 60 };
        let mut plan: Vec<_> = (0..requests).map(|_| Happening::Arrival).collect();
        for place in 0..WORKERS {
            plan.push(Happening::Reload(place));
            if self.hazards.accidents {
                plan.extend([Happening::Trap(place), Happening::ClockStep]);
            }
        }
        for happening in plan {
            let delay = self.rng.u64(..span);
            self.schedule(delay, happening);
        }
        while let Some(((at, _), happening)) = self.agenda.pop_first().filter(|((at, _), _)| *at < span + 3 * LEASE) {
            // Envoy closes a cancelled call within the same millisecond, but not within the same callback.
            if at > self.now().ms {
                self.assert_within_bounds();
            }
            self.process.clock.set(Now { ms: at, unix_ms: self.now().unix_ms + (at - self.now().ms) });
            self.happen(happening);
        }
    }

    /// A late line waits for the next request to end, which this is.
    pub fn check_health(&mut self) {
        let headers = vec![pair(":method", "GET"), pair(":path", "/v1/health")];
        let stream = self.workers[0].1.accept(Outbound { headers, body: Vec::new() });
        self.workers[0].1.effects.retain(|effect| matches!(effect, Effect::Ended(ended, _) if *ended == stream));
        self.take_effects(0);
    }

    pub fn assert_nothing_is_held(&self) {
        let ((observer, gateway), now) = (&self.observer, self.now());
        assert!(self.clients.is_empty(), "{self}: a client still waits");
        assert!(gateway.routes.keys().all(|route| observer.queue.len_of(tag(route), now) == 0), "{self}");
        assert_eq!(AccountState::read_listed(&observer.shared, "poor").reserved(now.ms), 0, "{self}");
        for (_, envoy) in &self.workers {
            let held = envoy.vm.inspect(|worker, exchanges| (exchanges.len(), worker.hold_bytes(1).has_room_for(1)));
            assert_eq!(held, Some((0, true)), "{self}: an exchange never ended, or its bytes are still counted");
            assert!(self.hazards.accidents || envoy.streams.is_empty(), "{self}: a lane was left open");
            assert!(self.hazards.accidents || envoy.replaced_plugins() == 0, "{self}: a replaced plugin never left");
        }
        for (name, target) in &gateway.targets {
            assert_eq!(target.state.slots.in_flight(now), 0, "{self}: {name} lost a slot");
            let admissions = [(); PROBES].map(|()| target.admit(None, || true, || 0, false, now));
            let all_granted = admissions.iter().all(|admission| matches!(admission, Admission::Granted(_)));
            assert!(all_granted, "{self}: {name} lost a probe");
        }
    }

    fn schedule(&mut self, delay: u64, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now().ms + delay, self.scheduled), happening);
    }

    fn tell_later(&mut self, delay: u64, place: usize, event: Event) {
        self.schedule(delay, Happening::To((place, self.workers[place].0), event));
    }

    fn happen(&mut self, happening: Happening) {
        let place = match happening {
            Happening::Arrival => self.arrive(),
            Happening::To((place, traps), _) if traps != self.workers[place].0 => return,
            Happening::To((place, _), event) => {
                if let Event::Upstream(connection, Part::Body(_, true)) = event
                    && self.workers[place].1.connection(connection).is_some()
                    && let Some(call) = self.calls.get(&(place, connection))
                {
                    *self.tally.invoices.entry(call.tenant.clone()).or_default() += call.cost;
                }
                self.workers[place].1.handle(event);
                place
            }
            Happening::Reload(place) => {
                self.workers[place].1.reload(&self.config);
                place
            }
            Happening::Trap(place) => {
                self.tally.traps += 1;
                self.clients.retain(|(owner, _), _| *owner != place);
                self.calls.retain(|(owner, _), _| *owner != place);
                self.workers[place] = (self.tally.traps, self.new_envoy());
                place
            }
            Happening::ClockStep => {
                return self.process.clock.set(Now { unix_ms: EPOCH + self.rng.u64(..86_400_000), ..self.now() });
            }
        };
        self.take_effects(place);
    }

    fn arrive(&mut self) -> usize {
        self.tally.requests += 1;
        let Hazards { no_cancels, last_is_healthy, .. } = self.hazards;
        let routes = ["plain", "patient", "hedged", "narrow"];
        let route = routes[self.rng.usize(..if no_cancels { 2 } else { 4 - usize::from(last_is_healthy) })];
        let (tenant, place) = (self.rng.choice(TENANTS).unwrap(), self.rng.usize(..WORKERS));
        let (number, stream) = (self.tally.requests, self.rng.bool());
        // The prompt tells whose a call is, since a mended request may lose any hint.
        let prompt = format!("Say the first eight letters in Greek.|{tenant}|{number}|{route}");
        let messages = [json!({"role": "user", "content": prompt})];
        let body = json!({"model": route, "stream": stream, "max_tokens": 200, "messages": messages, "seed": number});
        let key = pair("authorization", format!("Bearer {tenant}"));
        let headers = vec![pair(":method", "POST"), pair(":path", "/v1/chat/completions"), key];
        let stream = self.workers[place].1.accept(Outbound { headers, body: body.to_string().into() });
        self.clients.insert((place, stream), Client { number, ..Client::default() });
        if !no_cancels && self.rng.u8(..10) == 0 {
            let patience = self.rng.u64(..400);
            self.tell_later(patience, place, Event::EndStream(stream));
        }
        place
    }

    fn take_effects(&mut self, place: usize) {
        for effect in std::mem::take(&mut self.workers[place].1.effects) {
            match effect {
                Effect::After(delay, event) => self.tell_later(delay, place, event),
                Effect::Call(connection, body) => self.call(place, connection, &serde_json::from_slice(&body).unwrap()),
                Effect::ToClient(stream, part) => self.receive((place, stream), part),
                Effect::Ended(stream, line) => {
                    self.clients.remove(&(place, stream));
                    for line in serde_json::Deserializer::from_slice(&line.unwrap_or_default()).into_iter::<Value>() {
                        self.tally.add_line(line.unwrap());
                    }
                }
            }
        }
    }

    fn call(&mut self, place: usize, connection: u32, body: &Value) {
        // A check is the gateway's own call, so it has no tenant and takes no slot.
        let target = body["model"].as_str().unwrap().to_owned();
        let question = body["messages"].as_array().unwrap().iter().find(|turn| turn["role"] == "user").unwrap();
        let mut labels = question["content"].as_str().unwrap().split('|').skip(1);
        let tenant = labels.next().map(str::to_owned);
        *if tenant.is_some() { &mut self.tally.calls } else { &mut self.tally.checks } += 1;
        let Some(downstream) = self.workers[place].1.connection(connection).map(|open| open.downstream) else { return };
        let is_callout = matches!(downstream, Downstream::Callout(_));
        if self.hazards.accidents && is_callout && self.rng.u8(..10) == 0 {
            return drop(self.workers[place].1.connections.remove(&connection));
        }
        // Checks go on for as long as a target fails, so the world comes to rest only if the providers recover.
        let is_spared = (self.hazards.last_is_healthy && target == "c") || self.clients.is_empty();
        let conduct = match self.rng.u8(..100) < self.hazards.fault_percent && !is_spared {
            false => Conduct::Answers,
            true if self.hazards.only_refusals || self.rng.u8(..24) < 7 => Conduct::Refuses,
            true => Conduct::BreaksOff,
        };
        let (script, mut delay) = (provider::script(body, conduct, &mut self.rng), 0);
        for (wait, part) in script.parts {
            delay += wait;
            self.tell_later(delay, place, Event::Upstream(connection, part));
        }
        let Some(tenant) = tenant else { return };
        // A lane opens a moment after its call was admitted, perhaps under an earlier state of the breaker.
        let is_lane = matches!(downstream, Downstream::Stream(stream) if !self.clients.contains_key(&(place, stream)));
        let breaker = self.observer.1.targets[&target].state.breaker();
        // A request with nowhere else to go is not held to the bound. All routes but one end in `c`, which has no cap.
        let is_last_free = self.observer.1.targets["c"].state.breaker().access(self.now().ms) == Access::Free;
        let is_first_call = !is_lane && !is_callout;
        let route = labels.clone().nth(1);
        let has_choice = is_first_call && is_last_free && target != "c" && route != Some("narrow");
        let probe_of =
            (breaker.circuit(self.now().ms) == Circuit::HalfOpen && has_choice).then(|| breaker.generation());
        self.tally.probes += u64::from(probe_of.is_some());
        // Dropped in, nothing can close the client's own call to a provider that hangs after its headers.
        let can_be_closed = self.setup.rescues_every_fault() || is_callout;
        let busy_until = if can_be_closed { u64::MAX } else { self.now().ms + delay };
        let (cost, client) = (script.cost, labels.next().unwrap().parse().unwrap());
        self.calls.insert((place, connection), Call { target, tenant, cost, busy_until, probe_of, client });
    }

    fn receive(&mut self, id: (usize, u32), part: Part) {
        let client = self.clients.get_mut(&id).unwrap();
        match part {
            Part::Head(headers) => {
                assert!(client.status.is_empty(), "a client was answered twice");
                client.status = header(&headers, ":status").unwrap().to_vec();
            }
            Part::Body(bytes, end) => {
                client.body.extend(bytes);
                if end && client.status == b"200" {
                    let (text, said) = (provider::complete_text(&client.body), String::from_utf8_lossy(&client.body));
                    assert!(text.as_deref().map_or(said.contains("stream_broken"), |text| text == ANSWER), "{said}");
                    self.tally.answers += u64::from(text.is_some());
                }
            }
            Part::Reset => assert!(!self.setup.rescues_every_fault(), "{self}: a client was reset"),
        }
    }

    fn assert_within_bounds(&mut self) {
        self.calls.retain(|(place, connection), _| self.workers[*place].1.connection(*connection).is_some());
        let busy = || self.calls.values().filter(|call| call.busy_until > self.now().ms);
        for (name, cap) in CAPS {
            let calls = busy().filter(|call| call.target == name).count();
            assert!(calls <= cap, "{self}: {name} has {calls} calls");
        }
        let mut probes = BTreeMap::<_, usize>::new();
        // A call may stay open after it has reported, and given its probe back.
        let waits = |number| self.clients.values().any(|client| client.number == number && client.status.is_empty());
        for call in busy().filter(|call| call.probe_of.is_some() && waits(call.client)) {
            *probes.entry((&call.target, call.probe_of)).or_default() += 1;
        }
        assert!(probes.values().all(|count| *count <= PROBES), "{self}: too many probes: {probes:?}");
    }
}
