//! What a request asks of the host does not grow with the number of tenants, targets or waiting requests.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::clock::Now;
use fusebox::config::{Config, Placement};
use fusebox::syntax::message::{Outbound, pair};
use serde_json::{Map, Value, json};

use super::envoy::{Effect, Envoy, Event};
use super::host::Process;
use super::provider::{self, Conduct};
use super::setup::rendered;
use crate::test;

const SAMPLES: u64 = 100;

/// Calls to shared data and stats, and the bytes of shared data that they move.
#[derive(Clone, Copy, Debug, Default)]
struct Work {
    calls: u64,
    bytes: u64,
}

/// One worker. The route `open` is answered, and the only target of the route `full` never answers.
struct Rig {
    process: Process,
    envoy: Envoy,
    agenda: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    tenants: u64,
    asked: u64,
    of_requests: Work,
    of_ticks: Work,
}

impl Rig {
    fn new(tenants: u64, targets: u64) -> Self {
        let named = |prefix, count, value: &dyn Fn(&str) -> Value| -> Map<String, Value> {
            (0..count).map(|number| format!("{prefix}{number}")).map(|name| (name.clone(), value(&name))).collect()
        };
        let mut document = json!({
            "providers": named("m", targets, &|_| json!({"base_url": "http://127.0.0.1:1/v1"})),
            "targets": named("m", targets, &|name| json!({"provider": name})),
            "routes": {"open": {"targets": ["m0"]}, "full": {"targets": ["m1"], "queue": {"size": 10_000, "timeout": "5m"}}},
            "tenants": named("t", tenants, &|name| json!({"key_env": name, "budget": {"usd": 1000, "per": "day"}})),
            "default_price": {"input": 1, "output": 2},
        });
        document["targets"]["m1"]["max_concurrency"] = json!(1);
        let config = Config::parse(document.to_string().as_bytes()).unwrap();
        document["rendered"] = json!(rendered(&config, Placement::DropIn, false));
        let clock = Rc::new(Cell::new(Now { ms: 1, unix_ms: 1_790_000_000_000 }));
        let process = Process { clock, store: Rc::default(), meter: Rc::default() };
        let envoy = Envoy::new(&process, 1, &document.to_string(), false);
        let (agenda, scheduled, asked, of_requests, of_ticks) = Default::default();
        Self { process, envoy, agenda, scheduled, tenants, asked, of_requests, of_ticks }
    }

    fn work(&self) -> Work {
        let (calls, bytes) = self.process.store.traffic.get();
        Work { calls: calls + self.process.meter.writes.get(), bytes }
    }

    fn act<T>(&mut self, is_tick: bool, act: impl FnOnce(&mut Envoy) -> T) -> T {
        let (before, result, after) = (self.work(), act(&mut self.envoy), self.work());
        let total = if is_tick { &mut self.of_ticks } else { &mut self.of_requests };
        *total =
            Work { calls: total.calls + after.calls - before.calls, bytes: total.bytes + after.bytes - before.bytes };
        for effect in std::mem::take(&mut self.envoy.effects) {
            match effect {
                Effect::After(delay, event) => self.schedule(delay, event),
                Effect::Call(connection, body) => {
                    let body: Value = serde_json::from_slice(&body).unwrap();
                    let script = provider::script(&body, Conduct::Answers, &mut fastrand::Rng::with_seed(1));
                    for (_, part) in script.parts.into_iter().filter(|_| body["model"] == "m0") {
                        self.schedule(1, Event::Upstream(connection, part));
                    }
                }
                Effect::ToClient(..) | Effect::Ended(..) => {}
            }
        }
        result
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.process.clock.get().ms + delay, self.scheduled), event);
    }

    fn wait(&mut self, span: u64) {
        let until = self.process.clock.get().ms + span;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((at, _), event) = entry.remove_entry();
            self.process.clock.update(|now| Now { ms: at, ..now });
            self.act(matches!(event, Event::Tick(..)), |envoy| envoy.handle(event));
        }
        self.process.clock.update(|now| Now { ms: until, ..now });
    }

    /// Each request is the next tenant's.
    fn ask(&mut self, route: &str) -> u32 {
        self.asked += 1;
        let key = pair("authorization", format!("Bearer t{}", self.asked % self.tenants));
        let headers = vec![pair(":method", "POST"), pair(":path", "/v1/chat/completions"), key];
        let body = json!({"model": route, "messages": [{"role": "user", "content": "Hello"}]}).to_string().into();
        self.act(false, |envoy| envoy.accept(Outbound { headers, body }))
    }

    /// The work of one request, and of one second's ticks. A request on the route `full` waits, and then leaves.
    fn measure(mut self, route: &str, outcome: &str) -> (Work, Work) {
        (self.of_requests, self.of_ticks) = Default::default();
        for _ in 0..SAMPLES {
            let stream = self.ask(route);
            self.wait(100);
            self.act(false, |envoy| envoy.handle(Event::EndStream(stream)));
        }
        let each = |work: Work, count| Work { calls: work.calls / count, bytes: work.bytes / count };
        let figures = (each(self.of_requests, SAMPLES), each(self.of_ticks, SAMPLES / 10));
        self.wait(200);
        assert_eq!(self.process.meter.sum(&["fusebox_requests_total", outcome]), SAMPLES);
        figures
    }
}

/// Records grow by a byte or two with their numbers, and the background reads in steps, so each has a margin.
fn assert_flat(what: &str, [few, many]: [(Work, Work); 2]) {
    println!("{what}: {few:?} to {many:?}");
    assert!(many.0.calls <= few.0.calls && many.0.bytes <= few.0.bytes * 5 / 4, "{what}: {few:?} to {many:?}");
    assert!(many.1.calls <= few.1.calls * 3 / 2, "{what}, in the background: {few:?} to {many:?}");
}

#[test]
fn five_thousand_tenants_cost_no_more_than_five_hundred() {
    assert_flat("tenants", [500, 5_000].map(|tenants| Rig::new(tenants, 2).measure("open", "outcome=ok")));
}

#[test]
fn a_thousand_targets_cost_no_more_than_a_hundred() {
    assert_flat("targets", [100, 1_000].map(|targets| Rig::new(2, targets).measure("open", "outcome=ok")));
}

#[test]
fn five_thousand_waiting_requests_cost_no_more_than_five_hundred() {
    let figures = [500, 5_000].map(|waiting| {
        let mut rig = Rig::new(100, 2);
        (0..=waiting).for_each(|_| _ = rig.ask("full"));
        rig.measure("full", "outcome=cancelled")
    });
    assert_flat("waiting requests", figures);
}
