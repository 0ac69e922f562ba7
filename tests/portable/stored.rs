//! Shared data outlives a module upgrade, so every release must read what earlier ones wrote.
//!
//! The sample has two lines for each kind of record: its name and bytes, which never change, and what they mean.

use std::fmt::Debug;
use std::rc::Rc;

use fusebox::billing::{Account, ReportedCost};
use fusebox::breaker::{
    Breaker, BreakerHistory, Calls, ClientRest, Gate, Maintenances, ModelPlaces, Observed, Rejections, Stalls,
};
use fusebox::config::Api;
use fusebox::conversations::{Block, IndexEntry, RingHead};
use fusebox::fit::lessons::Lesson;
use fusebox::fleet::{BreakerSync, CounterLedger, Link, MaintenanceSync, SyncProgress};
use fusebox::gateway::LoadedConfig;
use fusebox::health::{AlertDedup, Incidents, OverallUse, Timeline};
use fusebox::history::{ArchiveProgress, Backlog, IncidentTexts, Page};
use fusebox::provider::key_ring::KeyCooldown;
use fusebox::provider::secret::SecretSlot;
use fusebox::provider::tokens::Schedule;
use fusebox::routing::{ByWorker, RouteRecord, TargetSummary, TenantBucket, TrafficRecord};
use fusebox::saved_state::Totals;
use fusebox::store::{Holdings, LeaseRecord, Record, Shared, Store};

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const FORMAT_1: &str = include_str!("stored_format_1.txt");

/// A store with the sample under `key`, and the line that says what the sample means.
fn load(name: &str, key: &str) -> (Rc<FakeStore>, Shared, &'static str) {
    let mut lines = FORMAT_1.lines();
    let bytes = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let store = Rc::new(FakeStore::default());
    store.put(key, &hex::decode(bytes).unwrap(), None);
    let shared = Shared::new(store.clone(), Rc::new(FakeMeter::default()), 1);
    (store, shared, lines.next().unwrap())
}

fn assert_opens<R: Record + Debug>(name: &str) {
    let (store, shared, meaning) = load(name, name);
    let before = store.records();
    assert_eq!(shared.try_update(name, |record: &mut R| format!("{record:?}")).as_deref(), Ok(meaning));
    assert_eq!(store.records(), before, "{name} is not written back as it was");
}

#[test]
fn each_record_opens_whole() {
    assert_opens::<Holdings>("slots");
    assert_opens::<Breaker>("breaker");
    assert_opens::<Account>("account_2");
    assert_opens::<BreakerHistory>("history");
    assert_opens::<Incidents>("incidents");
    assert_opens::<OverallUse>("overall_use");
    assert_opens::<Link>("link");
    assert_opens::<SyncProgress>("progress");
    assert_opens::<CounterLedger>("ledger");
    assert_opens::<BreakerSync>("accord");
    assert_opens::<AlertDedup>("herald");
    assert_opens::<Calls>("calls");
    assert_opens::<Observed>("observed");
    assert_opens::<TrafficRecord>("traffic");
    assert_opens::<Timeline>("timeline_2");
    assert_opens::<Vec<KeyCooldown>>("keys");
    assert_opens::<Schedule>("token_schedule");
    assert_opens::<ByWorker<TargetSummary>>("queue_target");
    assert_opens::<RouteRecord>("queue_route");
    assert_opens::<TenantBucket>("queue_tenants");
    assert_opens::<LeaseRecord>("lease");
    assert_opens::<Vec<LoadedConfig>>("configurations");
    assert_opens::<Option<Totals>>("earlier_totals");
    assert_opens::<Vec<String>>("late_lines");
    assert_opens::<Vec<String>>("changed_accounts");
    assert_opens::<bool>("bodies_withheld");
    assert_opens::<Option<u64>>("unreadable_at");
    assert_opens::<Vec<Lesson>>("lessons");
    assert_opens::<Rejections>("rejections");
    assert_opens::<ReportedCost>("reported_cost");
    assert_opens::<Option<u64>>("caught_up_at");
    assert_opens::<Vec<u32>>("finishes");
    assert_opens::<Gate>("gate");
    assert_opens::<Stalls>("stalls");
    assert_opens::<u64>("patient_check");
    assert_opens::<ModelPlaces>("models");
    assert_opens::<(u64, Gate)>("record_of_a_model");
    assert_opens::<Maintenances>("maintenance");
    assert_opens::<MaintenanceSync>("maintenance_sync");
    assert_opens::<Vec<ClientRest>>("client_rests");
    assert_opens::<RingHead>("conversations_head");
    assert_opens::<Vec<IndexEntry>>("conversations_index");
    assert_opens::<Vec<Api>>("apis");
    assert_opens::<Page>("history_page");
    assert_opens::<Backlog>("history_backlog");
    assert_opens::<ArchiveProgress>("history_progress");
    assert_opens::<IncidentTexts>("history_incidents");
}

fn assert_migrates<R: Record + Debug>(name: &str) {
    let (store, shared, meaning) = load(name, name);
    for _ in 0..2 {
        assert_eq!(shared.try_update(name, |record: &mut R| format!("{record:?}")).as_deref(), Ok(meaning));
    }
    assert_eq!(store.get(name).unwrap().0[0], R::FORMAT);
}

#[test]
fn a_record_of_an_earlier_format_opens_whole_and_is_written_in_the_latest() {
    assert_migrates::<Account>("account");
    assert_migrates::<Timeline>("timeline");
}

/// A secret has no `Debug`.
#[test]
fn a_secret_of_format_1_opens_whole() {
    let slot = SecretSlot::of_file("/key");
    let (_, shared, meaning) = load("secret", slot.key());
    let secret = slot.read(&shared);
    assert_eq!(format!("{:?}", (secret.value(8), secret.value(9), &secret.problem)), meaning);
}

/// Nor has a piece of a prompt.
#[test]
fn a_block_of_format_1_opens_whole() {
    let (_, shared, meaning) = load("conversations_block", "block");
    let read = shared.try_update("block", |block: &mut Block| serde_json::to_string(block).unwrap());
    assert_eq!(read.as_deref(), Ok(meaning));
}
