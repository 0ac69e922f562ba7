//! A stream that has begun: forwarding it, noticing that it broke, and having another target finish it.

use super::action::{Action, Carrier, LaneId, Turn};
use super::answer::Answerer;
use super::settle::{Consequence, Setback, health_after_silence};
use super::transport::Transport;
use super::{Call, Exchange, Phase};
use crate::config::{Fault, Millis, Nanos, Resume, Timeouts};
use crate::policy::breaker::Circuit;
use crate::policy::{Now, Reason, cost};
use crate::state::{Health, Outcome, Permit};
use crate::wire::{Failure, Flow, Forwarder, Headers, NoRest, Sent, Usage};

/// How long a provider may keep its response open after its stream has finished or broken.
const LINGER: Millis = 2_000;
/// How long the usage and the last event may take after the finish.
const LONGEST_EPILOGUE: Millis = 10_000;
/// A probe's stream that has flowed this long has succeeded. Waiting for its end would prolong the outage by a whole answer.
const PROVES_RECOVERY: Millis = 5_000;
/// Less than this cannot have filled the buffers to a client, so a silence after it is the provider's.
const FILLS_NO_BUFFER: u64 = 128 << 10;

/// What goes to the client for one piece of a stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Forwarded {
    /// `None` leaves the piece as it is.
    pub replacement: Option<Vec<u8>>,
    /// Keep the response open at its end, until `Action::EndStream`.
    pub hold: bool,
    /// The provider finished its answer, so nothing is lost if no replacement can be made.
    pub is_complete: bool,
}

pub(super) struct Stream {
    forwarder: Forwarder,
    first: Answerer,
    pub carrier: Carrier,
    /// Once its call is settled, the slot stays taken until the provider's response has ended.
    pub slot: Option<Permit>,
    stage: Stage,
    /// Bytes that the attempt role let through, and bytes that reached the edge. A gap means a slow client.
    relayed: u64,
    received: u64,
    first_output_at: Millis,
    last_output_at: Millis,
    /// When to stop waiting for the provider's next bytes, or for its end.
    cut_at: Option<Millis>,
    end: End,
}

enum Stage {
    Flowing(Box<Call>),
    AwaitingRest,
    /// With the last bytes for the client, until they can be sent.
    Closing(Vec<u8>),
}

/// The end of the provider's response, at the edge.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    NotSeen,
    Held,
    Passed,
}

impl Stream {
    pub fn is_flowing(&self) -> bool {
        matches!(self.stage, Stage::Flowing(_))
    }

    pub fn awaits_rest(&self) -> bool {
        matches!(self.stage, Stage::AwaitingRest)
    }

    pub fn sent(&self) -> Option<&Sent> {
        self.forwarder.sent()
    }

    pub fn wake_at(&self) -> Option<Millis> {
        self.cut_at
    }

    pub fn release_slot(&mut self, now: Now) {
        if let Some(permit) = self.slot.take() {
            permit.release(now);
        }
    }

    /// Returns what to forward in place of the piece.
    fn feed(&mut self, piece: &[u8], end: bool, turn: &mut Turn) -> Option<Vec<u8>> {
        let (target, now, outputs) = (&self.first.target, turn.now.ms, self.forwarder.output_events());
        self.received += piece.len() as u64;
        let replacement =
            self.forwarder.feed(&target.config.provider, piece, end, &|usage| cost::at(&target.config, usage));
        if self.forwarder.output_events() > outputs {
            self.last_output_at = now;
            target.state.note_output(turn.now);
            if let (Stage::Flowing(call), Circuit::HalfOpen) = (&mut self.stage, self.first.circuit)
                && now >= self.first_output_at + PROVES_RECOVERY
            {
                call.permit.report(Health::Good, &mut turn.worker.rng, turn.now);
            }
        }
        // Keep-alives put off `idle`, but not for ever.
        let Timeouts { idle, response, .. } = target.config.timeouts;
        let is_epilogue = self.carrier != Carrier::Direct && self.forwarder.all_finished();
        let longest_gap = if is_epilogue { LONGEST_EPILOGUE } else { response.max(idle) };
        self.cut_at = Some((now + idle).min(self.last_output_at + longest_gap));
        replacement
    }

