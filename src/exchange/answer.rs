//! Reads what comes back from a call, up to the point where something goes to the client.

use super::action::{Action, COMMITTED_HEADER, Carrier, Reading, Reply, Turn, pair};
use super::plan::header_text;
use super::refusal::{excerpt, rate_headers};
use super::settle::{Consequence, Setback};
use super::transport::Transport;
use super::{Call, Exchange, Phase, ResponseHead};
use crate::config::{Fault, Nanos, Target, usd_text};
use crate::policy::breaker::Circuit;
use crate::policy::{Reason, cost};
use crate::state::{Health, Outcome, TargetHandle};
use crate::wire::{self, Failure, Flow, Forwarder, Gate, Headers, Opening, SimpleFacts, Usage, Verdict};

/// The target whose response goes to the client.
pub(super) struct Answerer {
    pub target: TargetHandle,
    pub circuit: Circuit,
    pub cost: Option<Nanos>,
}

impl Answerer {
    pub fn of(call: &Call) -> Self {
        Self { target: call.candidate.target.clone(), circuit: call.permit.circuit, cost: None }
    }
}

enum Whole {
    /// `events` replaces the body where the client asked for a stream.
    Answer {
        usage: Usage,
        events: Option<Vec<u8>>,
    },
    /// `error` replaces the body where the failure came as an event.
    Refused {
        failure: Failure,
        error: Option<Vec<u8>>,
    },
    Lost(Setback),
}

impl Exchange {
    /// Response headers have reached the edge: a provider's, or the relay's.
    pub fn edge_head(&mut self, status: u16, headers: Headers, turn: &mut Turn) {
        if self.stream().is_some() && wire::header(&headers, COMMITTED_HEADER).is_some() {
            return self.release_relayed_stream(headers, turn);
        }
        match self.transport {
            Transport::Callouts if self.stream().is_none() => drop(self.head(Carrier::Direct, status, headers)),
            Transport::Callouts => self.lose_relayed_stream(turn),
            Transport::Relay { .. } => self.relay_failed(turn),
            // Envoy's own reply to a request that was still waiting.
            Transport::Unrouted => {
                self.conclude(Outcome::Failed, status, None, turn);
                self.phase = Phase::Done;
                turn.actions.push(Action::Release(headers));
            }
        }
        self.advance(turn);
    }

    /// False if no call waits for this response.
    pub fn head(&mut self, carrier: Carrier, status: u16, headers: Headers) -> bool {
        let is_live = self.request.is_stream() && !matches!(carrier, Carrier::Callout(_));
        let has_events = status == 200 && wire::is_event_stream(&headers) && !wire::is_compressed(&headers);
        let mut calls = self.calls.iter_mut().chain(&mut self.orphans);
        let Some(call) = calls.find(|call| call.carrier == Some(carrier)) else { return false };
        call.gate = (is_live && has_events).then(|| Gate::new(self.request.api()));
        call.head = Some(ResponseHead { status, headers });
        true
    }

    pub fn reading(&self, carrier: Carrier) -> Reading {
        match self.calls.iter().find(|call| call.carrier == Some(carrier)) {
            Some(Call { gate: Some(_), .. }) => Reading::Pieces,
            Some(_) => Reading::Whole,
            None => Reading::Discard,
        }
    }

    /// A whole body, or the next piece of one, as `reading` says.
    pub fn body(&mut self, carrier: Carrier, bytes: &[u8], end: bool, turn: &mut Turn) {
        if let Some(call) = self.take_call(carrier) {
            match (call.gate.is_some(), self.stream().is_some()) {
                (true, _) => self.read_opening(call, bytes, end, turn),
                (false, false) => self.read_whole(call, bytes, turn),
                (false, true) => self.read_rest(call, bytes, turn),
            }
        } else if let Some(orphan) = super::take(&mut self.orphans, |orphan| orphan.carrier == Some(carrier)) {
            let usage = match self.judge(&orphan, bytes, turn) {
                Whole::Answer { usage, .. } => Some(usage),
                Whole::Refused { .. } => None,
                Whole::Lost(setback) => setback.usage,
            };
            self.end_orphan(orphan, usage, turn);
        }
        self.advance(turn);
    }

    fn read_opening(&mut self, mut call: Call, piece: &[u8], end: bool, turn: &mut Turn) {
        let provider = &call.candidate.target.config.provider;
        let opening = call.gate.as_mut().map_or(Opening::Waiting, |gate| gate.feed(provider, piece, end));
        let gates = self.calls.iter().chain([&call]).filter_map(|call| call.gate.as_ref());
        let fits = self.held.resize(self.request.size() + gates.map(Gate::held_bytes).sum::<usize>());
        match opening {
            Opening::Waiting if fits => self.calls.push(call),
            Opening::Waiting => {
                let (detail, consequence) = (Some("no room for its first event".to_owned()), Consequence::Nothing);
                self.fail(call, Setback { detail, consequence, ..Setback::of(Reason::ProviderError) }, turn);
            }
            Opening::Output => {
                self.cancel_rivals(turn);
                self.begin_stream(call, turn);
            }
            Opening::Failed(failure) => {
                let error = call.gate.as_ref().map(|gate| gate.error_body().to_vec());
                self.read_refusal(call, failure, &[], error, turn);
            }
        }
    }

