//! Shared data outlives a module upgrade, so every release must read what earlier ones wrote.
//!
//! The sample has two lines for each kind of record: its name and bytes, which never change, and what they mean.

use std::fmt::Debug;
use std::rc::Rc;

use fusebox::billing::Account;
use fusebox::breaker::{Breaker, BreakerHistory};
use fusebox::fleet::{BreakerSync, CounterLedger, Link, SyncProgress};
use fusebox::health::{AlertDedup, Incidents, OverallUse};
use fusebox::store::{Holdings, Shared, Store};

use serde::de::DeserializeOwned;

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const FORMAT_1: &str = include_str!("stored_format_1.txt");

fn assert_opens<R: DeserializeOwned + Default + Debug>(name: &str) {
    let mut lines = FORMAT_1.lines();
    let bytes = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let store = Rc::new(FakeStore::default());
    store.put(name, &hex::decode(bytes).unwrap(), None);
    let record: R = Shared::new(store, Rc::new(FakeMeter::default()), 1).read(name);
    assert_eq!(format!("{record:?}"), lines.next().unwrap());
}

#[test]
fn format_1_opens_whole() {
    assert_opens::<Holdings>("slots");
    assert_opens::<Breaker>("breaker");
    assert_opens::<Account>("account");

    assert_opens::<BreakerHistory>("history");
    assert_opens::<Incidents>("incidents");
    assert_opens::<OverallUse>("overall_use");
    assert_opens::<Link>("link");
    assert_opens::<SyncProgress>("progress");
    assert_opens::<CounterLedger>("ledger");
    assert_opens::<BreakerSync>("accord");
    assert_opens::<AlertDedup>("herald");
}
