//! The fleet says each alert once, and resolves it once.

use fusebox::breaker::{CallResult, Circuit, Force};
use fusebox::fleet::LinkState;
use fusebox::provider::reason::Reason;

use super::node::DOLLAR;
use super::redis::FakeRedis;
use super::rig::{Network, RESOLVE, Rig, SPREAD};
use crate::test;

const OUTAGE: &str = "breaker_open/a";
const BUDGET: &str = "budget_low/ann";

fn rig_in_outage() -> Rig {
    let mut rig = Rig::new();
    rig.nodes[0].force("a", Some(Force::Open));
    rig.pass(2_000);
    assert_eq!(rig.alerts(OUTAGE), ["firing"]);
    rig
}

fn end_outage(rig: &mut Rig) -> Vec<&str> {
    rig.nodes[2].force("a", None);
    rig.pass(RESOLVE);
    rig.alerts(OUTAGE)
}

/// Instance 1 alerts while it is cut off. Once it is back it is stalled, at each moment of its first rounds in turn.
/// Another incident keeps changing the fleet's record meanwhile, so the instance's copy of it is out of date.
fn each_return_after_alerting_alone(key: &str, cause: fn(&mut Rig), check: fn(&mut Rig, &str)) {
    let returning_rig = || {
        let mut rig = Rig::new();
        rig.nodes[0].force("b", Some(Force::Open));
        rig.disconnect(1);
        cause(&mut rig);
        rig.pass_until(|rig| rig.alerts(key) == ["firing"]);
        rig.networks[1] = Network::Up;
        rig
    };
    let first_reply = returning_rig().pass_until(|rig| rig.nodes[1].link_state() == LinkState::Connected);
    for start in (first_reply - 20..first_reply + 80).step_by(10).chain([first_reply + 270]) {
        let mut rig = returning_rig();
        rig.pass(start);
        rig.stall(1, 2_000);
        rig.pass(3_500);
        check(&mut rig, &format!("stalled at {start} ms, with its first reply due at {first_reply} ms"));
    }
}

#[test]
fn an_outage_that_all_see_at_once_is_one_alert_and_one_resolution() {
    let mut rig = Rig::new();
    rig.nodes.iter().for_each(|node| node.force("a", Some(Force::Open)));
    rig.pass(2 * RESOLVE);
    assert_eq!(rig.alerts(OUTAGE), ["firing"]);
    assert_eq!(end_outage(&mut rig), ["firing", "resolved"]);
    rig.nodes[1].force("a", Some(Force::Open));
    rig.pass(2_000);
    assert_eq!(rig.alerts(OUTAGE), ["firing", "resolved", "firing"]);
}

#[test]
fn nobody_repeats_an_outage_that_an_instance_announced_alone() {
    each_return_after_alerting_alone(
        OUTAGE,
        |rig| rig.nodes[1].force("a", Some(Force::Open)),
        |rig, case| {
            assert_eq!(rig.each(|node| node.target("a").state.breaker().forced()), [Some(Force::Open); 3], "{case}");
            assert_eq!(end_outage(rig), ["firing", "resolved"], "{case}");
        },
    );
}

#[test]
fn nobody_repeats_a_budget_alert_that_an_instance_announced_alone() {
    each_return_after_alerting_alone(
        BUDGET,
        |rig| rig.nodes[1].spend(90 * DOLLAR),
        |rig, case| {
            assert_eq!(rig.each(|node| node.spent()[0]), [90 * DOLLAR; 3], "{case}");
            assert_eq!(rig.alerts(BUDGET), ["firing"], "{case}");
        },
    );
}

#[test]
fn an_alert_that_cannot_be_shared_holds_up_breakers_and_spend_only_briefly() {
    let mut rig = Rig::new();
    rig.redis.contended = Some("alerts");
    rig.disconnect(1);
    rig.nodes[1].force("a", Some(Force::Open));
    rig.nodes[1].spend(DOLLAR);
    rig.pass_until(|rig| rig.alerts(OUTAGE) == ["firing"]);
    rig.networks[1] = Network::Up;
    rig.pass_until(|rig| rig.nodes[1].link_state() == LinkState::Connected);
    rig.pass(2_500);
    assert_eq!((rig.nodes[0].circuit(), rig.nodes[0].spent()[0]), (Circuit::Closed, 0));
    rig.pass(500 + SPREAD);
    assert_eq!(rig.each(|node| (node.circuit(), node.spent()[0])), [(Circuit::Open, DOLLAR); 3]);
}