    fn read_whole(&mut self, call: Call, body: &[u8], turn: &mut Turn) {
        let (usage, events) = match self.judge(&call, body, turn) {
            Whole::Answer { usage, events } => (usage, events),
            Whole::Refused { failure, error } => return self.read_refusal(call, failure, body, error, turn),
            Whole::Lost(setback) => return self.fail(call, setback, turn),
        };
        self.cancel_rivals(turn);
        let (mut call, took) = (call, turn.now.ms.saturating_sub(self.receipt.began.ms));
        let mut answerer = Answerer::of(&call);
        let outcome = self.outcome_of_answer(call.target());
        let (carrier, status) = (call.carrier, call.head.as_ref().map_or(200, |head| head.status));
        let mut headers = call.head.as_mut().map(|head| std::mem::take(&mut head.headers)).unwrap_or_default();
        if events.is_some() {
            self.receipt.first_token_ms = Some(took);
            answerer.target.state.stats.first_token.record(turn.now.ms.saturating_sub(call.began));
            headers.retain(|(name, _)| name != "content-type");
            headers.push(pair("content-type", "text/event-stream"));
        }
        answerer.cost = self.succeed(call, &usage, turn);
        self.conclude(outcome, status, None, turn);
        let simple = || self.request.is_simple().then(|| self.simple_body(body, Some((&answerer, &usage)), turn));
        match (events.or_else(simple), carrier) {
            (None, Some(Carrier::Direct)) => {
                let headers = self.for_client(headers, &answerer, turn);
                self.phase = Phase::Done;
                turn.actions.push(Action::Release(headers));
            }
            (replaced, _) => {
                let reply =
                    self.passed_on(&answerer.target.config, status, headers, replaced.unwrap_or_else(|| body.to_vec()));
                self.reply(reply, Some(&answerer), turn);
            }
        }
    }

