//! How far a fleet can overshoot a budget of $100.

use fusebox::billing::{Claim, Shortfall};
use fusebox::config::NanoUsd;

use super::node::DOLLAR;
use super::rig::{DISCONNECT, Network, Rig, SPREAD};
use crate::test;

const BUDGET: NanoUsd = 100 * DOLLAR;

/// For 30 seconds, each instance starts all the calls that it can, of up to `dearest`. Each spends all that it reserved.
fn flood(rig: &mut Rig, rng: &mut fastrand::Rng, dearest: NanoUsd, longest: u64) -> NanoUsd {
    let mut calls: Vec<(u64, usize, Claim)> = Vec::new();
    let mut spent = 0;
    for step in 0..1_500 + longest {
        for (_, node, claim) in calls.extract_if(.., |(ends, ..)| *ends <= step) {
            let cost = claim.grant.reserved;
            drop(claim);
            rig.nodes[node].pay(cost);
            spent += cost;
        }
        for node in (0..rig.nodes.len()).filter(|_| step < 1_500) {
            while let Ok(claim) = rig.nodes[node].reserve(rng.u64(dearest / 2..=dearest)) {
                calls.push((step + rng.u64(1..=longest), node, claim));
            }
        }
        rig.pass(20);
    }
    spent
}

#[test]
fn a_fleet_overshoots_by_at_most_one_call_for_each_other_instance_and_leaves_no_more() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let dearest = [DOLLAR / 4, DOLLAR, 10 * DOLLAR][seed as usize % 3];
        let spent = flood(&mut Rig::new(), &mut rng, dearest, [1, 10, 100, 400][seed as usize % 4]);
        assert!((BUDGET - dearest..=BUDGET + 2 * dearest).contains(&spent), "seed {seed}: {spent}");
    }
}

#[test]
fn a_new_instance_takes_little_until_the_others_know_of_it() {
    for phase in 0..30 {
        let mut rig = Rig::new();
        rig.pass(phase * 10);
        rig.join();
        rig.pass(phase % 5 * 40);
        let spent = flood(&mut rig, &mut fastrand::Rng::with_seed(phase), DOLLAR / 4, 100);
        assert!((BUDGET - DOLLAR..=BUDGET + 2 * DOLLAR).contains(&spent), "phase {phase}: {spent}");
    }
}

#[test]
fn without_redis_each_instance_keeps_to_its_part() {
    let mut rig = Rig::new();
    rig.nodes[0].spend(40 * DOLLAR);
    rig.pass(3 * SPREAD);
    rig.networks.fill(Network::Down);
    let spent = flood(&mut rig, &mut fastrand::Rng::with_seed(1), DOLLAR, 10);
    assert!((57 * DOLLAR..=60 * DOLLAR).contains(&spent), "{spent}");
    assert_eq!(rig.nodes[1].reserve(DOLLAR).err(), Some(Shortfall::CutOff));
}

#[test]
fn a_new_instance_waits_for_the_fleets_spend_and_without_redis_has_a_twentieth() {
    let mut rig = Rig::new();
    rig.nodes[0].spend(BUDGET);
    rig.pass(SPREAD);
    rig.join();
    rig.join();
    rig.networks[4] = Network::Down;
    assert_eq!(rig.nodes[3].reserve(1).err(), Some(Shortfall::Reserved));
    rig.pass(DISCONNECT);
    assert_eq!(rig.nodes[3].reserve(1).err(), Some(Shortfall::Spent));
    let spent = flood(&mut rig, &mut fastrand::Rng::with_seed(1), DOLLAR, 10);
    assert!((4 * DOLLAR..=5 * DOLLAR).contains(&spent), "{spent}");
}