    /// Whether a silence may come from a client that does not read, rather than from the provider.
    fn may_be_held_up(&self) -> bool {
        if self.carrier == Carrier::Direct { self.received >= FILLS_NO_BUFFER } else { self.relayed > self.received }
    }

    fn take_call(&mut self, next: Stage) -> Option<Call> {
        match std::mem::replace(&mut self.stage, next) {
            Stage::Flowing(call) => Some(*call),
            _ => None,
        }
    }
}

impl Setback {
    pub(super) fn of_broken_stream(failure: Failure, usage: Usage) -> Self {
        let setback = Self::from(failure, 200);
        let reason = if setback.reason == Reason::ProviderError { Reason::BrokenStream } else { setback.reason };
        Self { reason, usage: Some(usage), ..setback }
    }
}

impl Exchange {
    pub(super) fn begin_stream(&mut self, call: Call, turn: &mut Turn) {
        let (first, carrier) = (Answerer::of(&call), call.carrier.unwrap_or(Carrier::Direct));
        first.target.state.stats.first_token.record(turn.now.ms.saturating_sub(call.began));
        first.target.state.note_output(turn.now);
        self.receipt.first_token_ms = Some(turn.now.ms.saturating_sub(self.receipt.began.ms));
        self.receipt.target = Some(call.target().name.clone());
        self.plan.stop_waiting(turn);
        self.plan.narrow(|target| target.resume != Resume::Off);
        self.transport = Transport::Callouts;
        let action = match (carrier, &call.head) {
            (Carrier::Lane(lane), _) => Action::CommitLane(lane),
            (_, head) => self.release(head.as_ref().map(|head| head.headers.clone()).unwrap_or_default(), &first, turn),
        };
        turn.actions.push(action);
        let keep_text = self.route.config.resume && self.plan.calls_left() > 0 && self.request.is_resumable();
        self.phase = Phase::Streaming(Box::new(Stream {
            forwarder: Forwarder::new(&self.request, keep_text),
            cut_at: Some(turn.now.ms + call.target().timeouts.idle),
            stage: Stage::Flowing(Box::new(call)),
            slot: None,
            relayed: 0,
            received: 0,
            first_output_at: turn.now.ms,
            last_output_at: turn.now.ms,
            end: End::NotSeen,
            first,
            carrier,
        }));
    }

    pub(super) fn release_relayed_stream(&mut self, headers: Headers, turn: &mut Turn) {
        let action = self.stream().map(|stream| self.release(headers, &stream.first, turn));
        turn.actions.extend(action);
    }

    /// The lane was reset between its commit and the edge. The client has seen nothing, so the search goes on.
    pub(super) fn lose_relayed_stream(&mut self, turn: &mut Turn) {
        let call = self.stream_mut().and_then(|stream| stream.take_call(Stage::AwaitingRest));
        if let Some(call) = call {
            self.phase = Phase::Seeking;
            self.fail(call, Setback::of(Reason::Reset), turn);
        }
    }

    /// A length would forbid changing the stream or adding to it.
    fn release(&self, mut headers: Headers, first: &Answerer, turn: &Turn) -> Action {
        headers.retain(|(name, _)| name != "content-length");
        Action::ReleaseStream(self.for_client(headers, first, turn))
    }

    /// The attempt role let this many more bytes through.
    pub fn relayed(&mut self, lane: LaneId, bytes: usize) {
        if let Some(stream) = self.stream_mut().filter(|stream| stream.carrier == Carrier::Lane(lane)) {
            stream.relayed += bytes as u64;
        }
    }

