//! Where one exchange's request has gone, which decides the carrier of its next attempt.
//!
//! Whole replies go direct and then by callout, which is the cheapest way. Streams and hedged requests go through the
//! relay where there is one, since any attempt can stream and be cancelled there.

use super::action::{Action, Carrier, LaneId};
use super::relay::{self, COMMITTED_HEADER};
use crate::exchange::request::ClientRequest;
use crate::wire::{self, Headers};

#[derive(Default)]
pub enum Transport {
    /// The client's request has not gone to the router yet.
    #[default]
    Unrouted,
    /// The router is opening lanes. The spare ones wait for an attempt.
    Relay { spare: Vec<LaneId> },
    /// A lane has been committed, and its response is on its way to the edge.
    Committing,
    /// The client's request is spent, so only callouts are left.
    Callouts,
}

/// What the response headers that reach the edge are.
pub enum EdgeResponse {
    /// The reply on this carrier.
    Reply(Carrier),
    /// The start of the stream that was committed.
    Committed,
    /// Envoy's error, because the committed lane was reset on its way.
    CommitLost,
    /// Envoy's error, because the router has given up on the relay.
    RelayFailed,
    /// Envoy's own answer to a request that was still waiting.
    Local,
}

impl Transport {
    /// `None` if the attempt must wait for `lane_opened`.
    pub fn choose(
        &mut self,
        client: &ClientRequest,
        request_id: &str,
        attempts_left: u64,
        rng: &mut fastrand::Rng,
        actions: &mut Vec<Action>,
    ) -> Option<Carrier> {
        let may_hedge = client.route.config.hedge_after.is_some() && attempts_left > 0;
        match self {
            Self::Unrouted if client.gateway.topology().has_relay && (client.body.is_stream() || may_hedge) => {
                *self = Self::Relay { spare: Vec::new() };
                actions.push(relay::open(client, request_id, attempts_left));
                None
            }
            Self::Unrouted => {
                *self = Self::Callouts;
                Some(Carrier::Direct)
            }
            Self::Relay { spare } => (!spare.is_empty()).then(|| Carrier::Lane(spare.remove(0))),
            Self::Committing | Self::Callouts => Some(Carrier::Callout(rng.u32(..))),
        }
    }

    pub fn lane_opened(&mut self, lane: LaneId) {
        if let Self::Relay { spare } = self {
            spare.push(lane);
        }
    }

    pub fn lane_closed(&mut self, lane: LaneId) {
        if let Self::Relay { spare } = self {
            spare.retain(|other| *other != lane);
        }
    }

    pub fn carrier_of(lane: LaneId) -> Carrier {
        Carrier::Lane(lane)
    }

    /// Frees the carrier of an attempt that failed before any output.
    pub fn abandon(&self, carrier: Carrier) -> Option<Action> {
        match (self, carrier) {
            (Self::Relay { .. }, Carrier::Lane(lane)) => Some(Action::AbandonLane(lane)),
            _ => None,
        }
    }

    /// Makes this carrier's stream the client's. `None` if its headers are at the edge already.
    pub fn commit(&mut self, carrier: Carrier) -> Option<Action> {
        let Carrier::Lane(lane) = carrier else { return None };
        *self = Self::Committing;
        Some(Action::CommitLane(lane))
    }

    pub fn edge_response(&mut self, headers: &Headers) -> EdgeResponse {
        match std::mem::replace(self, Self::Callouts) {
            Self::Unrouted => EdgeResponse::Local,
            Self::Relay { .. } => EdgeResponse::RelayFailed,
            Self::Committing if wire::header(headers, COMMITTED_HEADER).is_some() => EdgeResponse::Committed,
            Self::Committing => EdgeResponse::CommitLost,
            Self::Callouts => EdgeResponse::Reply(Carrier::Direct),
        }
    }
}
