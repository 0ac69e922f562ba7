//! Several workers over one store and one clock, with write conflicts, lost callbacks, traps, reloads and clock steps.

mod provider;
mod proxy;
mod world;

use fusebox::config::Period;
use fusebox::state::AccountState;

use self::world::{BUDGET, Hazards, World};
use crate::test;

const SEEDS: u64 = 12;

fn run(seed: u64, hazards: Hazards) -> World {
    let mut world = World::new(seed, hazards);
    world.run(400);
    assert_eq!(world.open_exchanges(), 0, "seed {seed}: an exchange never ended");
    world.assert_nothing_is_held();

    let spent = ["rich", "poor"].map(|name| AccountState::read_listed(world.shared(), name));
    let spent = spent.map(|account| account.spent(Period::Month, world.now()));
    let charged = world.meter.sum(&["fusebox_cost_nanousd_total"]);
    assert_eq!(charged, world.meter.sum(&["fusebox_tenant_cost_nanousd_total"]), "seed {seed}");
    assert_eq!(charged, world.tally.billed, "seed {seed}: the stats differ from the receipts");
    assert_eq!(charged - world.tally.unsettled, spent.iter().sum::<u64>(), "seed {seed}: accounts differ");
    assert!(spent.last() <= Some(&BUDGET), "seed {seed}: the budget was overshot");
    world
}

#[test]
fn every_call_and_request_is_counted_once() {
    let mut seen = [("outcome=resumed", 0), ("hedges_total", 0), ("reason=full", 0), ("reason=open", 0)];
    for seed in 0..SEEDS {
        let burst = seed % 4 == 0;
        let world = run(seed, Hazards { fault_percent: 25, burst, ..Hazards::default() });
        assert_eq!(world.meter.sum(&["fusebox_requests_total"]), world.tally.requests, "seed {seed}");
        assert_eq!(world.meter.sum(&["fusebox_attempts_total"]), world.tally.attempts, "seed {seed}");
        assert!(burst || world.tally.probes > 0, "seed {seed} was too tame");
        for (stat, count) in &mut seen {
            *count += world.meter.sum(&[stat]);
        }
    }
    assert!(seen.iter().all(|(_, count)| *count > 0), "the runs were too tame: {seen:?}");
}

#[test]
fn nothing_leaks_through_traps_lost_callbacks_and_clock_steps() {
    for seed in 0..SEEDS {
        let world = run(seed, Hazards { fault_percent: 25, accidents: true, ..Hazards::default() });
        assert!(world.tally.traps > 0 && world.tally.answers > 0, "seed {seed} was too tame, or too wild");
    }
}

#[test]
fn while_one_target_is_healthy_every_patient_client_is_answered() {
    for seed in 0..SEEDS {
        let world = run(seed, Hazards { fault_percent: 50, last_is_healthy: true, ..Hazards::default() });
        assert_eq!(world.meter.sum(&["fusebox_requests_total", "outcome=failed;"]), 0, "seed {seed}");
        assert!(world.meter.sum(&["fusebox_requests_total", "outcome=failed_over"]) > 0, "seed {seed}");
    }
}