    /// The next piece of a released stream has reached the edge.
    pub fn forward(&mut self, piece: &[u8], end: bool, turn: &mut Turn) -> Forwarded {
        let Phase::Streaming(stream) = &mut self.phase else { return Forwarded::default() };
        let mut replacement = Some(Vec::new());
        if stream.is_flowing() {
            replacement = stream.feed(piece, end, turn);
            let mut hold = |forwarder: &Forwarder| self.held.resize(self.request.size() + forwarder.held_bytes());
            let fits = hold(&stream.forwarder) || {
                stream.forwarder.forget_text();
                hold(&stream.forwarder)
            };
            match stream.forwarder.flow() {
                Flow::Running if fits => return Forwarded { replacement, ..Forwarded::default() },
                Flow::Running => self.shed_stream(turn),
                Flow::Finished => self.finish_stream(turn),
                Flow::Broken(failure) => self.break_stream(failure, true, turn),
            }
            self.advance(turn);
        }
        let Phase::Streaming(stream) = &mut self.phase else { return Forwarded::default() };
        if let Stage::Closing(last) = &mut stream.stage
            && !last.is_empty()
        {
            replacement.get_or_insert_with(|| piece.to_vec()).append(last);
        }
        if end {
            stream.end = if stream.awaits_rest() { End::Held } else { End::Passed };
            stream.cut_at = None;
            stream.release_slot(turn.now);
        }
        Forwarded { replacement, hold: stream.end == End::Held, is_complete: stream.forwarder.flow() == Flow::Finished }
    }

    pub(super) fn watch_stream(&mut self, turn: &mut Turn) {
        let Phase::Streaming(stream) = &mut self.phase else { return };
        if stream.cut_at.take_if(|at| *at <= turn.now.ms).is_none() {
            return;
        }
        let target = stream.first.target.config.clone();
        if stream.is_flowing() && stream.relayed > stream.received {
            stream.cut_at = Some(turn.now.ms + target.timeouts.idle);
            return;
        }
        turn.actions.push(Action::Cut(stream.carrier));
        // Through the relay the cut arrives as an end, and `forward` takes it from there.
        if stream.carrier == Carrier::Direct {
            let blames_provider = !stream.may_be_held_up();
            if stream.is_flowing() {
                self.plan.narrow(|_| false);
                self.break_stream(Failure::BROKEN, blames_provider, turn);
            }
            self.conclude(Outcome::Failed, 200, Some("stream_broken"), turn);
        }
    }

    fn finish_stream(&mut self, turn: &mut Turn) {
        let Some((call, usage)) = self.stop_flowing(Stage::Closing(Vec::new()), turn) else { return };
        let outcome = self.outcome_of_answer(call.target());
        self.succeed(call, &usage, turn);
        self.conclude(outcome, 200, None, turn);
    }

    pub(super) fn break_stream(&mut self, failure: Failure, blames_provider: bool, turn: &mut Turn) {
        let Some((call, usage)) = self.stop_flowing(Stage::AwaitingRest, turn) else { return };
        let mut setback = Setback::of_broken_stream(failure, usage);
        if !blames_provider {
            setback.consequence = Consequence::Nothing;
        }
        let resumable = setback.reason != Reason::CallerError && self.stream().and_then(Stream::sent).is_some();
        let first_cost = cost::at(call.target(), &usage);
        self.record_failure(call, setback, turn);
        if let Some(stream) = self.stream_mut() {
            stream.first.cost = first_cost;
        }
        let (request, spent, max_cost) = (&self.request, self.receipt.cost, self.client.max_cost);
        let affordable = |worst: Option<Nanos>| {
            max_cost.is_none_or(|most| worst.is_some_and(|worst| worst.saturating_add(spent) <= most))
        };
        self.plan.narrow(|target| resumable && affordable(cost::worst_case(request, target)));
        self.deadline = turn.now.ms + self.route.config.deadline;
    }