    fn judge(&self, call: &Call, body: &[u8], turn: &Turn) -> Whole {
        let Some(ResponseHead { status, headers }) = &call.head else { return Whole::Lost(Setback::of(Reason::Reset)) };
        if let Some(setback) = Setback::of_envoy(*status, body) {
            return Whole::Lost(setback);
        }
        let wants_events = self.request.is_stream() && !wire::is_compressed(headers);
        // By its first byte, since some servers label their streams wrongly.
        if wants_events && *status == 200 && !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) {
            return self.replay(call.target(), body);
        }
        match wire::judge(&self.request, &call.target().provider, *status, headers, body, turn.now.unix_ms) {
            Verdict::Failed(failure) => Whole::Refused { failure, error: None },
            // Its usage will never pass through the gateway.
            Verdict::Answer(usage) if !wants_events && usage.estimated && self.request.runs_in_background() => {
                Whole::Answer { usage: cost::worst_usage(&self.request, call.target()), events: None }
            }
            Verdict::Answer(usage) if !wants_events => Whole::Answer { usage, events: None },
            Verdict::Answer(usage) => match wire::as_stream(&self.request, body) {
                Some(events) => self.replay(call.target(), &events),
                None => Whole::Lost(Setback { usage: Some(usage), ..Setback::of(Reason::ProviderError) }),
            },
        }
    }

    /// A stream that arrived in one piece. If it broke, the client has seen none of it, so the next target starts afresh.
    fn replay(&self, target: &Target, events: &[u8]) -> Whole {
        let mut gate = Gate::new(self.request.api());
        if let Opening::Failed(failure) = gate.feed(&target.provider, events, true) {
            return Whole::Refused { failure, error: Some(gate.error_body().to_vec()) };
        }
        let mut forwarder = Forwarder::new(&self.request, false);
        let forwarded = forwarder.feed(&target.provider, events, true, &|usage| cost::at(target, usage));
        let usage = forwarder.usage();
        match forwarder.flow() {
            Flow::Broken(failure) if failure.fault == Fault::ContentFilter => Whole::Refused { failure, error: None },
            Flow::Broken(failure) => Whole::Lost(Setback::of_broken_stream(failure, usage)),
            _ => Whole::Answer { usage, events: Some(forwarded.unwrap_or_else(|| events.to_vec())) },
        }
    }

    /// The provider said no. Either the next target is tried, or the client is told what this one said.
    fn read_refusal(&mut self, call: Call, failure: Failure, body: &[u8], error: Option<Vec<u8>>, turn: &mut Turn) {
        let status = call.head.as_ref().map_or(200, |head| head.status);
        let mut setback = Setback::from(failure, status);
        if setback.reason.is_outage() {
            return self.fail(call, setback, turn);
        }
        let verdict = self.verdict_for_client(&call, body, error);
        // A fallback may only be stricter than the target that the request was written for.
        let is_fallback = self.plan.has_postponed_target()
            || self
                .plan
                .notes
                .iter()
                .any(|note| note.reason.is_outage() && note.target.config.name != call.target().name);
        let is_hedge = self.calls.iter().any(|rival| rival.began <= call.began);
        if failure.fault == Fault::ContentFilter || (failure.fault == Fault::CallerError && !is_fallback && !is_hedge) {
            let answerer = Answerer::of(&call);
            self.cancel_rivals(turn);
            self.settle(call, Reason::CallerError.label(), Health::Unknown, turn);
            self.conclude(Outcome::CallerError, verdict.status, None, turn);
            return self.reply(verdict, Some(&answerer), turn);
        }
        if !wire::is_compressed(&verdict.headers) {
            let said = String::from_utf8_lossy(verdict.body.get(..2048).unwrap_or(&verdict.body));
            setback.detail = Some(format!("HTTP {}: {}", verdict.status, excerpt(said.trim())));
        }
        if matches!(failure.fault, Fault::ContextWindow | Fault::UnservedApi) {
            self.verdict = Some(verdict);
        }
        self.fail(call, setback, turn);
    }

    /// An error that came inside a 200 gets a status that says so.
    fn verdict_for_client(&self, call: &Call, body: &[u8], error: Option<Vec<u8>>) -> Reply {
        let head = call.head.as_ref().filter(|head| head.status >= 400);
        let body = error.unwrap_or_else(|| body.to_vec());
        let key = self.gateway.secrets.provider_key(&call.target().provider);
        let body = key.and_then(|key| wire::redact(&body, key)).unwrap_or(body);
        match head {
            Some(head) => self.passed_on(call.target(), head.status, head.headers.clone(), body),
            None if body.trim_ascii_start().starts_with(b"{") => Reply::json(400, body),
            None => Reply::json(
                400,
                wire::error_body(self.receipt.api, 400, "invalid_request", "The provider refused the request."),
            ),
        }
    }

    fn cancel_rivals(&mut self, turn: &mut Turn) {
        for rival in std::mem::take(&mut self.calls) {
            self.cancel(rival, Health::Unknown, turn);
        }
    }

    pub(super) fn outcome_of_answer(&self, target: &Target) -> Outcome {
        let left_another = self.plan.notes.iter().any(|note| note.target.config.name != target.name);
        if left_another { Outcome::FailedOver } else { Outcome::Ok }
    }

    fn passed_on(&self, target: &Target, status: u16, mut headers: Headers, body: Vec<u8>) -> Reply {
        headers.retain(|header| {
            !header.0.starts_with(':')
                && header.0 != "content-length"
                && !self.gateway.is_private_header(&target.provider, header)
        });
        Reply { status, headers, body }
    }

    pub(super) fn for_client(&self, mut headers: Headers, answerer: &Answerer, turn: &Turn) -> Headers {
        headers.retain(|header| !self.gateway.is_private_header(&answerer.target.config.provider, header));
        self.add_own_headers(&mut headers, Some(answerer), turn);
        headers
    }

    pub(super) fn add_own_headers(&self, headers: &mut Headers, answerer: Option<&Answerer>, turn: &Turn) {
        let own = self.own_headers(answerer, turn);
        headers.retain(|(name, _)| own.iter().all(|(own, _)| own != name));
        headers.extend(own);
    }

    fn own_headers(&self, answerer: Option<&Answerer>, turn: &Turn) -> Headers {
        let mut headers = rate_headers(self.receipt.rates);
        headers.push(pair("x-fusebox-attempts", self.calls_made.to_string()));
        headers.push(pair("x-fusebox-latency-ms", turn.now.ms.saturating_sub(self.receipt.began.ms).to_string()));
        let trail = self.plan.trail(answerer.map(|answerer| &*answerer.target.config));
        headers.extend(trail.map(|trail| pair("x-fusebox-failover", trail)));
        if let Some(answerer) = answerer {
            headers.push(pair("x-fusebox-target", header_text(&answerer.target.config.name)));
            headers.push(pair("x-fusebox-circuit", answerer.circuit.label()));
            headers.extend(answerer.cost.map(|cost| pair("x-fusebox-cost-usd", usd_text(cost))));
        }
        headers
    }

    /// Without an answerer it is the fallback message.
    pub(super) fn simple_body(&self, completion: &[u8], answer: Option<(&Answerer, &Usage)>, turn: &Turn) -> Vec<u8> {
        let worst = || self.plan.notes.iter().map(|note| note.target.state.breaker().circuit(turn.now.ms)).max();
        let circuit = answer.map(|(answerer, _)| answerer.circuit).or_else(worst).unwrap_or(Circuit::Closed);
        let facts = SimpleFacts {
            model: answer.map_or("fallback", |(answerer, _)| &answerer.target.config.name),
            latency_ms: turn.now.ms.saturating_sub(self.receipt.began.ms),
            tokens: answer.map_or(0, |(_, usage)| usage.total()),
            cost: answer.map_or(Some(0), |(answerer, _)| answerer.cost),
            circuit: circuit.label(),
            unix_ms: turn.now.unix_ms,
            fallback: answer.is_none(),
        };
        wire::simple_body(completion, &facts)
    }
}
