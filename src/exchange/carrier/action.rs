//! The carriers by name, and what an exchange asks the filters to do with them.

use crate::syntax::draft::Draft;
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Outbound, Reply};

/// One request to an internal listener, which carries one attempt.
pub(crate) type LaneId = u32;
pub(crate) type CalloutId = u32;

/// What moves one attempt's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    /// The client's own request, through the router. There is only one.
    Direct,
    /// A request to the lanes listener, which a callout opened.
    Lane(LaneId),
    Callout(CalloutId),
}

/// How the filters should read a carrier's response body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// Hold it, and report it once it is complete.
    Whole,
    /// Hold it, and report each new piece.
    Pieces,
    Discard,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Replace the client's request and let it go to the router: to a provider or the pipe.
    Route(Outbound),
    SendOnLane(LaneId, Outbound),
    SendCallout(CalloutId, Callout),
    /// Let the response that the edge holds go to the client, with these headers.
    Release(Headers),
    /// Send a stream's headers. Without a pipe, all of its bytes go through `Exchange::forward` from now on.
    ReleaseStream(Headers),
    /// Answer the client with this, in place of whatever the edge holds.
    Reply(Reply),
    /// Reset the provider's side of a stream. The client is reset too, unless the carrier survives a reset.
    Cut(Carrier),
    /// Send a stream's last bytes: to the pipe, or after what the edge holds.
    EndStream(Vec<u8>),
    /// Send the next bytes of a stream to the pipe.
    Write(Vec<u8>),
    ResetClient,
    /// Make the callout that opens a lane.
    OpenLane(Callout),
    /// Set attributes of a lane's span, or of the request's. An empty value leaves one out.
    Annotate(Option<LaneId>, Vec<(&'static str, String)>),
    /// Give its body to the request that has just been sent without one: on a lane, or the client's own.
    AddBody(Option<LaneId>, Draft),
}

impl Action {
    /// The lane that this acts on. All other actions, callouts aside, act on the client's stream.
    pub(crate) fn lane(&self) -> Option<LaneId> {
        match self {
            Self::SendOnLane(lane, _) | Self::Cut(Carrier::Lane(lane)) => Some(*lane),
            Self::Annotate(lane, _) | Self::AddBody(lane, _) => *lane,
            _ => None,
        }
    }

    /// Whether it still has something to act on after the client has gone.
    pub(crate) fn outlives_client(&self) -> bool {
        match self {
            Self::Cut(carrier) => carrier.lane().is_some(),
            Self::Annotate(lane, _) => lane.is_some(),
            _ => false,
        }
    }
}
