//! Calls to `fusebox run`, which has the files. A module has no file system.

use crate::config::Millis;
use crate::store::LeaderLease;
use crate::syntax::message::{Callout, Outbound, pair};

const CLUSTER: &str = "fusebox_state";
const TIMEOUT: Millis = 5_000;

pub(super) const LEADER: LeaderLease = LeaderLease("fusebox/duty/save");

pub(super) fn call_command(method: &str, path: &str, token: &str, body: Vec<u8>) -> Callout {
    let headers =
        vec![pair(":method", method), pair(":path", path), pair(":authority", CLUSTER), pair("authorization", token)];
    Callout { cluster: CLUSTER.to_owned(), request: Outbound { headers, body }, timeout: TIMEOUT }
}