#[test]
fn an_outage_that_begins_as_an_instance_returns_is_one_alert() {
    let mut states = Vec::new();
    for delay in (0..1_200).step_by(100) {
        let mut rig = Rig::new();
        rig.disconnect(1);
        rig.networks[1] = Network::Up;
        rig.pass(delay);
        states.push(rig.nodes[1].link_state());
        rig.nodes[1].force("a", Some(Force::Open));
        rig.pass(3_000);
        assert_eq!(rig.alerts(OUTAGE), ["firing"], "{delay} ms after the network came back");
    }
    states.dedup();
    assert_eq!(states, [LinkState::Disconnected, LinkState::Connected]);
}

#[test]
fn an_instance_that_is_cut_off_neither_repeats_nor_resolves_the_fleets_alert() {
    let mut rig = rig_in_outage();
    rig.disconnect(1);
    rig.nodes[1].force("a", None);
    rig.pass(RESOLVE);
    assert_eq!(rig.alerts(OUTAGE), ["firing"]);
    rig.reconnect();
    rig.pass(RESOLVE);
    assert_eq!(rig.alerts(OUTAGE), ["firing", "resolved"]);
}

#[test]
fn an_outage_that_begins_and_ends_while_cut_off_is_resolved_by_that_instance() {
    let mut rig = Rig::new();
    rig.disconnect(1);
    for force in [Some(Force::Open), None] {
        rig.nodes[1].force("a", force);
        rig.pass(1_000);
    }
    assert_eq!(rig.alerts(OUTAGE), ["firing", "resolved"]);
    rig.reconnect();
    rig.pass(RESOLVE);
    assert_eq!(rig.alerts(OUTAGE), ["firing", "resolved"]);
}

#[test]
fn an_alert_whose_reply_is_lost_is_still_said_once() {
    for network in [Network::LosesReplies, Network::DeliversLate] {
        let mut rig = Rig::new();
        rig.nodes[0].force("a", Some(Force::Open));
        rig.networks.fill(network);
        rig.pass(1_000);
        assert!(rig.alerts(OUTAGE).is_empty(), "{network:?}");
        rig.reconnect();
        assert_eq!(end_outage(&mut rig), ["firing", "resolved"], "{network:?}");
    }
}

#[test]
fn a_redis_that_is_away_or_emptied_neither_repeats_nor_resolves_an_alert() {
    for is_emptied in [false, true] {
        let mut rig = rig_in_outage();
        rig.networks.fill(Network::Down);
        rig.pass(RESOLVE);
        if is_emptied {
            rig.redis = FakeRedis::default();
        }
        rig.reconnect();
        rig.pass(RESOLVE);
        assert_eq!(rig.alerts(OUTAGE), ["firing"], "emptied: {is_emptied}");
        assert_eq!(end_outage(&mut rig), ["firing", "resolved"], "emptied: {is_emptied}");
    }
}

#[test]
fn the_first_instance_back_gives_the_others_time_to_say_that_an_incident_lasts() {
    let mut rig = Rig::new();
    rig.disconnect(0);
    assert!(rig.nodes[0].call(CallResult::Bad(Reason::Connect)));
    rig.pass(1_000);
    rig.reconnect();
    assert_eq!(rig.nodes[1].circuit(), Circuit::Closed);
    rig.networks.fill(Network::Down);
    rig.pass(RESOLVE);
    rig.networks[1] = Network::Up;
    rig.pass(3_000);
    rig.reconnect();
    assert_eq!(rig.alerts(OUTAGE), ["firing"]);
}

#[test]
fn the_others_resolve_the_alert_of_an_instance_that_is_gone() {
    let mut rig = rig_in_outage();
    rig.stall(0, 1_000_000);
    assert_eq!(end_outage(&mut rig), ["firing", "resolved"]);
}

#[test]
fn a_budget_that_no_instance_spent_alone_is_one_alert() {
    let mut rig = Rig::new();
    rig.nodes.iter_mut().for_each(|node| node.spend(30 * DOLLAR));
    rig.pass(RESOLVE);
    assert_eq!(rig.alerts(BUDGET), ["firing"]);
}
