use fusebox::breaker::{Access, Breaker, Change, Circuit, Force, LONGEST_COOLDOWN};
use fusebox::config::BreakerSettings;
use fusebox::provider::reason::Reason;
use fusebox::store::LEASE;

use crate::test;

/// A breaker with the default settings, on a clock that the test moves.
#[derive(Default)]
struct Bench {
    breaker: Breaker,
    settings: BreakerSettings,
    now: u64,
}

impl Bench {
    fn opened() -> Self {
        let mut bench = Self::default();
        assert_eq!(bench.play("xxxxx"), Some(Change::FailuresInARow(Reason::Reset)));
        bench
    }

    /// `x` is a failure and `.` a success. Returns what the last one changed.
    fn play(&mut self, calls: &str) -> Option<Change> {
        let mut change = None;
        for call in calls.chars() {
            assert_eq!(change, None, "it changed early");
            let generation = self.breaker.generation();
            change = match call {
                'x' => self.breaker.fail(&self.settings, generation, Reason::Reset, 0, self.now),
                _ => self.breaker.succeed(&self.settings, generation, 0, self.now),
            };
        }
        change
    }

    fn barred_for(&self) -> Option<u64> {
        match self.breaker.access(self.now) {
            Access::Unavailable(unavailable) => unavailable.until.map(|until| until - self.now),
            Access::Free | Access::Probe => Some(0),
        }
    }

    fn wait_for_probes(&mut self) {
        self.now += self.barred_for().unwrap_or(0);
        assert_eq!(self.breaker.begin_probing(self.now), Some(Change::Probing));
    }

    fn take_probe(&mut self, worker: u64) -> bool {
        self.breaker.take_probe(&self.settings, (worker, 0), false, self.now)
    }
}

#[test]
fn a_success_ends_a_streak() {
    assert_eq!(Bench::default().play("xxxx.xxxx"), None);
}

#[test]
fn seven_of_fifteen_opens_it_and_six_do_not() {
    assert_eq!(Bench::default().play("x.x.x.x.x.x.x.."), Some(Change::ErrorRate { failed: 7, of: 15 }));
    assert_eq!(Bench::default().play("x.x.x.x.x.x...."), None);
}

#[test]
fn failures_leave_the_window() {
    let mut bench = Bench::default();
    bench.play("x.x.x.x.x.x.x.");
    bench.now += 10_000;
    assert_eq!(bench.play("x.x.x.x.x.x.x."), None);
}

#[test]
fn each_failed_probe_doubles_the_wait_up_to_its_cap() {
    let mut bench = Bench::opened();
    for wait in [12_000, 24_000].into_iter().chain([30_000; 80]) {
        assert_eq!(bench.barred_for(), Some(wait));
        assert_eq!(bench.breaker.begin_probing(bench.now + wait - 1), None);
        bench.wait_for_probes();
        assert_eq!(bench.play(".x"), Some(Change::ProbeFailed(Reason::Reset)));
    }
    bench.wait_for_probes();
    assert_eq!(bench.play(".."), Some(Change::Recovered));
    bench.play("xxxxx");
    assert_eq!(bench.barred_for(), Some(12_000));
}

#[test]
fn jitter_lengthens_the_wait() {
    let mut bench = Bench::default();
    bench.play("xxxx");
    bench.breaker.fail(&bench.settings, 0, Reason::Reset, 1_234, 0);
    assert_eq!(bench.barred_for(), Some(13_234));
}

#[test]
fn probes_are_bounded_and_a_lost_one_lapses() {
    let mut bench = Bench::opened();
    bench.wait_for_probes();
    assert_eq!([1, 2, 3, 4].map(|worker| bench.take_probe(worker)), [true, true, true, false]);
    bench.now += LEASE - 1;
    bench.breaker.hold_probes(bench.breaker.generation(), 1, 1, bench.now);
    assert!(!bench.take_probe(4));
    bench.now += 1;
    assert_eq!([4, 5, 6].map(|worker| bench.take_probe(worker)), [true, true, false]);
}

#[test]
fn results_from_an_earlier_state_are_ignored() {
    let mut bench = Bench::opened();
    bench.wait_for_probes();
    let before = bench.breaker.clone();
    for generation in 0..bench.breaker.generation() {
        bench.breaker.fail(&bench.settings, generation, Reason::Timeout, 0, bench.now);
        bench.breaker.succeed(&bench.settings, generation, 0, bench.now);
    }
    assert_eq!(bench.breaker, before);
}

#[test]
fn a_rest_bars_it_without_opening_it_and_only_grows() {
    let mut bench = Bench::default();
    bench.breaker.start_cooldown(Reason::RateLimit, 5_000, 0);
    bench.breaker.start_cooldown(Reason::RateLimit, 1_000, 0);
    assert_eq!((bench.barred_for(), bench.breaker.circuit(0)), (Some(5_000), Circuit::Closed));
    bench.breaker.start_cooldown(Reason::RateLimit, u64::MAX, 0);
    assert_eq!(bench.barred_for(), Some(LONGEST_COOLDOWN));
}

#[test]
fn a_forced_breaker_ignores_calls_until_it_is_handed_back() {
    let mut bench = Bench::opened();
    bench.breaker.force(Some(Force::Closed));
    assert_eq!((bench.play("xxxxxxxx"), bench.barred_for()), (None, Some(0)));
    bench.breaker.force(Some(Force::Open));
    bench.now += 3_600_000;
    assert_eq!(bench.barred_for(), None);
    bench.breaker.force(None);
    assert!(bench.play("xxxxx").is_some());
}

#[test]
fn traffic_ramps_up_after_recovery() {
    let mut bench = Bench::opened();
    bench.wait_for_probes();
    bench.play("..");
    assert_eq!([0, 1_500, 3_000, 9_000].map(|later| bench.breaker.ramp(bench.now + later)), [0.1, 0.5, 1.0, 1.0]);
}

#[test]
fn any_history_ends_in_recovery_once_calls_succeed() {
    for seed in 0..200 {
        let (mut rng, mut bench) = (fastrand::Rng::with_seed(seed), Bench::default());
        for _ in 0..200 {
            let generation = bench.breaker.generation().saturating_sub(rng.u64(..2));
            match rng.u8(..6) {
                0 => bench.now += rng.u64(..20_000),
                1 => drop(bench.breaker.begin_probing(bench.now)),
                2 => drop(bench.take_probe(rng.u64(..))),
                3 => drop(bench.breaker.start_cooldown(Reason::RateLimit, rng.u64(..400_000), bench.now)),
                _ if bench.barred_for() != Some(0) => {}
                4 => drop(bench.breaker.succeed(&bench.settings, generation, 0, bench.now)),
                _ => drop(bench.breaker.fail(&bench.settings, generation, Reason::Reset, 0, bench.now)),
            }
        }
        bench.now += LONGEST_COOLDOWN;
        bench.breaker.begin_probing(bench.now);
        assert!(bench.breaker.access(bench.now) == Access::Free || bench.take_probe(0), "seed {seed}");
        bench.play(".");
        bench.play(".");
        assert_eq!(bench.breaker.access(bench.now), Access::Free, "seed {seed}");
    }
}
