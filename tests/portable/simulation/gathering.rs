//! How late a client gets each part of a stream, on an idle worker and on a busy one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::clock::Now;
use fusebox::config::{Config, Placement};
use fusebox::syntax::message::{Outbound, pair};
use serde_json::{Value, json};

use super::envoy::{Effect, Envoy, Event};
use super::host::Process;
use super::provider;
use super::setup::rendered;
use super::stream::Part;
use crate::test;

const WORDS: usize = 60;
const LONGEST_WAIT: u64 = 20;

/// One worker. Each stream's provider writes its name into every word, so that a word's two times can be matched.
struct Rig {
    process: Process,
    envoy: Envoy,
    agenda: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// The time between a provider's words, and how many of them come before the first target resets.
    gap: u64,
    resets_after: Option<usize>,
    /// What the provider sends before its first word.
    prelude: Vec<Value>,
    path: &'static str,
    /// The client that reads nothing, and its provider's connection, on which only the test sends.
    slow_client: Option<u32>,
    slow_connection: u32,
    sent_at: BTreeMap<String, u64>,
    clients: BTreeMap<u32, Client>,
}

#[derive(Default)]
struct Client {
    body: Vec<u8>,
    /// For each word.
    delays: Vec<u64>,
}

impl Rig {
    fn new(gap: u64) -> Self {
        let clock = Rc::new(Cell::new(Now { ms: 1_000, unix_ms: 1_790_000_000_000 }));
        let process = Process { clock, store: Rc::default(), meter: Rc::default() };
        let envoy = Envoy::new(&process, 1, &config(), true);
        let (agenda, scheduled, resets_after, prelude, slow_client, slow_connection, sent_at, clients) =
            Default::default();
        let path = "/v1/chat/completions";
        Self {
            process,
            envoy,
            agenda,
            scheduled,
            gap,
            resets_after,
            prelude,
            path,
            slow_client,
            slow_connection,
            sent_at,
            clients,
        }
    }

    fn now(&self) -> u64 {
        self.process.clock.get().ms
    }

    /// They begin one millisecond apart.
    fn ask(&mut self, streams: usize) {
        for _ in 0..streams {
            let messages = json!([{"role": "user", "content": self.clients.len().to_string()}]);
            let body = match self.path {
                "/v1/responses" => json!({"model": "m", "stream": true, "store": false, "input": messages}),
                _ => json!({"model": "m", "stream": true, "max_tokens": 999, "messages": messages}),
            };
            self.send(&body);
            self.wait(1);
        }
    }

    fn send(&mut self, body: &Value) -> u32 {
        let headers = vec![pair(":method", "POST"), pair(":path", self.path), pair(":authority", "localhost")];
        let id = self.envoy.accept(Outbound { headers, body: body.to_string().into() });
        self.clients.insert(id, Client::default());
        id
    }

    fn wait(&mut self, span: u64) {
        let until = self.now() + span;
        self.take_effects();
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((at, _), event) = entry.remove_entry();
            self.process.clock.update(|now| Now { ms: at, ..now });
            if let Event::Upstream(_, Part::Body(bytes, _)) = &event {
                self.sent_at.extend(words_in(bytes).into_iter().map(|word| (word, at)));
            }
            self.envoy.handle(event);
            self.take_effects();
        }
        self.process.clock.update(|now| Now { ms: until, ..now });
    }

    fn take_effects(&mut self) {
        for effect in std::mem::take(&mut self.envoy.effects) {
            match effect {
                Effect::After(_, Event::Piped(id, Part::Body(..))) if self.slow_client == Some(id) => {}
                Effect::After(delay, event) => self.schedule(delay, event),
                Effect::Call(connection, body) => self.answer(connection, &body),
                Effect::ToClient(id, Part::Body(bytes, _)) => {
                    let delays = Vec::from_iter(words_in(&bytes).iter().map(|word| self.now() - self.sent_at[word]));
                    let client = self.clients.get_mut(&id).unwrap();
                    client.delays.extend(delays);
                    client.body.extend(bytes);
                }
                Effect::ToClient(..) | Effect::Ended(..) => {}
            }
        }
    }

    fn answer(&mut self, connection: u32, body: &[u8]) {
        let request: Value = serde_json::from_slice(body).unwrap();
        let Some(text) = request["messages"][0]["content"].as_str().map(text_for) else {
            self.slow_connection = connection;
            return;
        };
        let mut parts = provider::answer(&request, &text, &json!({"prompt_tokens": 1, "completion_tokens": WORDS}));
        if let Some(words) = self.resets_after.filter(|_| request["model"] == "a") {
            parts.splice(2 + words.., [Part::Reset]);
        }
        let event = |delta| format!("data: {}\n\n", json!({"id": "c", "choices": [{"index": 0, "delta": delta}]}));
        parts.splice(2..2, self.prelude.iter().map(|delta| Part::Body(event(delta).into(), false)));
        for (part, position) in parts.into_iter().zip(0..) {
            self.schedule(position * self.gap, Event::Upstream(connection, part));
        }
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now() + delay, self.scheduled), event);
    }

    /// Lets every stream end, and checks that each client has its own whole answer.
    fn finish(&mut self) -> Vec<&Client> {
        self.wait(5_000);
        for (number, client) in self.clients.values().enumerate() {
            assert_eq!(provider::complete_text(&client.body), Some(text_for(&number.to_string())));
        }
        self.clients.values().collect()
    }
}

