//! Records that do not decode, as after a downgrade. Each is reported and left as it is.

use std::rc::Rc;
use std::sync::Arc;

use fusebox::billing::Estimate;
use fusebox::breaker::{Admission, CallResult};
use fusebox::clock::Now;
use fusebox::config::Config;
use fusebox::gateway::Worker;
use fusebox::provider::reason::Reason;
use fusebox::saved_state::SavedState;
use fusebox::store::{LeaderLease, Store, StoreError};
use serde_json::json;

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const NOW: Now = Now { ms: 1, unix_ms: 1_790_000_000_000 };
const LATER_FORMAT: &[u8] = &[2, 0, 0];
/// Format 1, with a number that never ends.
const DAMAGED: &[u8] = &[1, 0xff];

struct Rig {
    store: Rc<FakeStore>,
    meter: Rc<FakeMeter>,
    config: Config,
    worker: Worker,
}

impl Rig {
    fn new() -> Self {
        let budget = json!({"budget": {"usd": 1, "per": "day"}});
        let document = json!({
            "providers": {"p": {"base_url": "http://127.0.0.1/v1"}},
            "targets": {"a": {"provider": "p", "price": {"input": 1, "output": 1}, "max_concurrency": 1}},
            "routes": {"*": {"targets": ["a"]}},
            "breaker": {"failure_threshold": 1},
            "tenant_from": {"header": "x-tenant"},
            "tenants": {"listed": budget, "*": budget},
        });
        let config = Config::parse(document.to_string().as_bytes()).unwrap();
        let store = Rc::new(FakeStore::default());
        let meter = Rc::new(FakeMeter::default());
        let worker = Worker::new(store.clone(), meter.clone(), 1, NOW);
        Self { store, meter, config, worker }
    }

    fn overwrite(&self, key: &str, bytes: &[u8]) {
        assert!(self.store.put(key, bytes, self.store.get(key).map(|(_, version)| version)));
    }

    fn spend(&mut self, tenant: &str, name: &str) -> Result<(), StoreError> {
        let account = self.worker.account(&Arc::clone(&self.config.tenants[tenant]), name, None, NOW);
        let (decision, _) = account.admit(Estimate::default(), NOW)?;
        decision.unwrap().settle(0, 5, NOW);
        Ok(())
    }

    fn reported(&self) -> u64 {
        self.meter.sum(&["fusebox_unreadable_records_total"])
    }
}

#[test]
fn a_budget_whose_account_is_unreadable_is_not_refilled() {
    for bytes in [LATER_FORMAT, DAMAGED] {
        for (tenant, name, prefix) in [("listed", "listed", "fusebox/tenant/"), ("*", "guest", "fusebox/unlisted/")] {
            let mut rig = Rig::new();
            rig.spend(tenant, name).unwrap();
            assert_eq!(rig.reported(), 0);
            rig.overwrite(rig.store.records().keys().find(|key| key.starts_with(prefix)).unwrap(), bytes);
            let before = rig.store.records();

            for _ in 0..2 {
                assert_eq!(rig.spend(tenant, name), Err(StoreError::Unreadable), "{name}");
            }
            assert_eq!(rig.store.records(), before);
            assert_eq!(rig.reported(), 1);
        }
    }
}

#[test]
fn a_target_whose_records_are_unreadable_is_still_called_within_its_cap() {
    let mut rig = Rig::new();
    let keys = ["fusebox/breaker/a", "fusebox/slots/a"];
    keys.iter().for_each(|key| rig.overwrite(key, LATER_FORMAT));
    let target = rig.worker.register_target(&rig.config.targets["a"], NOW);
    let admit = || target.admit(None, || true, || 0, false, NOW);

    for _ in 0..2 {
        let Admission::Granted(permit) = admit() else { panic!("the target was shut out") };
        assert!(matches!(admit(), Admission::Full));
        permit.end(CallResult::Bad(Reason::Reset), &mut rig.worker.rng, NOW);
    }
    rig.worker.tick(NOW);
    assert!(keys.iter().all(|key| rig.store.records()[*key] == LATER_FORMAT));
    assert_eq!(rig.reported(), 2);
}

#[test]
fn background_work_goes_on_where_its_lease_is_unreadable() {
    let rig = Rig::new();
    rig.overwrite("lease", DAMAGED);
    assert!(LeaderLease("lease").hold(&rig.worker.shared, NOW));
    assert_eq!(rig.store.records()["lease"], DAMAGED);
}

#[test]
fn a_state_that_was_taken_past_an_unreadable_record_loses_nothing_that_was_saved() {
    let spend = |amount| json!({"day": [1, amount], "month": [1, amount]});
    let state = |cost, unlisted, forced, alerts| {
        let totals = json!({"since": 1, "sums": {"total": {"cost": cost}}});
        let file = json!({"format": 1, "totals": totals, "accounts": {}, "unlisted": unlisted, "forced": forced, "alerts": alerts});
        SavedState::parse(file.to_string().as_bytes()).unwrap()
    };
    let alerts = json!([{"kind": "bad_key", "subject": "p", "since": 1}]);
    let saved = state(9, json!({"ann": spend(5), "bob": spend(2)}), json!({"a": "open"}), alerts.clone());
    let mut taken = state(1, json!({"bob": spend(3)}), json!({}), json!([]));
    taken.keep_all_from(&saved);
    assert_eq!(taken, state(9, json!({"ann": spend(5), "bob": spend(3)}), json!({"a": "open"}), alerts));
}
