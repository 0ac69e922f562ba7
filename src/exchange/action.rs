//! What an exchange asks of the shell, and what it is given to work with.

use crate::config::Millis;
use crate::policy::Now;
use crate::state::Worker;
use crate::wire::Headers;

/// Names the Envoy cluster, for a `cluster_header` route.
pub const CLUSTER_HEADER: &str = "x-fusebox-cluster";
/// Sends a request to the relay, and tells the attempt role whose it is.
pub const EXCHANGE_HEADER: &str = "x-fusebox-exchange";
/// The outer router retries every response of the relay that lacks this.
pub const COMMITTED_HEADER: &str = "x-fusebox-committed";
/// Dropped in, a provider's host and path travel under this prefix, so that the user's virtual host still matches.
pub const DROP_IN_PREFIX: &str = "/.fusebox/";

/// One request to the relay listener. Each retry by the outer router opens another.
pub type LaneId = u32;
pub type CalloutId = u32;

/// What moves one call's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The client's own request, through the router. There is only one.
    Direct,
    Lane(LaneId),
    /// Its reply arrives whole, and it cannot be cancelled.
    Callout(CalloutId),
}

/// How the shell should read a carrier's response body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Hold it, and report it once it is complete.
    Whole,
    /// Hold it, and report each new piece.
    Pieces,
    Discard,
}

#[derive(Debug)]
pub struct Outbound {
    /// With the pseudo-headers.
    pub headers: Headers,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub struct Callout {
    pub cluster: String,
    pub request: Outbound,
    pub timeout: Millis,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub enum Action {
    /// Replace the client's request and let it go to the router: to a provider, or to the relay.
    Route(Outbound),
    SendOnLane(LaneId, Outbound),
    SendCallout(CalloutId, Callout),
    /// End the lane without the mark, so that the outer router opens another.
    AbandonLane(LaneId),
    /// Mark the lane's response and let it flow to the edge.
    CommitLane(LaneId),
    /// Let the response that the edge holds go to the client, with these headers.
    Release(Headers),
    /// The same for a stream, all of whose bytes go through `Exchange::forward` from now on.
    ReleaseStream(Headers),
    /// Answer the client with this, in place of whatever the edge holds.
    Reply(Reply),
    /// Reset the provider's side of a stream. Through a lane the edge then sees a clean end; directly, the client is reset too.
    Cut(Carrier),
    /// Append these bytes to a stream whose end the edge holds, and let it end.
    EndStream(Vec<u8>),
}

/// One event's time, the worker's state, and the actions that the event leads to.
pub struct Turn<'w> {
    pub now: Now,
    pub worker: &'w mut Worker,
    pub actions: Vec<Action>,
}

impl<'w> Turn<'w> {
    pub fn new(worker: &'w mut Worker, now: Now) -> Self {
        Self { now, worker, actions: Vec::new() }
    }
}

pub fn pair(name: &str, value: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (name.to_owned(), value.into())
}

impl Reply {
    pub fn json(status: u16, body: Vec<u8>) -> Self {
        Self { status, headers: vec![pair("content-type", "application/json")], body }
    }
}
