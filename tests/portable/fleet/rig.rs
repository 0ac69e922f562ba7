//! The clock, the network, Redis and the webhook around some instances.

use std::collections::BTreeMap;

use fusebox::config::Millis;
use fusebox::fleet::LinkState;
use fusebox::syntax::message::{Callout, Reply};
use serde_json::Value;

use super::node::{Node, START};
use super::redis::FakeRedis;

const STEP: Millis = 10;
/// Two sync intervals at their default, which is the documented bound, and the time on the network.
pub const SPREAD: Millis = 600;
/// Long enough for an instance to count as disconnected.
pub const DISCONNECT: Millis = 3_500;
/// The longest pause between tries, a leader's lease, and the rounds that follow.
pub const RECONNECT: Millis = 4_000;
/// Long enough for the fleet to resolve an incident that no instance has.
pub const RESOLVE: Millis = 7_500;

/// What becomes of an instance's batches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Up,
    Down,
    LosesReplies,
    /// The call fails, and its batch reaches Redis later, when newer ones may have overtaken it.
    DeliversLate,
}

enum Packet {
    ToRedis { command: Vec<u8>, reply_to: Option<(usize, usize)> },
    ToNode { node: usize, job: usize, reply: Option<Reply> },
}

pub struct Rig {
    pub nodes: Vec<Node>,
    pub networks: Vec<Network>,
    /// For each instance, the time before which it gets no CPU.
    stalls: Vec<Millis>,
    pub redis: FakeRedis,
    /// The status and key of each alert that the webhook took.
    alerts: Vec<String>,
    /// By their time of arrival, then in the order of sending.
    packets: BTreeMap<(Millis, u64), Packet>,
    sent: u64,
    elapsed: Millis,
}

impl Rig {
    /// Three connected instances, which sync at different moments of the interval.
    pub fn new() -> Self {
        let mut rig = Self {
            nodes: vec![],
            networks: vec![],
            stalls: vec![],
            redis: FakeRedis::default(),
            alerts: vec![],
            packets: BTreeMap::new(),
            sent: 0,
            elapsed: 0,
        };
        for _ in 0..3 {
            rig.join();
            rig.pass(80);
        }
        rig.pass(SPREAD);
        assert_eq!(rig.each(Node::link_state), [LinkState::Connected; 3]);
        rig
    }

    pub fn join(&mut self) {
        self.nodes.push(Node::start(self.nodes.len() as u64, self.elapsed));
        self.networks.push(Network::Up);
        self.stalls.push(0);
    }

    pub fn each<T>(&self, read: impl Fn(&Node) -> T) -> Vec<T> {
        self.nodes.iter().map(read).collect()
    }

    /// What the webhook was told about one incident.
    pub fn alerts(&self, key: &str) -> Vec<&str> {
        self.alerts.iter().filter_map(|alert| alert.strip_suffix(key)).map(str::trim).collect()
    }

    pub fn disconnect(&mut self, node: usize) {
        self.networks[node] = Network::Down;
        self.pass(DISCONNECT);
        assert_eq!(self.nodes[node].link_state(), LinkState::Disconnected);
    }

    /// Mends every instance's network, and waits until they have caught up.
    pub fn reconnect(&mut self) {
        self.networks.fill(Network::Up);
        self.pass(RECONNECT);
    }

    /// As on a busy machine: the instance's clock runs on, but it gets no tick and no reply.
    pub fn stall(&mut self, node: usize, span: Millis) {
        self.stalls[node] = self.elapsed + span;
    }

    pub fn trap(&mut self, node: usize) {
        self.nodes[node].replace_vm();
        self.packets.retain(|_, packet| match packet {
            Packet::ToRedis { reply_to, .. } => {
                reply_to.take_if(|(sender, _)| *sender == node);
                true
            }
            Packet::ToNode { node: receiver, .. } => *receiver != node,
        });
    }

    pub fn pass(&mut self, span: Millis) {
        (0..span / STEP).for_each(|_| self.step());
    }

    /// Returns how long that took.
    pub fn pass_until(&mut self, condition: impl Fn(&Self) -> bool) -> Millis {
        let start = self.elapsed;
        while !condition(self) {
            assert!(self.elapsed < start + 60_000, "the condition never held");
            self.step();
        }
        self.elapsed - start
    }

    fn step(&mut self) {
        self.elapsed += STEP;
        for node in &mut self.nodes {
            (node.now.ms, node.now.unix_ms) = (node.now.ms + STEP, node.now.unix_ms + STEP);
        }
        let later = self.packets.split_off(&(self.elapsed + 1, 0));
        std::mem::replace(&mut self.packets, later).into_values().for_each(|packet| self.deliver(packet));
        for node in 0..self.nodes.len() {
            if self.stalls[node] <= self.elapsed {
                self.nodes[node].tick().into_iter().for_each(|(job, callout)| self.call(node, job, callout));
            }
        }
    }

    fn call(&mut self, node: usize, job: usize, callout: Callout) {
        let (command, answer) = (callout.request.body, |reply| Packet::ToNode { node, job, reply });
        if callout.cluster != "fusebox_redis" {
            let alert: Value = serde_json::from_slice(&command).unwrap();
            self.alerts.push(format!("{} {}", alert["status"], alert["key"]).replace('"', ""));
            return self.send(STEP, answer(Some(Reply::json(200, vec![]))));
        }
        // The model of Redis has no history, which these tests do not need.
        if memchr::memmem::find(&command, b":history:").is_some() {
            return self.send(STEP, answer(None));
        }
        // No batch would follow a load of the script that failed, so only `Down` stops that.
        let is_batch = memchr::memmem::find(&command, b"EVALSHA").is_some();
        match self.networks[node] {
            Network::Down => {}
            Network::LosesReplies if is_batch => self.send(STEP, Packet::ToRedis { command, reply_to: None }),
            Network::DeliversLate if is_batch => self.send(1_500, Packet::ToRedis { command, reply_to: None }),
            _ => return self.send(STEP, Packet::ToRedis { command, reply_to: Some((node, job)) }),
        }
        self.send(2 * STEP, answer(None));
    }

    fn deliver(&mut self, packet: Packet) {
        match packet {
            Packet::ToRedis { command, reply_to } => {
                let reply = Some(Reply::json(200, self.redis.serve(&command, START + self.elapsed)));
                if let Some((node, job)) = reply_to {
                    self.send(STEP, Packet::ToNode { node, job, reply });
                }
            }
            Packet::ToNode { node, .. } if self.stalls[node] > self.elapsed => self.send(STEP, packet),
            Packet::ToNode { node, job, reply } => self.nodes[node].end_callout(job, reply),
        }
    }

    fn send(&mut self, delay: Millis, packet: Packet) {
        self.sent += 1;
        self.packets.insert((self.elapsed + delay, self.sent), packet);
    }
}
