use std::rc::Rc;
use std::sync::Arc;

use fusebox::billing::{Account, Denial, Estimate, Floor, Quote, Settlement, Shortfall, period_bounds};
use fusebox::clock::Now;
use fusebox::config::{Config, Period, Tenant};
use fusebox::gateway::Worker;
use fusebox::store::LEASE;
use serde_json::{Value, json};

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const DAY: u64 = 86_400_000;
/// 29 February 2028, at midnight.
const LEAP_DAY: u64 = 1_835_395_200_000;
const CENT: u64 = 10_000_000;

fn tenant(limits: Value) -> Arc<Tenant> {
    let document = json!({
        "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}},
        "targets": {"t": {"provider": "p", "price": {"input": 1, "output": 1}}},
        "routes": {"*": {"targets": ["t"]}},
        "tenant_from": {"header": "x-tenant"},
        "tenants": {"*": limits},
    });
    Arc::clone(&Config::parse(document.to_string().as_bytes()).unwrap().tenants["*"])
}

fn at(ms: u64) -> Now {
    Now { ms, unix_ms: LEAP_DAY + ms }
}

fn costing(cost: u64) -> Estimate {
    Estimate { quote: Quote::fixed(cost), ..Estimate::default() }
}

#[test]
fn a_rate_allows_a_minutes_worth_at_once_and_then_an_even_flow() {
    let (tenant, mut account) = (tenant(json!({"requests_per_minute": 3})), Account::default());
    let mut ask = |ms| account.admit(&tenant, Estimate::default(), at(ms));
    assert_eq!([0, 0, 0].map(&mut ask), [Ok(()); 3]);
    assert_eq!(ask(5_000), Err(Denial::Requests { wait: 15_000 }));
    assert_eq!([20_000, 20_000].map(ask), [Ok(()), Err(Denial::Requests { wait: 20_000 })]);
}

#[test]
fn unused_tokens_of_an_estimate_come_back() {
    let (tenant, mut account) = (tenant(json!({"tokens_per_minute": 1000})), Account::default());
    let estimate = Estimate { input_tokens: 100, tokens: 4196, ..Estimate::default() };
    assert_eq!(account.admit(&tenant, estimate, at(0)), Ok(()));
    assert!(account.admit(&tenant, estimate, at(0)).is_err());
    account.settle(&tenant, Settlement { estimated_tokens: 4196, tokens: 150, ..Settlement::default() }, None, at(0));
    assert_eq!(account.rates(&tenant).tokens.map(|reading| reading.remaining), Some(850));
}

#[test]
fn a_reservation_counts_until_it_lapses() {
    let tenant = tenant(json!({"budget": {"usd": 0.1, "per": "day"}}));
    let store = Rc::new(FakeStore::default());
    let [trapped, other] = [1, 2].map(|seed| {
        Worker::new(store.clone(), Rc::new(FakeMeter::default()), seed, at(0)).account(&tenant, "*", None, at(0))
    });
    let seven_cents = Quote::fixed(7 * CENT);
    let _never_given_back = trapped.claim(&seven_cents, Floor::Least, at(0)).unwrap().unwrap().unwrap();
    let refusal = |ms| other.claim(&seven_cents, Floor::Least, at(ms)).unwrap().err();
    assert_eq!([LEASE - 1, LEASE].map(refusal), [Some(Shortfall::Reserved), None]);
}

#[test]
fn a_budget_renews_at_midnight_but_not_when_the_clock_steps_back() {
    let (tenant, mut account) = (tenant(json!({"budget": {"usd": 0.1, "per": "day"}})), Account::default());
    account.settle(&tenant, Settlement { cost: 10 * CENT, ..Settlement::default() }, None, at(0));
    let mut ask = |unix_ms| account.admit(&tenant, costing(1), Now { ms: 1, unix_ms });
    assert_eq!(ask(LEAP_DAY + DAY - 5), Err(Denial::Budget { wait: 5 }));
    assert!(ask(LEAP_DAY - 5).is_err());
    assert_eq!(ask(LEAP_DAY + DAY), Ok(()));
}

#[test]
fn months_follow_the_calendar() {
    assert_eq!(period_bounds(Period::Month, LEAP_DAY + 5), (LEAP_DAY - 28 * DAY, LEAP_DAY + DAY));
    assert_eq!(period_bounds(Period::Month, LEAP_DAY + DAY), (LEAP_DAY + DAY, LEAP_DAY + 32 * DAY));
}

#[test]
fn a_week_runs_from_monday_across_the_end_of_a_month() {
    let monday = LEAP_DAY - DAY;
    for day in [0, 6] {
        assert_eq!(period_bounds(Period::Week, monday + day * DAY + 5), (monday, monday + 7 * DAY));
    }
    let (tenant, mut account) = (tenant(json!({"budget": {"usd": 0.1, "per": "week"}})), Account::default());
    for day in [0, 2] {
        account.settle(&tenant, Settlement { cost: 5 * CENT, ..Settlement::default() }, None, at(day * DAY));
    }
    assert_eq!(account.admit(&tenant, costing(1), at(5 * DAY)), Err(Denial::Budget { wait: DAY }));
    assert_eq!(account.admit(&tenant, costing(1), at(6 * DAY)), Ok(()));
}

#[test]
fn an_expiry_is_a_date_or_a_time_and_in_utc_unless_it_says_otherwise() {
    const HOUR: u64 = 3_600_000;
    for (written, after_midnight) in [
        ("2028-02-29", 0),
        (" 2028-02-29 17:00 ", 17 * HOUR),
        ("2028-02-29T17:00:00Z", 17 * HOUR),
        ("2028-02-29T17:00:00.000+02:00", 15 * HOUR),
    ] {
        assert_eq!(tenant(json!({"expires": written})).expires, Some(LEAP_DAY + after_midnight), "{written}");
    }
}

#[test]
fn unlisted_tenants_fill_a_table_of_fixed_size_and_evict_no_debtor() {
    let tenant = tenant(json!({"budget": {"usd": 0.01, "per": "month"}}));
    let store = Rc::new(FakeStore::default());
    let mut worker = Worker::new(store.clone(), Rc::new(FakeMeter::default()), 1, at(0));
    let mut spend = |name: &str, now| {
        let admitted = worker.account(&tenant, name, None, now).admit(costing(CENT), now).unwrap().0;
        admitted.map(|reservation| reservation.settle(0, CENT, now)).is_ok()
    };
    assert!(spend("first", at(0)));
    let admitted = (0..8_000).filter(|number| spend(&format!("tenant-{number}"), at(3_600_000))).count();
    assert!((4_000..=4_097).contains(&admitted), "{admitted}");
    assert!(!spend("first", at(3_600_000)));
    assert!(store.records().len() <= 4_096 + 4);
}
