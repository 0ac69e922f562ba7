use std::rc::Rc;

use fusebox::clock::Now;
use fusebox::gateway::Worker;

use crate::fakes::{FakeMeter, FakeStore};
use crate::test;

#[test]
fn only_a_busy_worker_holds_its_counts_back_and_only_until_its_next_flush() {
    let at = |flushes| Now { ms: flushes * Worker::FLUSH_EVERY, unix_ms: 0 };
    let meter = Rc::new(FakeMeter::default());
    let mut worker = Worker::new(Rc::new(FakeStore::default()), meter.clone(), 1, at(0));
    let mut written = Vec::new();
    for (flushes, requests) in (1..).zip([1000, 1000, 1, 1]) {
        (0..requests).for_each(|_| worker.summary.requests.add(1));
        written.push(meter.sum(&["field=requests"]));
        worker.tick(at(flushes));
    }
    assert_eq!(written, [1000, 1000, 2000, 2002]);
}
