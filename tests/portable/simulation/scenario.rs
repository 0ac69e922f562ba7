//! Two simulated workers with scripted callers and providers, for what takes minutes on a real clock.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::clock::Now;
use fusebox::config::{Config, Placement};
use fusebox::syntax::http::{Headers, header};
use fusebox::syntax::message::{Outbound, Reply, pair};
use serde_json::{Value, json};

use super::envoy::{Effect, Envoy, Event};
use super::host::Process;
use super::provider::{self, Conduct};
use super::setup::rendered;
use super::stream::{Part, reply_parts};
use crate::api::merged;

/// What a provider does with one call.
#[derive(Clone)]
pub enum Act {
    AnswerAfter(u64),
    Refuse(u16, Value),
    /// With this `retry-after`.
    RateLimit(u64),
    Reset,
    Hang,
    /// Each part after its own delay from the call.
    Send(Vec<(u64, Part)>),
}

pub const ANSWER: Act = Act::AnswerAfter(50);

pub fn refusal(status: u16, message: &str) -> Act {
    Act::Refuse(status, json!({"error": {"message": message}}))
}

#[derive(Clone, Default)]
pub struct Answered {
    pub asked_at: u64,
    /// `None` while it is under way.
    pub ended_at: Option<u64>,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Answered {
    /// Empty if there is no such header, as for a caller that gave up.
    pub fn header(&self, name: &str) -> &str {
        str::from_utf8(header(&self.headers, name).unwrap_or_default()).unwrap()
    }

    pub fn took(&self) -> u64 {
        self.ended_at.unwrap() - self.asked_at
    }

    pub fn target(&self) -> &str {
        self.header("x-fusebox-target")
    }
}

pub struct Call {
    pub target: String,
    /// It is the gateway's own.
    pub is_check: bool,
    pub body: Value,
}

type Script = Box<dyn FnMut(&Value) -> Act>;

pub struct Scenario {
    pub calls: Vec<Call>,
    process: Process,
    workers: Vec<Envoy>,
    scripts: BTreeMap<String, Script>,
    agenda: BTreeMap<(u64, u64), (usize, Event)>,
    scheduled: u64,
    requests: Vec<Answered>,
    open: BTreeMap<(usize, u32), usize>,
}

impl Scenario {
    /// The route `*` tries `a` and then `b`, on default settings. `more` is merged into the configuration.
    pub fn new(more: Value) -> Self {
        Self::with([more])
    }

    pub fn with(layers: impl IntoIterator<Item = Value>) -> Self {
        let provider = json!({"base_url": "http://127.0.0.1:1/v1"});
        let target = |name| json!({"provider": name, "price": {"input": 1, "output": 2}});
        let mut document = json!({
            "providers": {"a": provider, "b": provider},
            "targets": {"a": target("a"), "b": target("b")},
            "routes": {"*": {"targets": ["a", "b"]}},
        });
        layers.into_iter().for_each(|more| merge(&mut document, more));
        let config = Config::parse(document.to_string().as_bytes()).unwrap();
        document["rendered"] = json!(rendered(&config, Placement::Full, true));
        let clock = Rc::new(Cell::new(Now { ms: 1_000_000, unix_ms: 1_790_000_000_000 }));
        let process = Process { clock, store: Rc::default(), meter: Rc::default() };
        let workers = (0..2).map(|seed| Envoy::new(&process, seed, &document.to_string(), true)).collect();
        let (calls, scripts, agenda, scheduled, requests, open) = Default::default();
        let mut scenario = Self { calls, process, workers, scripts, agenda, scheduled, requests, open };
        (0..2).for_each(|worker| scenario.take_effects(worker));
        scenario
    }

    pub fn now(&self) -> u64 {
        self.process.clock.get().ms
    }

    /// Moves the wall clock alone, and waits until the workers have read it.
    pub fn leap(&mut self, span: u64) {
        self.process.clock.update(|now| Now { unix_ms: now.unix_ms + span, ..now });
        self.wait(200);
    }

