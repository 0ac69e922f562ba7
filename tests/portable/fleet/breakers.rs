//! Breakers open, cool down, probe and close together.

use fusebox::breaker::{CallResult, Circuit, Force};
use fusebox::provider::reason::Reason;

use super::node::Node;
use super::redis::FakeRedis;
use super::rig::{Network, Rig, SPREAD};
use crate::test;

const FAILURE: CallResult = CallResult::Bad(Reason::ProviderError);

fn forced(rig: &Rig) -> Vec<Option<Force>> {
    rig.each(|node| node.target("a").state.breaker().forced())
}

fn half_open_rig() -> Rig {
    let mut rig = Rig::new();
    assert!(rig.nodes[0].call(FAILURE));
    rig.pass(10_100);
    assert_eq!(rig.each(Node::circuit), [Circuit::HalfOpen; 3]);
    rig
}

/// Sends requests to one instance until that many of them were admitted.
fn probe(rig: &mut Rig, node: usize, health: CallResult, count: usize) {
    let admitted = (0..100).filter(|_| {
        rig.pass(100);
        rig.nodes[node].call(health)
    });
    assert_eq!(admitted.take(count).count(), count);
}

#[test]
fn one_instances_failure_opens_the_breaker_for_as_long_on_every_clock() {
    let mut rig = Rig::new();
    assert!(rig.nodes[1].call(FAILURE));
    assert_eq!(rig.each(Node::circuit), [Circuit::Closed, Circuit::Open, Circuit::Closed]);
    rig.pass(SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::Open; 3]);
    rig.pass(9_900 - SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::Open; 3]);
    rig.pass(200);
    assert_eq!(rig.each(Node::circuit), [Circuit::HalfOpen; 3]);
}

#[test]
fn no_more_instances_probe_than_half_open_max_calls() {
    let mut rig = half_open_rig();
    let mut probes = Vec::new();
    for _ in 0..50 {
        probes.extend(rig.nodes.iter().filter_map(Node::admit));
        rig.pass(100);
    }
    assert_eq!(probes.len(), 1);
}

#[test]
fn good_probes_at_two_instances_add_up_and_close_it_everywhere() {
    let mut rig = half_open_rig();
    probe(&mut rig, 1, CallResult::Good, 1);
    rig.pass(SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::HalfOpen; 3]);
    probe(&mut rig, 2, CallResult::Good, 1);
    rig.pass(SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::Closed; 3]);
}

#[test]
fn a_failed_probe_opens_it_everywhere_for_twice_as_long() {
    let mut rig = half_open_rig();
    probe(&mut rig, 1, FAILURE, 1);
    rig.pass(19_900);
    assert_eq!(rig.each(Node::circuit), [Circuit::Open; 3]);
    rig.pass(200);
    assert_eq!(rig.each(Node::circuit), [Circuit::HalfOpen; 3]);
}

#[test]
fn an_instance_that_alone_keeps_failing_opens_it_for_the_others_only_once() {
    let mut rig = half_open_rig();
    probe(&mut rig, 1, CallResult::Good, 2);
    rig.pass(SPREAD);
    assert!(rig.nodes[0].call(FAILURE));
    rig.pass(2 * SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::Open, Circuit::Closed, Circuit::Closed]);
}

#[test]
fn a_failure_while_cut_off_is_shared_unless_it_may_be_the_network() {
    for (reason, elsewhere) in [(Reason::Connect, Circuit::Closed), (Reason::ProviderError, Circuit::Open)] {
        let mut rig = Rig::new();
        rig.disconnect(0);
        assert!(rig.nodes[0].call(CallResult::Bad(reason)));
        rig.reconnect();
        assert_eq!(rig.each(Node::circuit), [Circuit::Open, elsewhere, elsewhere], "{reason:?}");
    }
}

#[test]
fn the_longest_cooldown_holds_on_every_clock() {
    let mut rig = Rig::new();
    for (node, length) in rig.nodes.iter().zip([20_000, 90_000]) {
        node.target("a").start_cooldown(Reason::RateLimit, length, node.now);
    }
    rig.pass(1_000);
    for left in
        rig.each(|node| node.target("a").state.breaker().active_cooldown(node.now.ms).unwrap().until - node.now.ms)
    {
        assert!((89_000..89_400).contains(&left), "{left} ms are left");
    }
}

#[test]
fn the_later_of_two_forcings_wins_whichever_reaches_redis_first() {
    for network in [Network::Down, Network::LosesReplies, Network::DeliversLate] {
        for (earlier, later) in [(0, 2), (2, 0)] {
            let mut rig = Rig::new();
            rig.networks[2] = network;
            rig.nodes[earlier].force("a", Some(Force::Open));
            rig.pass(1_000);
            rig.nodes[later].force("a", Some(Force::Closed));
            rig.pass(SPREAD);
            rig.reconnect();
            assert_eq!(forced(&rig), [Some(Force::Closed); 3], "{network:?}, the later at {later}");
        }
    }
}

#[test]
fn an_emptied_redis_gets_the_breakers_back_for_an_instance_that_joins_later() {
    let mut rig = Rig::new();
    rig.nodes[0].force("a", Some(Force::Open));
    rig.pass(SPREAD);
    rig.redis = FakeRedis::default();
    rig.pass(SPREAD);
    rig.join();
    rig.pass(SPREAD);
    assert_eq!(forced(&rig), [Some(Force::Open); 4]);
}

#[test]
fn an_instance_that_loses_redis_probes_without_waiting_for_a_turn() {
    let mut rig = half_open_rig();
    assert!(rig.nodes[1].admit().is_none());
    rig.disconnect(1);
    probe(&mut rig, 1, CallResult::Good, 2);
    assert_eq!(rig.nodes[1].circuit(), Circuit::Closed);
}

#[test]
fn slots_are_divided_among_the_live_instances_and_one_that_is_cut_off_keeps_its_share() {
    let mut rig = Rig::new();
    let caps = |rig: &Rig| rig.each(|node| node.target("b").state.slots.cap().unwrap());
    assert_eq!(caps(&rig), [4, 3, 3]);
    rig.disconnect(0);
    assert_eq!(caps(&rig), [4, 3, 3]);
    rig.pass(2_500);
    assert_eq!(caps(&rig), [4, 5, 5]);
    rig.reconnect();
    assert_eq!(caps(&rig), [3, 4, 3]);
}
