//! The carriers by name, and what an exchange asks the runtime to do with them.

use crate::gateway::{Callout, Outbound, Reply};
use crate::wire::Headers;

/// One request to the relay listener. Each retry by the outer router opens another.
pub type LaneId = u32;
pub type CalloutId = u32;

/// What moves one attempt's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The client's own request, through the router. There is only one.
    Direct,
    Lane(LaneId),
    Callout(CalloutId),
}

/// How the runtime should read a carrier's response body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Hold it, and report it once it is complete.
    Whole,
    /// Hold it, and report each new piece.
    Pieces,
    Discard,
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
    /// Reset the provider's side of a stream. The client is reset too, unless the carrier survives a reset.
    Cut(Carrier),
    /// Append these bytes to a stream whose end the edge holds, and let it end.
    EndStream(Vec<u8>),
}

impl Action {
    /// The lane that this acts on. All other actions, callouts aside, act on the client's stream.
    pub(crate) fn lane(&self) -> Option<LaneId> {
        match self {
            Self::SendOnLane(lane, _)
            | Self::AbandonLane(lane)
            | Self::CommitLane(lane)
            | Self::Cut(Carrier::Lane(lane)) => Some(*lane),
            _ => None,
        }
    }
}
