//! Records in Redis that do not decode. Each is reported and left as it is, and all else stays in step.

use fusebox::breaker::{CallResult, Circuit, Force};
use fusebox::fleet::LinkState;
use fusebox::provider::reason::Reason;

use super::node::{DOLLAR, Node};
use super::rig::{Rig, SPREAD};
use crate::test;

const DAMAGED: &str = r#"{"sums": {"cost": 4"#;

fn rig_with_damaged(record: &str) -> Rig {
    let mut rig = Rig::new();
    assert_eq!(rig.each(Node::unreadable_records), [0; 3]);
    rig.redis.write(record, DAMAGED.to_owned());
    rig.pass(SPREAD);
    rig
}

fn assert_left_alone(rig: &Rig, record: &str) {
    assert_eq!(rig.redis.text(record), DAMAGED);
    assert_eq!(rig.each(Node::unreadable_records), [1; 3]);
    assert_eq!(rig.each(Node::link_state), [LinkState::Connected; 3]);
}

#[test]
fn an_unreadable_breaker_works_in_each_instance_alone() {
    let mut rig = rig_with_damaged("target:a");
    rig.nodes[0].call(CallResult::Bad(Reason::ProviderError));
    rig.nodes[0].force("b", Some(Force::Open));
    rig.pass(SPREAD);
    assert_eq!(rig.each(Node::circuit), [Circuit::Open, Circuit::Closed, Circuit::Closed]);
    assert_eq!(rig.each(|node| node.target("b").state.breaker().forced()), [Some(Force::Open); 3]);
    assert_left_alone(&rig, "target:a");
}

#[test]
fn each_instance_keeps_the_spend_that_it_knew_of_an_unreadable_account() {
    let mut rig = Rig::new();
    rig.nodes[0].spend(3 * DOLLAR);
    rig.pass(SPREAD);
    rig.redis.write("tenant:ann", DAMAGED.to_owned());
    rig.nodes[1].spend(DOLLAR);
    rig.pass(SPREAD);
    assert_eq!(rig.each(Node::spent), [[3, 4], [4, 4], [3, 4]].map(|spent| spent.map(|usd| usd * DOLLAR)));
    assert_left_alone(&rig, "tenant:ann");
}

#[test]
fn an_outage_is_announced_though_the_alerts_are_unreadable() {
    let mut rig = rig_with_damaged("alerts");
    rig.nodes[0].call(CallResult::Bad(Reason::ProviderError));
    rig.pass(3 * SPREAD);
    assert_eq!(rig.alerts("breaker_open/a"), ["firing"; 3]);
    assert_left_alone(&rig, "alerts");
}