    pub fn stat(&self, parts: &[&str]) -> u64 {
        self.process.meter.sum(parts)
    }

    /// Whether the target's breakers are closed, and none of it rests or is silent.
    pub fn is_usable(&mut self, target: &str) -> bool {
        self.wait(200);
        let label = format!("target={target}");
        ["fusebox_breaker_state", "fusebox_resting", "fusebox_silent"]
            .iter()
            .all(|name| self.stat(&[name, &label]) == 0)
    }

    pub fn calls_to(&self, target: &str) -> usize {
        self.calls.iter().filter(|call| call.target == target).count()
    }

    /// Without the checks.
    pub fn requests_to(&self, target: &str) -> usize {
        self.calls.iter().filter(|call| call.target == target && !call.is_check).count()
    }

    /// For a script, which cannot ask the scenario.
    pub fn clock(&self) -> impl Fn() -> u64 + 'static {
        let clock = Rc::clone(&self.process.clock);
        move || clock.get().ms
    }

    pub fn checks(&self) -> usize {
        self.calls.iter().filter(|call| call.is_check).count()
    }

    pub fn always(&mut self, target: &str, act: Act) {
        self.script(target, move |_| act.clone());
    }

    pub fn script(&mut self, target: &str, script: impl FnMut(&Value) -> Act + 'static) {
        self.scripts.insert(target.to_owned(), Box::new(script));
    }

    /// Sends a request whose caller gives up after `patience`. Its `user` is its tenant's key.
    pub fn send(&mut self, fields: Value, patience: u64) -> usize {
        let body = merged(json!({"model": "any", "messages": [{"role": "user", "content": "Hello"}]}), fields);
        self.post("/v1/chat/completions", &body, patience)
    }

    pub fn post(&mut self, path: &str, body: &Value, patience: u64) -> usize {
        let key = pair("authorization", format!("Bearer {}", body["user"].as_str().unwrap_or("none")));
        let headers = vec![pair(":method", "POST"), pair(":path", path), key];
        self.accept(Outbound { headers, body: body.to_string().into() }, patience)
    }

    /// The status and the body of an operator endpoint.
    pub fn read(&mut self, path: &str) -> (String, Value) {
        self.operate("GET", path)
    }

    /// With the key of `"admin_key_env": "ADMIN"`.
    pub fn operate(&mut self, method: &str, path: &str) -> (String, Value) {
        let headers = vec![pair(":method", method), pair(":path", path), pair("x-fusebox-admin-key", "ADMIN")];
        let number = self.accept(Outbound { headers, body: Vec::new() }, 1_000);
        let answered = self.response_to(number);
        (answered.header(":status").to_owned(), serde_json::from_slice(&answered.body).unwrap())
    }

    fn accept(&mut self, mut request: Outbound, patience: u64) -> usize {
        request.headers.push(pair(":authority", "localhost"));
        let (number, worker) = (self.requests.len(), self.requests.len() % self.workers.len());
        let stream = self.workers[worker].accept(request);
        self.requests.push(Answered { asked_at: self.now(), ..Answered::default() });
        self.open.insert((worker, stream), number);
        self.schedule(patience, worker, Event::EndStream(stream));
        self.take_effects(worker);
        number
    }

    /// Waits for the response.
    pub fn ask(&mut self, fields: Value) -> Answered {
        let number = self.send(fields, 900_000);
        self.response_to(number)
    }

    pub fn request(&self, number: usize) -> &Answered {
        &self.requests[number]
    }

    pub fn response_to(&mut self, number: usize) -> Answered {
        while self.open.values().any(|open| *open == number) {
            self.wait(5);
        }
        self.requests[number].clone()
    }

