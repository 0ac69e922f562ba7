//! Where one exchange's request has gone, which decides the carrier of its next attempt.
//!
//! A whole reply's first attempt goes direct, which is the cheapest way. Streams and hedged requests take the pipe, and
//! their attempts take lanes, as do all later ones. Where Envoy has no such listeners, callouts stand in.

use super::action::{Action, Carrier, LaneId};
use super::lanes;
use super::pipe;
use crate::exchange::context::EventContext;
use crate::exchange::request::ClientRequest;
use crate::syntax::http::Headers;

#[derive(Default)]
pub(crate) struct Transport {
    stage: TransportStage,
    /// The response is written to the pipe, and does not come from a carrier.
    is_piped: bool,
    /// The headers that make a lane's span a child of the request's.
    pub trace_context: Headers,
}

#[derive(Clone, Copy, Default)]
enum TransportStage {
    /// The client's request has not gone to the router yet.
    #[default]
    Unrouted,
    OpeningPipe,
    /// Each attempt gets a lane. They are opened one at a time.
    Lanes(NextLane),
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
pub(crate) enum EdgeResponse {
    /// The reply on this carrier.
    Reply(Carrier),
    /// An error in place of the response that the exchange was to write.
    PipeFailed,
    /// Envoy's own answer to a request that was still waiting.
    Local,
}

impl Transport {
    pub(crate) fn is_piped(&self) -> bool {
        self.is_piped
    }

    /// Opens the pipe where the request needs one. A stream gets it even while it waits, for its keep-alives.
    /// A traced request needs it because only a lane can have a span of its own, and a dear one because only a
    /// lane shows whether a reply had begun when it broke.
    pub(crate) fn prepare(&mut self, client: &ClientRequest, may_hedge: bool, actions: &mut Vec<Action>) {
        let wants_pipe = client.body.is_stream() || may_hedge || client.is_traced() || client.body.is_dear();
        if wants_pipe && client.gateway.topology().has_pipe && matches!(self.stage, TransportStage::Unrouted) {
            self.stage = TransportStage::OpeningPipe;
            actions.push(pipe::open(client));
        }
    }

    /// `None` if the attempt must wait for the pipe or a lane to open.
    pub(crate) fn choose(
        &mut self,
        client: &ClientRequest,
        has_other_target: bool,
        cx: &mut EventContext,
    ) -> Option<Carrier> {
        let may_hedge = client.may_be_hedged() && has_other_target;
        self.prepare(client, may_hedge, &mut cx.actions);
        match self.stage {
            TransportStage::Unrouted => {
                let has_lanes = client.gateway.topology().has_pipe;
                self.stage =
                    if has_lanes { TransportStage::Lanes(NextLane::Unasked) } else { TransportStage::Callouts };
                Some(Carrier::Direct)
            }
            TransportStage::OpeningPipe | TransportStage::Lanes(NextLane::Opening) => None,
            TransportStage::Lanes(NextLane::Unasked) => {
                self.stage = TransportStage::Lanes(NextLane::Opening);
                cx.actions.push(lanes::open(client, &self.trace_context));
                None
            }
            TransportStage::Lanes(NextLane::Open(lane)) => {
                self.stage = TransportStage::Lanes(NextLane::Unasked);
                Some(Carrier::Lane(lane))
            }
            TransportStage::Callouts => Some(Self::callout(cx)),
        }
    }

    /// The one carrier that goes on by itself when nobody wants its reply.
    pub(crate) fn callout(cx: &mut EventContext) -> Carrier {
        Carrier::Callout(cx.worker.rng.u32(..))
    }

    /// False if the exchange waits for no pipe.
    pub(crate) fn pipe_opened(&mut self) -> bool {
        let is_awaited = matches!(self.stage, TransportStage::OpeningPipe);
        if is_awaited {
            self.stage = TransportStage::Lanes(NextLane::Unasked);
            self.is_piped = true;
        }
        is_awaited
    }

    pub(crate) fn lane_opened(&mut self, lane: LaneId) {
        if let TransportStage::Lanes(next) = &mut self.stage {
            *next = NextLane::Open(lane);
        }
    }

    /// Closes the lane that has just opened, unless an attempt has taken it.
    pub(crate) fn surplus(&mut self, lane: LaneId) -> Option<Action> {
        match &mut self.stage {
            TransportStage::Lanes(next @ NextLane::Open(_)) => *next = NextLane::Unasked,
            TransportStage::Lanes(_) => return None,
            _ => {}
        }
        Self::close(Carrier::Lane(lane))
    }

    pub(crate) fn lanes_failed(&mut self) {
        self.stage = TransportStage::Callouts;
    }

    /// Ends the carrier of an attempt that has left the table, where Envoy would not do so by itself.
    pub(crate) fn close(carrier: Carrier) -> Option<Action> {
        carrier.lane().map(|_| Action::Cut(carrier))
    }

    pub(crate) fn edge_response(&mut self) -> EdgeResponse {
        let was_piped = std::mem::take(&mut self.is_piped);
        let response = match self.stage {
            _ if was_piped => EdgeResponse::PipeFailed,
            TransportStage::Lanes(_) | TransportStage::Callouts => return EdgeResponse::Reply(Carrier::Direct),
            TransportStage::Unrouted => EdgeResponse::Local,
            TransportStage::OpeningPipe => EdgeResponse::PipeFailed,
        };
        self.stage = TransportStage::Callouts;
        response
    }
}
