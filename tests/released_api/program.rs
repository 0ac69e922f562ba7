//! What an embedder does: implement the library's traits, build its plain values, and drive a request.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::config::{Config, Millis, Secrets};
use fusebox::exchange::{Action, Callout, Carrier, Gateway, Job, Reception, Reply, Turn, all_jobs, pair, receive};
use fusebox::policy::breaker::{Access, Bar, Breaker, Rest};
use fusebox::policy::incident::Kind::*;
use fusebox::policy::incident::{Fate, Incidents, Response, Trouble};
use fusebox::policy::{Now, Reason};
use fusebox::state::{Duty, Meter, StatKind, Store, Worker};

const NOW: Now = Now { ms: 1_000, unix_ms: 1_790_000_000_000 };
const CONFIG: &str = r#"{
    "providers": {"local": {"base_url": "http://127.0.0.1:1/v1"}},
    "targets": {"small": {"provider": "local", "price": {"input": 1, "output": 2}}},
    "routes": {"chat": {"targets": ["small"]}}
}"#;

#[derive(Default)]
struct MemoryStore(RefCell<BTreeMap<String, (Vec<u8>, u32)>>);

impl Store for MemoryStore {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.0.borrow().get(key).cloned()
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        self.0.borrow_mut().insert(key.to_owned(), (value.to_vec(), version.unwrap_or(0) + 1));
        true
    }
}

struct NoStats;

impl Meter for NoStats {
    fn define(&self, _: StatKind, _: &str) -> u32 {
        0
    }

    fn add(&self, _: u32, _: i64) {}

    fn record(&self, _: u32, _: u64) {}

    fn read(&self, _: u32) -> u64 {
        0
    }
}

struct IdleJob;

impl Job for IdleJob {
    fn wake_at(&self) -> Millis {
        Millis::MAX
    }

    fn tick(&mut self, _: &Gateway, _: &mut Worker, _: Now) -> Option<Callout> {
        None
    }

    fn callout_ended(&mut self, _: Option<Reply>, _: &Gateway, _: &mut Worker, _: Now) {}
}

fn start() -> (Worker, Rc<Gateway>) {
    let config = Config::parse(CONFIG.as_bytes()).unwrap();
    let secrets = Secrets::read(&config, |_| None).unwrap();
    let mut worker = Worker::new(Rc::new(MemoryStore::default()), Rc::new(NoStats), 1, NOW);
    let gateway = Gateway::new(config, secrets, &mut worker, NOW);
    (worker, Rc::new(gateway))
}

#[test]
fn a_request_is_routed_answered_and_billed() {
    let (mut worker, gateway) = start();
    assert_eq!(gateway.config.routes["chat"].stops[0].target.name, "small");
    let mut turn = Turn::new(&mut worker, NOW);
    let headers = vec![pair(":method", "POST"), pair(":path", "/v1/chat/completions"), pair(":authority", "gateway")];
    let Reception::Read(intake) = receive(&gateway, &headers, |_| None, &mut turn) else { panic!("not admitted") };
    let question = br#"{"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}"#;
    let Ok(mut exchange) = intake.open(question.to_vec(), &mut turn) else { panic!("refused") };
    let Some(Action::Route(outbound)) = turn.actions.pop() else { panic!("not routed") };
    assert!(String::from_utf8(outbound.body).unwrap().contains(r#""small""#));

    let answer = br#"{"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5}}"#;
    exchange.edge_head(200, vec![pair("content-type", "application/json")], &mut turn);
    exchange.body(Carrier::Direct, answer, true, &mut turn);
    assert!(matches!(turn.actions[..], [Action::Release(_)]), "{:?}", turn.actions);
    exchange.request_ended(Vec::new, &mut turn);
    let receipt = exchange.receipt();
    assert_eq!((exchange.calls_made(), receipt.target.as_deref(), receipt.cost), (1, Some("small"), 20_000));
}

#[test]
fn a_job_of_ones_own_runs_beside_the_librarys() {
    let (mut worker, gateway) = start();
    let mut jobs = all_jobs();
    jobs.push(Box::new(IdleJob));
    assert!(jobs.iter_mut().all(|job| job.tick(&gateway, &mut worker, NOW).is_none()));
    let duty = Duty("embedder/duty");
    assert!(duty.hold(&worker.shared, NOW) && !duty.is_vacant(&worker.shared, NOW));
}

#[test]
fn a_breaker_rests_until_the_rest_is_lifted() {
    let mut breaker = Breaker::default();
    breaker.rest(Reason::RateLimit, 500, NOW.ms);
    assert_eq!(breaker.resting(NOW.ms), Some(Rest { reason: Reason::RateLimit, until: 1_500 }));
    let bar = Bar { reason: Reason::Resting, cause: Some(Reason::RateLimit), until: Some(1_500) };
    assert_eq!(breaker.access(NOW.ms), Access::Barred(bar));
    breaker.lift_rest();
    assert_eq!((breaker.access(NOW.ms), breaker.unmended_rest()), (Access::Free, None));
}

#[test]
fn a_trouble_becomes_a_delivered_alert() {
    let mut incidents = Incidents::default();
    let trouble = Trouble { kind: BadKey, subject: "local".to_owned(), summary: String::new(), opens_after: Some(0) };
    incidents.review(&[trouble], NOW);
    assert!(incidents.is_troubled(BadKey, "local"));
    let notices = incidents.news(false, NOW);
    incidents.post(notices);
    let parcel = incidents.take_due(NOW.ms).unwrap();
    assert_eq!(parcel.notice.incident.key(), "bad_key/local");
    assert_eq!(incidents.settle(&parcel, Response::Accepted, NOW.ms), Fate::Delivered);
}
