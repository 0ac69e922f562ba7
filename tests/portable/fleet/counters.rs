//! Spend, reservations and rates add up across instances, and nothing is counted twice.

use fusebox::config::NanoUsd;

use super::node::{DOLLAR, Node};
use super::redis::FakeRedis;
use super::rig::{Network, Rig, SPREAD};
use crate::test;

const FAULTS: [Network; 3] = [Network::Down, Network::LosesReplies, Network::DeliversLate];

/// Each instance spends another amount, so that a sum shows whose part is lost or doubled.
fn spend_seven_dollars(rig: &mut Rig) {
    rig.nodes.iter_mut().zip([1, 2, 4]).for_each(|(node, dollars)| node.spend(dollars * DOLLAR));
}

#[track_caller]
fn assert_all_know(rig: &Rig, total: NanoUsd, case: impl std::fmt::Debug) {
    assert_eq!(rig.each(Node::spent), vec![[total; 2]; rig.nodes.len()], "{case:?}");
}

/// Spends at random for ten seconds, while networks fail and VMs trap. Returns the amount.
fn spend_through_faults(rig: &mut Rig, rng: &mut fastrand::Rng, mut spent: NanoUsd) -> NanoUsd {
    for _ in 0..100 {
        let (node, cost) = (rng.usize(..3), rng.u64(1..1_000_000));
        rig.nodes[node].spend(cost);
        spent += cost;
        rig.pass(100);
        match rng.u8(..20) {
            0 => rig.trap(node),
            1..5 => rig.networks[node] = rng.choice(FAULTS).unwrap(),
            _ => rig.networks[node] = Network::Up,
        }
        assert!(rig.each(Node::spent).as_flattened().iter().all(|known| *known <= spent), "counted twice");
    }
    spent
}

#[test]
fn spend_reaches_every_instance_within_two_intervals_and_one_that_joins_later() {
    let mut rig = Rig::new();
    spend_seven_dollars(&mut rig);
    rig.pass(SPREAD);
    assert_all_know(&rig, 7 * DOLLAR, "three");
    rig.join();
    rig.pass(SPREAD);
    assert_all_know(&rig, 7 * DOLLAR, "four");
}

#[test]
fn a_batch_that_is_lost_or_repeated_counts_once() {
    for network in FAULTS {
        let mut rig = Rig::new();
        rig.networks.fill(network);
        for _ in 0..3 {
            spend_seven_dollars(&mut rig);
            rig.pass(2_000);
        }
        assert_eq!(rig.each(|node| node.spent()[0] / DOLLAR), [3, 6, 12], "{network:?}");
        rig.reconnect();
        assert_all_know(&rig, 21 * DOLLAR, network);
    }
}

#[test]
fn a_trap_at_any_moment_of_a_round_loses_and_doubles_nothing() {
    for delay in (0..280).step_by(10) {
        let mut rig = Rig::new();
        spend_seven_dollars(&mut rig);
        rig.pass(delay);
        rig.trap(1);
        rig.nodes[1].spend(8 * DOLLAR);
        rig.reconnect();
        assert_all_know(&rig, 15 * DOLLAR, delay);
    }
}

#[test]
fn totals_are_restored_once_after_redis_is_emptied_or_goes_back_to_a_snapshot() {
    for has_snapshot in [false, true] {
        let mut rig = Rig::new();
        spend_seven_dollars(&mut rig);
        rig.pass(SPREAD);
        let after_restart = if has_snapshot { rig.redis.clone() } else { FakeRedis::default() };
        spend_seven_dollars(&mut rig);
        rig.pass(SPREAD);
        rig.redis = after_restart;
        spend_seven_dollars(&mut rig);
        rig.join();
        rig.pass(2 * SPREAD);
        assert_all_know(&rig, 21 * DOLLAR, has_snapshot);
    }
}

#[test]
fn a_batch_that_redis_applied_just_before_it_was_emptied_counts_once() {
    let mut rig = Rig::new();
    rig.networks[0] = Network::LosesReplies;
    rig.nodes[0].spend(DOLLAR);
    rig.pass(SPREAD);
    assert_all_know(&rig, DOLLAR, "before");
    rig.redis = FakeRedis::default();
    rig.reconnect();
    assert_all_know(&rig, DOLLAR, "after");
}

#[test]
fn random_faults_end_in_the_exact_total() {
    for seed in 0..10 {
        let mut rig = Rig::new();
        let spent = spend_through_faults(&mut rig, &mut fastrand::Rng::with_seed(seed), 0);
        rig.reconnect();
        assert_all_know(&rig, spent, seed);
    }
}

#[test]
fn a_redis_that_is_emptied_amid_random_faults_loses_no_total_that_an_instance_had_received() {
    for seed in 0..10 {
        let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let before = spend_through_faults(&mut rig, &mut rng, 0);
        let best_known = rig.each(|node| node.spent()[0]).into_iter().max().unwrap();
        rig.redis = FakeRedis::default();
        let spent = spend_through_faults(&mut rig, &mut rng, before);
        rig.reconnect();
        let totals = rig.nodes[0].spent();
        assert_eq!(rig.each(Node::spent), [totals; 3], "seed {seed}");
        assert!((best_known + spent - before..=spent).contains(&totals[0]), "seed {seed}");
    }
}

#[test]
fn a_reservation_holds_the_budget_everywhere_until_it_is_settled() {
    let mut rig = Rig::new();
    let reservation = rig.nodes[0].reserve(60 * DOLLAR).unwrap();
    rig.pass(SPREAD);
    assert!(rig.nodes[1].reserve(41 * DOLLAR).is_err());
    drop(reservation);
    rig.nodes[0].pay(10 * DOLLAR);
    rig.pass(SPREAD);
    assert!(rig.nodes[1].reserve(91 * DOLLAR).is_err());
    assert!(rig.nodes[1].reserve(90 * DOLLAR).is_ok());
}

#[test]
fn a_reservation_lapses_while_its_instance_counts_as_dead_and_returns_with_it() {
    let mut rig = Rig::new();
    let _reservation = rig.nodes[0].reserve(60 * DOLLAR).unwrap();
    rig.pass(SPREAD);
    rig.disconnect(0);
    assert!(rig.nodes[1].reserve(50 * DOLLAR).is_err());
    rig.pass(2_500);
    assert!(rig.nodes[1].reserve(50 * DOLLAR).is_ok());
    rig.reconnect();
    assert!(rig.nodes[1].reserve(50 * DOLLAR).is_err());
}

#[test]
fn a_rate_is_one_allowance_that_refills_once_for_all() {
    let mut rig = Rig::new();
    let mut admitted = |node: usize, then_pass| {
        let node = &mut rig.nodes[node];
        let mut request = || node.request("bob").map(|reservation| reservation.settle(0, 0, node.now));
        let count = (0..4).filter_map(|_| request()).count();
        rig.pass(then_pass);
        count
    };
    assert_eq!([admitted(0, SPREAD), admitted(1, SPREAD), admitted(2, 10_000)], [4, 2, 0]);
    assert_eq!([admitted(2, SPREAD), admitted(0, 0)], [1, 0]);
}