    /// The worker has no room for an event this large.
    fn shed_stream(&mut self, turn: &mut Turn) {
        self.abandon_stream(turn);
        self.close_with_error("The gateway holds too many bytes at the moment to forward this stream.", turn);
    }

    /// What was generated so far is still paid for.
    pub(super) fn abandon_stream(&mut self, turn: &mut Turn) {
        let awaited = self.stream().filter(|stream| !stream.may_be_held_up() && !stream.forwarder.all_finished());
        let health = awaited.map_or(Health::Unknown, |stream| {
            health_after_silence(&stream.first.target.config, stream.last_output_at, turn.now.ms)
        });
        if let Some((call, usage)) = self.stop_flowing(Stage::Closing(Vec::new()), turn) {
            self.charge(&call.candidate.target.clone(), &usage, turn);
            self.settle(call, "cancelled", health, turn);
        }
    }

    fn stop_flowing(&mut self, next: Stage, turn: &Turn) -> Option<(Call, Usage)> {
        let stream = self.stream_mut().filter(|stream| stream.is_flowing())?;
        let target = &stream.first.target;
        target.state.stats.dropped_events.add(stream.forwarder.dropped_events());
        let linger = match (stream.carrier, stream.forwarder.flow()) {
            // A direct cut resets the client, which may still be reading the answer.
            (Carrier::Direct, Flow::Finished) => target.config.timeouts.idle,
            (Carrier::Direct, _) | (_, Flow::Finished) => LINGER,
            _ => 0,
        };
        stream.cut_at = Some(turn.now.ms + linger);
        Some((stream.take_call(next)?, stream.forwarder.usage()))
    }

    /// Another target's whole reply to the request for the rest.
    pub(super) fn read_rest(&mut self, call: Call, body: &[u8], turn: &mut Turn) {
        let (Some(stream), Some(head)) = (self.stream(), &call.head) else {
            return self.fail(call, Setback::of(Reason::Reset), turn);
        };
        let rest =
            stream.forwarder.rest(&self.request, call.target(), head.status, &head.headers, body, turn.now.unix_ms);
        match rest {
            Ok(rest) => {
                let total = stream.first.cost.zip(cost::at(call.target(), &rest.usage));
                let last = stream.forwarder.splice(&rest, total.map(|(first, second)| first.saturating_add(second)));
                self.succeed(call, &rest.usage, turn);
                self.conclude(Outcome::Resumed, 200, None, turn);
                self.close_stream(last, turn);
            }
            Err(NoRest { failure, usage }) => {
                let setback =
                    Setback::of_envoy(head.status, body).unwrap_or_else(|| Setback::from(failure, head.status));
                if failure.fault == Fault::ContentFilter {
                    self.plan.narrow(|_| false);
                }
                self.fail(call, Setback { usage, ..setback }, turn);
            }
        }
    }

    pub(super) fn give_up_stream(&mut self, turn: &mut Turn) {
        self.close_with_error(&format!("The answer broke off and could not be finished. {}.", self.reasons()), turn);
    }

    fn close_with_error(&mut self, message: &str, turn: &mut Turn) {
        let event = self.stream().map(|stream| stream.forwarder.error_event(message)).unwrap_or_default();
        self.conclude(Outcome::Failed, 200, Some("stream_broken"), turn);
        self.close_stream(event, turn);
    }

    fn close_stream(&mut self, last: Vec<u8>, turn: &mut Turn) {
        let Some(stream) = self.stream_mut() else { return };
        if stream.end == End::Held {
            (stream.stage, stream.end) = (Stage::Closing(Vec::new()), End::Passed);
            turn.actions.push(Action::EndStream(last));
        } else {
            stream.stage = Stage::Closing(last);
        }
    }

    pub(super) fn stream_mut(&mut self) -> Option<&mut Stream> {
        match &mut self.phase {
            Phase::Streaming(stream) => Some(stream),
            _ => None,
        }
    }
}
