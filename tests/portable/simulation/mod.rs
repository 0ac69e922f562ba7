//! The real filters in a simulated Envoy, in every placement: several workers over one store and one clock, with write
//! conflicts, lost callbacks, traps, reloads and clock steps.

mod budgets;
mod envoy;
mod gathering;
mod host;
mod judgement;
mod pipe;
mod provider;
mod router;
mod scale;
mod scenario;
mod setup;
mod stream;
mod world;

use self::setup::{BUDGET, Setup, TENANTS};
use self::world::{Hazards, World};
use crate::test;

const SEEDS: u64 = 3;

/// Runs every placement with every seed, and yields each world once it has come to rest.
fn worlds(hazards: impl Fn(Setup, u64) -> Hazards) -> impl Iterator<Item = World> {
    Setup::ALL.into_iter().flat_map(|setup| (0..SEEDS).map(move |seed| (setup, seed))).map(move |(setup, seed)| {
        let mut world = World::new(setup, seed, hazards(setup, seed));
        world.run(300);
        world.assert_nothing_is_held();
        assert!(!setup.has_budget() || world.spent("poor") <= BUDGET, "{world}: the budget was overshot");
        world
    })
}

fn logged_attempts(world: &World) -> u64 {
    world.tally.log_lines.iter().map(|line| line["attempts"].as_array().unwrap().len() as u64).sum()
}

#[test]
fn every_call_and_request_is_counted_once() {
    let mut seen = [("outcome=resumed", 0), ("hedges_total", 0), ("reason=full", 0), ("reason=open", 0)];
    let mut probes = 0;
    for mut world in worlds(|_, seed| Hazards { fault_percent: 25, burst: seed == 0, ..Hazards::default() }) {
        assert_eq!(world.stat(&["fusebox_requests_total"]), world.tally.requests, "{world}");
        assert_eq!(world.tally.log_lines.len() as u64, world.tally.requests, "{world}");
        assert_eq!(world.stat(&["fusebox_attempts_total"]), logged_attempts(&world), "{world}");
        // An attempt can be cancelled before it is sent, and one that breaks off is charged an estimate.
        assert!(logged_attempts(&world) >= world.tally.calls, "{world}: a call was not counted");
        for tenant in TENANTS {
            assert!(world.spent(tenant) >= world.tally.invoices[tenant] * 9 / 10, "{world}: {tenant} paid too little");
        }
        assert_eq!(world.stat(&["fusebox_checks_total"]), world.tally.checks, "{world}");
        let on_checks = world.stat(&["fusebox_checks_nanousd_total"]);
        let spent = TENANTS.map(|tenant| world.spent(tenant)).iter().sum::<u64>() + on_checks;
        assert_eq!(world.stat(&["fusebox_cost_nanousd_total"]), spent, "{world}: the accounts differ from the stats");
        world.check_health();
        assert_eq!(world.tally.logged_cost, spent, "{world}: the access log differs from the accounts");
        probes += world.tally.probes;
        for (stat, count) in &mut seen {
            *count += world.stat(&[stat]);
        }
    }
    assert!(probes > 0 && seen.iter().all(|(_, count)| *count > 0), "the runs were too tame: {seen:?}");
}

#[test]
fn where_nothing_is_estimated_each_tenant_pays_exactly_what_the_providers_charge() {
    for world in
        worlds(|_, _| Hazards { fault_percent: 25, only_refusals: true, no_cancels: true, ..Hazards::default() })
    {
        assert_eq!(world.stat(&["fusebox_attempts_total"]), world.tally.calls, "{world}");
        for tenant in TENANTS {
            let invoice = world.tally.invoices[tenant];
            assert_eq!(world.spent(tenant), invoice, "{world}: the account of {tenant}");
            assert_eq!(world.stat(&["fusebox_tenant_cost_nanousd_total", tenant]), invoice, "{world}");
            let lines = world.tally.log_lines.iter().filter(|line| line["tenant"] == tenant);
            let logged = lines.map(|line| (line["cost_usd"].as_f64().unwrap() * 1e9).round() as u64);
            assert_eq!(logged.sum::<u64>(), invoice, "{world}: the access log of {tenant}");
        }
    }
}

#[test]
fn nothing_leaks_through_traps_lost_callbacks_and_clock_steps() {
    for world in worlds(|_, _| Hazards { fault_percent: 25, accidents: true, ..Hazards::default() }) {
        assert!(world.tally.traps > 0 && world.tally.answers > 0, "{world} was too tame, or too wild");
        let spent: u64 = TENANTS.map(|tenant| world.spent(tenant)).iter().sum();
        assert!(spent <= world.stat(&["fusebox_cost_nanousd_total"]), "{world}: a tenant paid twice");
    }
}

#[test]
fn while_one_target_is_healthy_every_patient_client_is_answered() {
    let hazards = |setup: Setup, _| Hazards {
        fault_percent: 50,
        last_is_healthy: true,
        only_refusals: !setup.rescues_every_fault(),
        ..Hazards::default()
    };
    for world in worlds(hazards) {
        // A broken stream is not continued for a tenant whose budget cannot pay for that.
        let is_unpaid = |line: &&serde_json::Value| line["tenant"] == "poor" && line["error"] == "stream_broken";
        let failed = world.tally.log_lines.iter().find(|line| line["outcome"] == "failed" && !is_unpaid(line));
        assert!(failed.is_none(), "{world}: {}", failed.unwrap());
        assert!(world.stat(&["fusebox_requests_total", "outcome=failed_over"]) > 0, "{world}");
    }
}
