//! Two workers' requests, waiting for a target that has one slot.

use std::rc::Rc;

use fusebox::breaker::TargetHandle;
use fusebox::clock::Now;
use fusebox::config::Config;
use fusebox::gateway::Worker;
use fusebox::routing::Ticket;
use fusebox::store::{LEASE, tag};

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

const CONFIG: &str = r#"{
    "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}},
    "targets": {"t": {"provider": "p", "max_concurrency": 1}},
    "routes": {"*": {"targets": ["t"]}}
}"#;

/// An id's hundreds are its tenant, and its last bit is its worker.
struct Rig {
    store: Rc<FakeStore>,
    workers: [(Worker, TargetHandle); 2],
    size: usize,
    now: Now,
}

impl Rig {
    fn new(ids: impl IntoIterator<Item = u64>, size: usize) -> Self {
        let (store, config) = (Rc::new(FakeStore::contended(1)), Config::parse(CONFIG.as_bytes()).unwrap());
        let workers = [1, 2].map(|seed| {
            let mut worker = Worker::new(store.clone(), Rc::new(FakeMeter::default()), seed, Now::default());
            let target = worker.register_target(&config.targets["t"], Now::default());
            (worker, target)
        });
        let mut rig = Self { store, workers, size, now: Now::default() };
        ids.into_iter().for_each(|id| _ = rig.wait(id));
        rig
    }

    fn wait(&mut self, id: u64) -> bool {
        self.now.ms += 1;
        let worker = &mut self.workers[id as usize % 2].0;
        let ticket =
            Ticket { id, worker: worker.shared.worker, route: 0, tenant: id as u32 / 100, wants: vec![tag("t")] };
        worker.queue.wait(&ticket, self.size, self.now)
    }

    fn leave(&mut self, id: u64) {
        self.workers[id as usize % 2].0.queue.leave(id, self.now);
    }

    /// The one request whose turn it is. Those that were pushed out learn of it first.
    fn serve(&mut self) -> Option<u64> {
        for _ in 0..8 {
            let due: Vec<u64> = self.workers.iter_mut().flat_map(|(worker, _)| worker.tick(self.now)).collect();
            due.into_iter().for_each(|id| _ = self.wait(id));
        }
        let due: Vec<u64> = self.workers.iter_mut().flat_map(|(worker, _)| worker.tick(self.now)).collect();
        assert!(due.len() <= 1, "{due:?} were all woken for one slot");
        due.first().copied().inspect(|id| self.leave(*id))
    }

    fn order(&mut self) -> Vec<u64> {
        std::iter::from_fn(|| self.serve()).collect()
    }

    fn len(&self) -> u64 {
        self.workers[0].0.queue.len_of(0, self.now)
    }
}

#[test]
fn tenants_take_turns() {
    assert_eq!(Rig::new([100, 101, 102, 200, 201, 300], 9).order(), [100, 101, 200, 300, 102, 201]);
}

#[test]
fn a_long_queue_keeps_its_order() {
    assert_eq!(Rig::new(100..200, 100).order(), Vec::from_iter(100..200));
}

#[test]
fn tenants_that_keep_coming_back_starve_nobody() {
    let mut rig = Rig::new([200, 301, 400, 100, 101, 102], 9);
    for _ in 0..15 {
        let served = rig.serve().unwrap();
        assert!(served < 200 || rig.wait(served));
    }
    assert!(rig.order().iter().all(|id| *id >= 200));
}

#[test]
fn a_full_queue_makes_room_only_for_a_tenant_below_its_share() {
    let mut rig = Rig::new(100..104, 4);
    assert_eq!([104, 200, 201, 202].map(|id| rig.wait(id)), [false, true, true, false]);
    assert_eq!((rig.len(), rig.order(), rig.len()), (4, vec![100, 101, 200, 201], 0));
}

#[test]
fn only_tickets_for_the_same_target_are_ahead() {
    let rig = Rig::new(100..103, 9);
    let ahead = |id, target| rig.workers[0].0.queue.ahead_of(id, tag(target), rig.now);
    assert_eq!([ahead(102, "t"), ahead(102, "other"), ahead(999, "t")], [2, 0, 3]);
}

#[test]
fn a_dead_workers_tickets_lapse_and_a_live_ones_do_not() {
    let mut rig = Rig::new([101, 102, 103], 9);
    let mut due_after = |ms| {
        rig.now.ms += ms;
        Vec::from_iter(rig.workers[0].0.tick(rig.now))
    };
    assert_eq!((due_after(LEASE - 10), due_after(20)), (vec![], vec![102]));
    assert_eq!(rig.len(), 1);
}

#[test]
fn a_departure_that_could_not_be_written_is_written_later() {
    let mut rig = Rig::new([101, 102], 9);
    rig.store.jammed.set(true);
    rig.leave(101);
    rig.store.jammed.set(false);
    assert_eq!((rig.len(), rig.order(), rig.len()), (2, vec![102], 0));
}
