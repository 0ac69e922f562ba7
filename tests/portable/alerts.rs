//! Incidents and their delivery, on a clock that the tests move.

use std::rc::Rc;

use fusebox::billing::{Estimate, Quote};
use fusebox::breaker::{Admission, CallResult, Force, TargetHandle};
use fusebox::clock::Now;
use fusebox::config::{Config, Millis, Secrets};
use fusebox::gateway::{Gateway, Job, Worker};
use fusebox::health::{
    AlertCondition, Alerter, IncidentKind, Incidents, MOST_NOTICES, MOST_TENANT_INCIDENTS, MOST_TRIES,
};
use fusebox::provider::reason::Reason;
use fusebox::syntax::message::{Reply, pair};
use serde_json::{Value, json};

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const DAY: Millis = 86_400_000;
const DOLLAR: u64 = 1_000_000_000;

struct Vm {
    worker: Worker,
    gateway: Gateway,
    alerter: Alerter,
}

/// Three VMs and a webhook. `webhook` answers each try, or with `None` makes its sender trap.
struct Process {
    vms: Vec<Vm>,
    ms: Millis,
    webhook: fn() -> Option<Reply>,
    tries: Vec<(Millis, Value)>,
}

fn at(ms: Millis) -> Now {
    Now { ms, unix_ms: 20_000 * DAY + ms }
}

#[cfg(test)]
impl Process {
    fn new(mut alerts: Value) -> Self {
        alerts["webhook_url_env"] = json!("HOOK");
        let document = json!({
            "providers": {"p": {"base_url": "http://127.0.0.1/v1"}},
            "default_price": {"input": 1, "output": 1},
            "targets": {"a": {"provider": "p"}, "b": {"provider": "p"}},
            "routes": {"both": {"targets": ["a", "b"]}, "solo": {"targets": ["a"]}},
            "tenant_from": {"header": "x-tenant"},
            "tenants": {"*": {"budget": {"usd": 10, "per": "day"}}},
            "alerts": alerts,
        });
        let (store, meter) = (Rc::new(FakeStore::default()), Rc::new(FakeMeter::default()));
        let vm = |seed| {
            let config = Config::parse(document.to_string().as_bytes()).unwrap();
            let secrets = Secrets::read(&config, |_| Some("http://127.0.0.1/hook".to_owned())).unwrap();
            let mut worker = Worker::new(store.clone(), meter.clone(), seed, at(0));
            Vm { gateway: Gateway::new(config, secrets, &mut worker, at(0)), alerter: Alerter::new(&worker), worker }
        };
        Self { vms: (0..3).map(vm).collect(), ms: 0, webhook: || Some(Reply::json(200, vec![])), tries: vec![] }
    }

    /// Returns the status and key of each try that the webhook saw meanwhile.
    fn pass(&mut self, span: Millis) -> Vec<String> {
        let before = self.tries.len();
        for _ in 0..span / 200 {
            self.ms += 200;
            let now = at(self.ms);
            self.vms.retain_mut(|Vm { worker, gateway, alerter }| {
                worker.tick(now);
                let Some(callout) = alerter.tick(gateway, worker, now) else { return true };
                self.tries.push((now.ms, serde_json::from_slice(&callout.request.body).unwrap()));
                (self.webhook)().map(|reply| alerter.callout_ended(Some(reply), gateway, worker, now)).is_some()
            });
        }
        let line = |(_, body): &(_, Value)| format!("{} {}", body["status"], body["key"]).replace('"', "");
        self.tries[before..].iter().map(line).collect()
    }

    fn target(&self, name: &str) -> TargetHandle {
        self.vms.last().unwrap().gateway.targets[name].clone()
    }

    fn force(&self, force: Option<Force>) {
        self.target("a").force(force, at(self.ms));
    }

    /// False if the request is refused.
    fn spend(&mut self, tenant: &str, cost: u64) -> bool {
        let (Vm { worker, gateway, .. }, now) = (self.vms.last_mut().unwrap(), at(self.ms));
        let span = gateway.config.alerts.spend.map(|spend| spend.window);
        let account = worker.account(&gateway.config.tenants["*"], tenant, span, now);
        let (verdict, _) = account.admit(Estimate { quote: Quote::fixed(cost), ..Estimate::default() }, now).unwrap();
        verdict.map(|reservation| reservation.settle(0, cost, now)).is_ok()
    }
}

#[test]
fn a_breaker_alerts_once_after_open_for_and_again_only_after_its_resolution() {
    let mut process = Process::new(json!({}));
    for _ in 0..2 {
        process.force(Some(Force::Open));
        assert!(process.pass(30_000).is_empty());
        assert_eq!(process.pass(60_000), ["firing breaker_open/a"]);
        process.force(None);
        assert_eq!(process.pass(10_000), ["resolved breaker_open/a"]);
    }
    assert!(process.tries[0].1["summary"].as_str().unwrap().ends_with("No other target is left for: solo."));
}

