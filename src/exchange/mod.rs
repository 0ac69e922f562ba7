//! One request's life. Events and time go in, actions come out, and each call is settled exactly once.
//!
//! `door` and `intake` admit a request. `seek` makes calls, over the carriers that `transport` picks, until `answer`
//! finds output in one. `stream` forwards it and has a broken one finished. `settle` ends each call.

mod action;
mod alerts;
mod answer;
mod door;
mod fleet;
mod gateway;
mod intake;
mod job;
mod operator;
mod plan;
mod receipt;
mod refusal;
mod seek;
mod settle;
mod stream;
mod transport;

use std::rc::Rc;

pub use action::{
    Action, COMMITTED_HEADER, Callout, CalloutId, Carrier, EXCHANGE_HEADER, LaneId, Outbound, Reading, Reply, Turn,
    pair,
};
pub use alerts::Alerter;
pub use door::{Reception, receive};
pub use gateway::Gateway;
pub use intake::{Intake, Refused};
pub use job::{Job, all_jobs};
pub use receipt::Receipt;
pub use stream::Forwarded;

use self::gateway::RouteHandle;
use self::intake::{Admitted, Client};
use self::plan::{Candidate, Plan};
use self::seek::Hedge;
use self::settle::{Setback, health_after_silence};
use self::stream::Stream;
use self::transport::Transport;
use crate::config::{Millis, Target};
use crate::policy::Reason;
use crate::state::{Health, HeldBytes, Outcome, Permit, Reservation};
use crate::wire::{Failure, Gate, Headers, Request};

pub struct Exchange {
    gateway: Rc<Gateway>,
    route: Rc<RouteHandle>,
    client: Client,
    request: Request,
    held: HeldBytes,
    reservation: Option<Reservation>,
    receipt: Receipt,
    plan: Plan,
    transport: Transport,
    hedge: Hedge,
    phase: Phase,
    /// For the current search: the first output, or the rest of a stream.
    deadline: Millis,
    /// Calls that have given no output yet: one, or two in a hedge.
    calls: Vec<Call>,
    /// Callouts that nobody waits for. They still occupy the provider, so they keep their slots until they end.
    orphans: Vec<Call>,
    calls_made: u32,
    /// A provider's verdict that it cannot take this request, to pass on if no other target does better.
    verdict: Option<Reply>,
}

enum Phase {
    /// Nothing has gone to the client.
    Seeking,
    Streaming(Box<Stream>),
    Done,
}

/// One attempt at one target.
struct Call {
    candidate: Candidate,
    permit: Permit,
    /// `None` until the outer router opens a lane for it.
    carrier: Option<Carrier>,
    began: Millis,
    /// When to leave it for want of a first token, if another target is usable by then.
    impatient_at: Option<Millis>,
    gives_up_at: Millis,
    head: Option<ResponseHead>,
    gate: Option<Gate>,
}

struct ResponseHead {
    status: u16,
    headers: Headers,
}

impl Call {
    fn target(&self) -> &Target {
        &self.candidate.target.config
    }

    fn wake_at(&self) -> Millis {
        self.impatient_at.map_or(self.gives_up_at, |at| at.min(self.gives_up_at))
    }
}

impl Exchange {
    fn start(intake: Intake, admitted: Admitted, turn: &mut Turn) -> Self {
        let Intake { gateway, client, receipt, held } = intake;
        let Admitted { request, route, plan, reservation } = admitted;
        let mut exchange = Self {
            deadline: turn.now.ms + route.config.deadline,
            hedge: Hedge::of(&route.config),
            transport: Transport::default(),
            phase: Phase::Seeking,
            calls: Vec::new(),
            orphans: Vec::new(),
            calls_made: 0,
            verdict: None,
            gateway,
            route,
            client,
            request,
            held,
            reservation,
            receipt,
            plan,
        };
        exchange.advance(turn);
        exchange
    }

    pub fn id(&self) -> u64 {
        self.plan.id
    }

    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub fn calls_made(&self) -> u32 {
        self.calls_made
    }

    /// Whether it expects no more events.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Done) && self.orphans.is_empty()
    }

    /// Whether the tenant's account has been given the real cost.
    pub fn has_settled(&self) -> bool {
        self.reservation.is_none()
    }

    /// When `tick` is next due. An earlier tick does no harm.
    pub fn wake_at(&self) -> Option<Millis> {
        let searching = self.is_searching().then_some(self.deadline);
        let stream = self.stream().and_then(Stream::wake_at);
        let calls = self.calls.iter().chain(&self.orphans).map(Call::wake_at);
        calls.chain(self.plan.wake_at()).chain(self.hedge_at()).chain(searching).chain(stream).min()
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        self.expire_calls(turn);
        self.watch_stream(turn);
        self.advance(turn);
    }

    /// The client's request has ended, whether it was answered or not. `details` gives Envoy's response code details.
    pub fn request_ended(&mut self, details: impl FnOnce() -> Vec<u8>, turn: &mut Turn) {
        if !self.receipt.is_concluded()
            && let Some(reason) = Setback::behind_details(&details())
        {
            self.lose_direct_call(reason, turn);
        }
        self.conclude(Outcome::Cancelled, Receipt::CLIENT_LEFT, None, turn);
        self.abandon_stream(turn);
        if let Some(stream) = self.stream_mut() {
            stream.release_slot(turn.now);
        }
        for call in std::mem::take(&mut self.calls) {
            let health = match self.hides_progress(&call) {
                true => Health::Unknown,
                false => health_after_silence(call.target(), call.began, turn.now.ms),
            };
            self.cancel(call, health, turn);
        }
        self.phase = Phase::Done;
        self.advance(turn);
    }

    /// A direct response broke after its headers. Envoy has told the client itself, so there is only the count to keep.
    fn lose_direct_call(&mut self, reason: Reason, turn: &mut Turn) {
        if let Some(call) = self.take_call(Carrier::Direct) {
            self.record_failure(call, Setback::of(reason), turn);
        }
        self.break_stream(Failure::BROKEN, true, turn);
        match self.stream() {
            Some(_) => self.conclude(Outcome::Failed, 200, Some("stream_broken"), turn),
            None => self.conclude(Outcome::Failed, if reason == Reason::Timeout { 504 } else { 503 }, None, turn),
        }
    }

    fn stream(&self) -> Option<&Stream> {
        match &self.phase {
            Phase::Streaming(stream) => Some(stream),
            _ => None,
        }
    }

    fn is_searching(&self) -> bool {
        matches!(self.phase, Phase::Seeking) || self.stream().is_some_and(Stream::awaits_rest)
    }

    fn take_call(&mut self, carrier: Carrier) -> Option<Call> {
        take(&mut self.calls, |call| call.carrier == Some(carrier))
    }

    fn conclude(&mut self, outcome: Outcome, status: u16, code: Option<&'static str>, turn: &mut Turn) {
        self.plan.stop_waiting(turn);
        self.earn_hedges(turn);
        self.receipt.conclude(&self.gateway, outcome, status, code, turn);
    }
}

fn take(calls: &mut Vec<Call>, wanted: impl Fn(&Call) -> bool) -> Option<Call> {
    calls.iter().position(wanted).map(|position| calls.remove(position))
}