    /// Sends a request at each interval for `span`, each with its own text, and waits until all have ended.
    pub fn traffic(&mut self, fields: &Value, interval: u64, span: u64, patience: u64) -> Vec<Answered> {
        let first = self.requests.len();
        for number in first..first + (span / interval) as usize {
            self.send(merged(json!({"seed": number}), fields.clone()), patience);
            self.wait(interval);
        }
        while self.open.values().any(|open| *open >= first) {
            self.wait(50);
        }
        self.requests[first..].to_vec()
    }

    pub fn wait(&mut self, span: u64) {
        let end = self.now() + span;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((at, _), (worker, event)) = entry.remove_entry();
            self.set_clock(at);
            self.workers[worker].handle(event);
            self.take_effects(worker);
        }
        self.set_clock(end);
    }

    fn set_clock(&self, ms: u64) {
        let before = self.process.clock.get();
        self.process.clock.set(Now { ms, unix_ms: before.unix_ms + (ms - before.ms) });
    }

    fn schedule(&mut self, delay: u64, worker: usize, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now() + delay, self.scheduled), (worker, event));
    }

    fn take_effects(&mut self, worker: usize) {
        for effect in std::mem::take(&mut self.workers[worker].effects) {
            match effect {
                Effect::After(delay, event) => self.schedule(delay, worker, event),
                Effect::Call(connection, body) if body.starts_with(b"--") => {
                    let text = String::from_utf8_lossy(&body);
                    let model = text.split_once("name=\"model\"\r\n\r\n").unwrap().1.lines().next();
                    self.call(worker, connection, &json!({"model": model}))
                }
                Effect::Call(connection, body) => {
                    self.call(worker, connection, &serde_json::from_slice(&body).unwrap())
                }
                Effect::ToClient(stream, part) => {
                    let request = &mut self.requests[self.open[&(worker, stream)]];
                    match part {
                        Part::Head(headers) => request.headers = headers,
                        Part::Body(bytes, _) => request.body.extend(bytes),
                        Part::Reset => panic!("a client was reset"),
                    }
                }
                Effect::Ended(stream, _) => {
                    let number = self.open.remove(&(worker, stream)).unwrap();
                    self.requests[number].ended_at = Some(self.now());
                }
            }
        }
    }

    fn call(&mut self, worker: usize, connection: u32, body: &Value) {
        let target = body["model"].as_str().unwrap().to_owned();
        let reply =
            |status, headers, body: Value| reply_parts(Reply { status, headers, body: body.to_string().into() });
        let (delay, parts) = match self.scripts.get_mut(&target).map_or(ANSWER, |script| script(body)) {
            Act::AnswerAfter(delay) => {
                let script = provider::script(body, Conduct::Answers, &mut fastrand::Rng::with_seed(0));
                (delay, script.parts.into_iter().map(|(_, part)| part).collect())
            }
            Act::Refuse(status, error) => (5, reply(status, Vec::new(), error)),
            Act::RateLimit(seconds) => (5, reply(429, vec![pair("retry-after", seconds.to_string())], json!({}))),
            Act::Reset => (1, vec![Part::Reset]),
            Act::Hang => (0, Vec::new()),
            Act::Send(parts) => {
                parts
                    .into_iter()
                    .for_each(|(delay, part)| self.schedule(delay, worker, Event::Upstream(connection, part)));
                (0, Vec::new())
            }
        };
        parts.into_iter().for_each(|part| self.schedule(delay, worker, Event::Upstream(connection, part)));
        let is_check = body["max_tokens"] == 1
            || body["is_listing"] == true
            || body["messages"][0]["content"] == "Say OK."
            || [&body["input"], &body["prompt"]].contains(&&json!("Hi"));
        self.calls.push(Call { target, is_check, body: body.clone() });
    }
}

fn merge(into: &mut Value, more: Value) {
    match more {
        Value::Object(members) => members.into_iter().for_each(|(name, value)| merge(&mut into[name], value)),
        value => *into = value,
    }
}