#[test]
fn short_outages_do_not_add_up() {
    let mut process = Process::new(json!({}));
    for _ in 0..3 {
        process.force(Some(Force::Open));
        process.pass(20_000);
        process.force(None);
        process.pass(4_000);
    }
    assert!(process.tries.is_empty());
}

#[test]
fn a_bad_key_is_one_incident_until_any_of_the_providers_targets_answers() {
    let mut process = Process::new(json!({}));
    for name in ["a", "b"] {
        process.target(name).start_cooldown(Reason::Auth, 60_000, at(0));
    }
    assert_eq!(process.pass(90_000), ["firing bad_key/p"]);
    let now = at(process.ms);
    let Admission::Granted(mut permit) = process.target("b").admit(None, || true, || 0, false, now) else {
        panic!("still resting")
    };
    permit.report(CallResult::Good, &mut fastrand::Rng::with_seed(1), now);
    permit.release(now);
    assert_eq!(process.pass(10_000), ["resolved bad_key/p"]);
}

#[test]
fn a_budget_alerts_at_four_fifths_and_at_the_first_refusal_and_resolves_at_midnight() {
    let mut process = Process::new(json!({}));
    assert!(process.spend("ann", 8 * DOLLAR - 1) && !process.spend("ann", 50 * DOLLAR));
    assert!(process.pass(8_000).is_empty());
    assert!(process.spend("ann", 1));
    assert_eq!(process.pass(8_000), ["firing budget_low/ann"]);
    assert!(!process.spend("ann", 3 * DOLLAR) && process.spend("bob", DOLLAR));
    assert_eq!(process.pass(8_000), ["firing budget_exhausted/ann"]);
    process.ms = DAY;
    assert_eq!(process.pass(8_000), ["resolved budget_low/ann", "resolved budget_exhausted/ann"]);
}

#[test]
fn spend_that_hovers_about_its_threshold_is_one_incident() {
    let mut process = Process::new(json!({"spend": {"usd": 1, "window": "100s"}}));
    process.spend("ann", DOLLAR / 10);
    process.pass(50_000);
    process.spend("ann", DOLLAR * 9 / 10);
    assert!(process.pass(8_000).is_empty());
    process.spend("ann", 1);
    assert_eq!(process.pass(80_000), ["firing high_spend/ann"]);
    assert_eq!(process.pass(30_000), ["resolved high_spend/ann"]);
}

#[test]
fn a_failing_webhook_gets_bounded_tries_ever_further_apart_and_in_order() {
    let mut process = Process::new(json!({"open_for": 0}));
    process.webhook = || Some(Reply::json(503, vec![]));
    process.force(Some(Force::Open));
    let mut tries = process.pass(8_000);
    process.force(None);
    tries.extend(process.pass(400_000));
    let each = |line| vec![line; MOST_TRIES as usize];
    assert_eq!(tries, [each("firing breaker_open/a"), each("resolved breaker_open/a")].concat());
    let pauses: Vec<_> = process.tries.windows(2).map(|two| (two[1].0 - two[0].0) / 1000).take(7).collect();
    assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64]);
}

#[test]
fn an_absurd_retry_after_is_cut_short() {
    let mut process = Process::new(json!({"open_for": 0}));
    process.webhook =
        || Some(Reply { status: 429, headers: vec![pair("retry-after", u64::MAX.to_string())], body: vec![] });
    process.force(Some(Force::Open));
    process.pass(70_000);
    assert_eq!(process.tries[1].0 - process.tries[0].0, 64_000);
}

#[test]
fn another_vm_sends_what_a_trapped_one_had_taken() {
    let mut process = Process::new(json!({"open_for": 0}));
    process.webhook = || None;
    process.force(Some(Force::Open));
    assert_eq!((process.pass(8_000).len(), process.vms.len()), (1, 2));
    process.webhook = || Some(Reply::json(202, vec![]));
    assert_eq!(process.pass(60_000), ["firing breaker_open/a"]);
}

#[test]
fn a_flood_of_tenants_is_bounded_and_does_not_delay_an_outage() {
    let condition =
        |kind, subject: String| AlertCondition { kind, subject, summary: String::new(), opens_after: Some(0) };
    let mut conditions: Vec<_> =
        (0..4_000).map(|number| condition(IncidentKind::HighSpend, number.to_string())).collect();
    let mut incidents = Incidents::default();
    let mut notices = incidents.review(&conditions, at(0));
    conditions.push(condition(IncidentKind::BreakerOpen, "a".to_owned()));
    notices.extend(incidents.review(&conditions, at(1)));
    assert_eq!(notices.len(), MOST_TENANT_INCIDENTS + 1);
    let overflow = incidents.post(notices.iter().cycle().take(2 * MOST_NOTICES).cloned().collect());
    assert_eq!(overflow.len(), MOST_NOTICES);
    assert_eq!(incidents.take_due(1).unwrap().notice.incident.key(), "breaker_open/a");
}
