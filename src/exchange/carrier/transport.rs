//! Where one exchange's request has gone, which decides the carrier of its next attempt.
//!
//! A whole reply's first attempt goes direct, which is the cheapest way. Streams and hedged requests take the pipe, and
//! their attempts take lanes, as do all later ones. Where Envoy has no such listeners, the relay and callouts stand in.

use super::action::{Action, Carrier, LaneId};
use super::relay::{self, COMMITTED_HEADER};
use super::{lanes, pipe};
use crate::exchange::context::EventContext;
use crate::exchange::request::ClientRequest;
use crate::wire::{self, Headers};

#[derive(Default)]
pub struct Transport {
    stage: TransportStage,
    /// The response is written to the pipe, and does not come from a carrier.
    is_piped: bool,
    /// The headers that make a lane's span a child of the request's.
    pub trace_context: Headers,
}

#[derive(Default)]
enum TransportStage {
    /// The client's request has not gone to the router yet.
    #[default]
    Unrouted,
    OpeningPipe,
    /// Each attempt gets a lane. They are opened one at a time.
    Lanes(NextLane),
    /// The router is opening lanes on the relay. The spare ones wait for an attempt.
    Relay {
        spare: Vec<LaneId>,
    },
    /// A lane of the relay has been committed, and its response is on its way to the edge.
    Committing,
    /// Only plain callouts are left.
    Callouts,
}

#[derive(Clone, Copy)]
enum NextLane {
    Unasked,
    Opening,
    Open(LaneId),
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
    /// An error in place of the response that the exchange was to write.
    PipeFailed,
    /// Envoy's own answer to a request that was still waiting.
    Local,
}

impl Transport {
    pub fn is_piped(&self) -> bool {
        self.is_piped
    }

    /// Opens the pipe where the request needs one. A stream gets it even while it waits, for its keep-alives.
    /// A traced request needs it because only a lane can have a span of its own.
    pub fn prepare(&mut self, client: &ClientRequest, may_hedge: bool, actions: &mut Vec<Action>) {
        let needs_pipe =
            client.gateway.topology().has_pipe && (client.body.is_stream() || may_hedge || client.is_traced());
        if needs_pipe && matches!(self.stage, TransportStage::Unrouted) {
            self.stage = TransportStage::OpeningPipe;
            actions.push(pipe::open(client));
        }
    }

    /// `None` if the attempt must wait for the pipe or a lane to open.
    pub fn choose(
        &mut self,
        client: &ClientRequest,
        request_id: &str,
        attempts_left: u64,
        cx: &mut EventContext,
    ) -> Option<Carrier> {
        let (topology, may_hedge) =
            (client.gateway.topology(), client.route.config.hedge_after.is_some() && attempts_left > 0);
        self.prepare(client, may_hedge, &mut cx.actions);
        match &mut self.stage {
            TransportStage::Unrouted if topology.has_relay && (client.body.is_stream() || may_hedge) => {
                self.stage = TransportStage::Relay { spare: Vec::new() };
                cx.actions.push(relay::open(client, request_id, attempts_left));
                None
            }
            stage @ TransportStage::Unrouted => {
                *stage =
                    if topology.has_pipe { TransportStage::Lanes(NextLane::Unasked) } else { TransportStage::Callouts };
                Some(Carrier::Direct)
            }
            TransportStage::OpeningPipe | TransportStage::Lanes(NextLane::Opening) => None,
            TransportStage::Lanes(next @ NextLane::Unasked) => {
                *next = NextLane::Opening;
                cx.actions.push(lanes::open(client, &self.trace_context));
                None
            }
            &mut TransportStage::Lanes(NextLane::Open(lane)) => {
                self.stage = TransportStage::Lanes(NextLane::Unasked);
                Some(Carrier::CalloutLane(lane))
            }
            TransportStage::Relay { spare } => (!spare.is_empty()).then(|| Carrier::Lane(spare.remove(0))),
            TransportStage::Committing | TransportStage::Callouts => Some(Carrier::Callout(cx.worker.rng.u32(..))),
        }
    }

    /// False if the exchange waits for no pipe.
    pub fn pipe_opened(&mut self) -> bool {
        let is_awaited = matches!(self.stage, TransportStage::OpeningPipe);
        if is_awaited {
            (self.stage, self.is_piped) = (TransportStage::Lanes(NextLane::Unasked), true);
        }
        is_awaited
    }

    pub fn lane_opened(&mut self, lane: LaneId) {
        match &mut self.stage {
            TransportStage::Relay { spare } => spare.push(lane),
            TransportStage::Lanes(next) => *next = NextLane::Open(lane),
            _ => {}
        }
    }

    /// Closes the lane that has just opened, unless an attempt has taken it.
    pub fn surplus(&mut self, lane: LaneId) -> Option<Action> {
        match &mut self.stage {
            TransportStage::Lanes(next @ NextLane::Open(_)) => *next = NextLane::Unasked,
            TransportStage::Lanes(_) => return None,
            _ => {}
        }
        Self::close(Carrier::CalloutLane(lane))
    }

    pub fn lanes_failed(&mut self) {
        self.stage = TransportStage::Callouts;
    }

    pub fn lane_closed(&mut self, lane: LaneId) {
        if let TransportStage::Relay { spare } = &mut self.stage {
            spare.retain(|other| *other != lane);
        }
    }

    pub fn relay_carrier(lane: LaneId) -> Carrier {
        Carrier::Lane(lane)
    }

    /// Frees the carrier of an attempt that failed before any output.
    pub fn abandon(&self, carrier: Carrier) -> Option<Action> {
        match (&self.stage, carrier) {
            (TransportStage::Relay { .. }, Carrier::Lane(lane)) => Some(Action::AbandonLane(lane)),
            _ => None,
        }
    }

    /// Ends the carrier of an attempt that has left the table, where Envoy would not do so by itself.
    pub fn close(carrier: Carrier) -> Option<Action> {
        matches!(carrier, Carrier::CalloutLane(_)).then_some(Action::Cut(carrier))
    }

    /// Makes this carrier's stream the client's. `None` if its headers can be sent at once.
    pub fn commit(&mut self, carrier: Carrier) -> Option<Action> {
        let Carrier::Lane(lane) = carrier else { return None };
        self.stage = TransportStage::Committing;
        Some(Action::CommitLane(lane))
    }

    pub fn edge_response(&mut self, headers: &Headers) -> EdgeResponse {
        let response = match self.stage {
            _ if std::mem::take(&mut self.is_piped) => EdgeResponse::PipeFailed,
            TransportStage::Lanes(_) | TransportStage::Callouts => return EdgeResponse::Reply(Carrier::Direct),
            TransportStage::Unrouted => EdgeResponse::Local,
            TransportStage::OpeningPipe => EdgeResponse::PipeFailed,
            TransportStage::Relay { .. } => EdgeResponse::RelayFailed,
            TransportStage::Committing if wire::header(headers, COMMITTED_HEADER).is_some() => EdgeResponse::Committed,
            TransportStage::Committing => EdgeResponse::CommitLost,
        };
        self.stage = TransportStage::Callouts;
        response
    }
}