fn config() -> String {
    let mut document = json!({
        "providers": {"p": {"base_url": "http://127.0.0.1:1/v1", "apis": ["chat"]}},
        "targets": {"a": {"provider": "p"}, "b": {"provider": "p"}},
        "routes": {"m": {"targets": ["a", "b"]}},
        "limits": {"max_request_bytes": 4 << 20, "max_buffered_bytes": 8 << 20},
    });
    let config = Config::parse(document.to_string().as_bytes()).unwrap();
    document["rendered"] = json!(rendered(&config, Placement::DropIn, true));
    document.to_string()
}

fn text_for(name: &str) -> String {
    Vec::from_iter((0..WORDS).map(|number| format!("word{name}x{number}"))).join(" ")
}

fn words_in(bytes: &[u8]) -> Vec<String> {
    let words = str::from_utf8(bytes).unwrap().split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| word.starts_with("word")).map(str::to_owned).collect()
}

fn longest_delay(clients: &[&Client]) -> u64 {
    clients.iter().flat_map(|client| &client.delays).copied().max().unwrap()
}

#[test]
fn a_worker_with_few_streams_delays_no_event_however_fast_they_are() {
    for (streams, gap) in [(1, 20), (30, 20), (15, 4)] {
        let mut rig = Rig::new(gap);
        rig.ask(streams);
        assert_eq!(longest_delay(&rig.finish()), 0, "{streams} streams");
    }
}

#[test]
fn a_busy_worker_keeps_events_for_a_moment_but_never_a_first_token() {
    let mut rig = Rig::new(20);
    rig.ask(400);
    let clients = rig.finish();
    assert_eq!(longest_delay(&clients), LONGEST_WAIT);
    assert!(clients.iter().all(|client| client.delays[0] == 0));
}

#[test]
fn the_first_word_of_an_answer_does_not_wait_whatever_came_before_it() {
    let hidden = json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2VjcmV0"}]});
    let shown = json!({"reasoning_content": "Hm."});
    for path in ["/v1/chat/completions", "/v1/messages", "/v1/responses"] {
        for before in [&hidden, &shown] {
            let mut rig = Rig { path, prelude: vec![before.clone(); 10], ..Rig::new(20) };
            rig.ask(100);
            rig.wait(5_000);
            let longest = |word: usize| rig.clients.values().map(|client| client.delays[word]).max();
            assert_eq!(longest(0), Some(0), "{path} after {before}");
            assert!(longest(5) > Some(LONGEST_WAIT / 2), "{path} after {before}: the worker was not busy");
        }
    }
}

#[test]
fn a_worker_that_was_busy_delays_nothing_once_it_is_idle() {
    let mut rig = Rig::new(20);
    rig.ask(100);
    rig.finish();
    rig.ask(1);
    let clients = rig.finish();
    assert_eq!((longest_delay(&clients[..100]), longest_delay(&clients[100..])), (LONGEST_WAIT, 0));
}

#[test]
fn events_that_wait_are_neither_lost_nor_repeated_when_their_stream_breaks() {
    let mut rig = Rig { resets_after: Some(WORDS - 10), ..Rig::new(5) };
    rig.ask(100);
    let clients = rig.finish();
    let before_break = clients.iter().flat_map(|client| &client.delays[..WORDS - 10]);
    assert_eq!(before_break.max(), Some(&LONGEST_WAIT));
    assert!(clients.iter().all(|client| client.delays[WORDS - 10] == 0), "a continuation's first word waited");
    assert_eq!(rig.process.meter.sum(&["fusebox_requests_total", "outcome=resumed"]), 100);
}

#[test]
fn events_keep_their_time_through_a_reload() {
    let mut rig = Rig::new(20);
    rig.ask(100);
    rig.wait(300);
    rig.envoy.reload(&config());
    rig.ask(100);
    assert_eq!(longest_delay(&rig.finish()), LONGEST_WAIT);
}

#[test]
fn a_slow_client_that_is_cut_while_its_finish_waits_is_reset_once() {
    let mut rig = Rig::new(20);
    let request = json!({"model": "m", "stream": true, "messages": []});
    rig.slow_client = Some(rig.send(&request));
    rig.ask(100);
    rig.wait(300);
    let mut parts = provider::answer(&request, &format!("{} ", "x".repeat(100_000)).repeat(60), &json!({}));
    parts.pop();
    for part in parts {
        rig.envoy.handle(Event::Upstream(rig.slow_connection, part));
    }
    let cuts = |rig: &Rig| {
        rig.envoy.effects.iter().filter(|effect| matches!(effect, Effect::ToClient(_, Part::Reset))).count()
    };
    assert_eq!((cuts(&rig), rig.process.meter.sum(&["fusebox_attempts_total", "outcome=ok"])), (0, 0));
    rig.send(&json!({"model": "m", "messages": [], "user": "x".repeat(3 << 20)}));
    assert_eq!(cuts(&rig), 1);
    assert_eq!(rig.process.meter.sum(&["fusebox_attempts_total", "outcome=ok"]), 1);
}
