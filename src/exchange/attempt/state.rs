//! One attempt and its states. docs/architecture.md has the diagram.

use std::ops::RangeInclusive;

use super::packing::Packing;
use super::progress::{self, StreamProgress};
use super::report::ReplyFacts;
use super::watch::Watch;
use crate::breaker::{AttemptError, CallResult, Circuit, Permit, TargetHandle};
use crate::clock::Now;
use crate::config::{Millis, Target, Timeouts};
use crate::exchange::carrier::{Abilities, Cancel, Carrier, LaneId, Origin, ProviderRequest, Reading};
use crate::exchange::context::EventContext;
use crate::exchange::failover::{Candidate, Choice, Failover, Funding};
use crate::exchange::request::ClientRequest;
use crate::exchange::request_log::AttemptLog;
use crate::exchange::trace;
use crate::fit::plan::Plan;
use crate::gateway::{Gateway, echoes_key};
use crate::provider::key_ring::Key;
use crate::stream::decoder::{Decoder, Flow};
use crate::stream::rehearsal::Rehearsal;
use crate::syntax::draft::Draft;
use crate::syntax::http::{Headers, is_event_stream, is_textual};
use crate::syntax::message::replace_headers;
use crate::translate::sent::Sent;

/// A stream that has flowed this long shows that its target works. Waiting for its end would prolong an outage by a
/// whole answer.
const PROVES_RECOVERY: Millis = 5_000;

/// A connection that its provider had closed fails within one round trip.
const CLOSED_CONNECTION_FAILS_WITHIN: Millis = 1_000;

/// Its number within the exchange.
pub(crate) type AttemptId = u32;

pub(crate) struct Attempt {
    pub id: AttemptId,
    pub candidate: Candidate,
    pub plan: Plan,
    /// Where its provider has a ring of keys, or takes the client's.
    pub key: Option<Key>,
    pub decoder: Decoder,
    /// The reply's status and headers, once they have come.
    pub status: Option<u16>,
    pub headers: Headers,
    pub reply: ReplyFacts,
    /// Its lane, if that has a span.
    pub span: Option<LaneId>,
    pub began: Millis,
    /// It goes on with an answer that another attempt began.
    pub is_continuation: bool,
    asks_to_continue: bool,
    pub is_prefill: bool,
    /// Its stream has ended, and its break waits to be settled.
    pub has_carrier_ended: bool,
    /// For the rival of a stream that is only stuck.
    pub rehearsal: Option<Box<Rehearsal>>,
    /// When it had the first and the latest output that waits for the rehearsal.
    pub(super) held_output: Option<RangeInclusive<Millis>>,
    /// For a stream that came compressed.
    pub(super) packing: Option<Packing>,
    /// When the attempt fails for want of output.
    pub deadline: Millis,
    /// When it is left for another target, if one is usable by then. Never after `deadline`.
    first_token_deadline: Millis,
    /// When it gets a rival at the latest, since the route's deadline is near.
    pub(super) last_chance_at: Millis,
    /// From when it is sent, unless it is one for which no rival would do.
    pub(super) watch: Option<Watch>,
    /// It is a copy of the request for a target that has stalled, and no client waits for it.
    pub is_trial: bool,
    /// It probably went out on a connection that an earlier call had left open.
    reuses_connection: bool,
    carrier: Option<Carrier>,
    permit: Permit,
    pub funding: Funding,
    state: AttemptState,
}

pub(crate) enum AttemptState {
    /// It has a permit, and waits for a carrier.
    Unsent,
    /// Its reply is awaited, and will be read whole.
    Sent,
    /// Its reply is a stream, which has had no output yet.
    Opening,
    /// Its stream feeds the client's response.
    Streaming(StreamProgress),
    /// Its stream is over and settled, but the provider has yet to close it. `cut_at` is `None` once it has been cut.
    Draining { cut_at: Option<Millis> },
    /// Its client has left after the finish. Its stream is read on for the usage, until `cut_at` at the latest.
    Metering { cut_at: Millis },
    /// Nobody wants its reply, but its carrier cannot be cancelled. It keeps its slot, and is charged when it ends.
    Abandoned,
    /// Its carrier is gone, so it leaves the table.
    Closed,
}

impl Attempt {
    pub(crate) fn new(
        Choice { candidate, permit, funding, key, plan, trial }: Choice,
        request: &ClientRequest,
        failover: &Failover,
        now: Now,
    ) -> Self {
        let key = key.or_else(|| Some(Key::of_client(&request.credential_for(&candidate.target.config)?.secret)));
        let mut decoder = plan.decoder(&request.body, now.unix_ms);
        if request.body.is_stream() {
            decoder.expect_finish(candidate.target.state.finishes.due(&candidate.target.config, plan.api()));
        }
        let timeouts = candidate.target.config.timeouts;
        let now = now.ms;
        let deadline = failover.deadline().min(now + timeouts.response.min(trial.unwrap_or(Millis::MAX)));
        let first_token = timeouts.first_token.filter(|_| request.body.is_stream());
        Self {
            id: failover.attempts_made(),
            status: None,
            headers: Headers::new(),
            reply: ReplyFacts::default(),
            span: None,
            began: now,
            is_continuation: false,
            asks_to_continue: false,
            is_prefill: false,
            has_carrier_ended: false,
            rehearsal: None,
            held_output: None,
            packing: None,
            first_token_deadline: first_token.map_or(deadline, |limit| deadline.min(now + limit)),
            last_chance_at: failover.deadline().saturating_sub(Timeouts::PATIENCE).max(now + Timeouts::OF_SDKS / 2),
            watch: None,
            is_trial: trial.is_some(),
            reuses_connection: false,
            carrier: None,
            state: AttemptState::Unsent,
            candidate,
            plan,
            key,
            decoder,
            deadline,
            permit,
            funding,
        }
    }

    pub(crate) fn handle(&self) -> &TargetHandle {
        &self.candidate.target
    }

    pub(crate) fn target(&self) -> &Target {
        &self.candidate.target.config
    }

    /// The breaker's state when it admitted the attempt.
    pub(crate) fn circuit(&self) -> Circuit {
        self.permit.circuit
    }

    pub(crate) fn state(&self) -> &AttemptState {
        &self.state
    }

    pub(crate) fn carrier(&self) -> Option<Carrier> {
        self.carrier
    }

    /// False while it has no carrier.
    pub(crate) fn carrier_can(&self, ability: impl FnOnce(Abilities) -> bool) -> bool {
        self.carrier.map(Carrier::abilities).is_some_and(ability)
    }

    /// Whether the exchange still waits for its first output.
    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.state, AttemptState::Unsent | AttemptState::Sent | AttemptState::Opening)
    }

    /// A stream on a carrier that shows nothing until the end may be long rather than slow.
    pub(crate) fn hides_progress(&self, request: &ClientRequest) -> bool {
        request.body.is_stream() && self.carrier_can(|carrier| !carrier.streams_live)
    }

    pub(crate) fn wake_at(&self) -> Option<Millis> {
        self.expires_at().map(|due| self.look_at().map_or(due, |look_at| look_at.min(due)))
    }

    /// When one of its own limits is due.
    pub(crate) fn expires_at(&self) -> Option<Millis> {
        match self.state {
            AttemptState::Unsent | AttemptState::Sent | AttemptState::Opening => Some(self.first_token_deadline),
            AttemptState::Streaming(ref progress) => progress.wake_at(),
            AttemptState::Draining { cut_at } => cut_at,
            AttemptState::Metering { cut_at } => Some(cut_at),
            AttemptState::Abandoned => Some(self.deadline),
            AttemptState::Closed => None,
        }
    }

    /// Whether a reset now means only that the provider had closed an idle connection.
    pub(crate) fn met_closed_connection(&self, now: Millis) -> bool {
        self.reuses_connection && self.status != Some(200) && now <= self.began + CLOSED_CONNECTION_FAILS_WITHIN
    }

    /// Teaches the target how long a first output takes, and which mends led to it.
    pub(crate) fn note_first_output(&self, request: &ClientRequest, now: Now) {
        // The refusal of a continuation may be about what the gateway added to it, and that of a client's own key about
        // its account.
        if !self.asks_to_continue && request.credential_for(self.target()).is_none() {
            self.handle().state.lessons.keep(self.plan.mending().lessons(&self.target().model), now.ms);
        }
        if request.shows_health() {
            self.handle().note_answered_in(self.plan.api(), now);
        }
        if self.shows_speed(request) {
            let body = &request.body;
            self.handle().note_first_output(body.is_stream(), self.wait_for_output(now.ms), body.size(), now);
        }
    }

    fn wait_for_output(&self, now: Millis) -> Millis {
        self.held_output.as_ref().map_or(now, |held| *held.start()).saturating_sub(self.began)
    }

    /// A rival has written more, which shows that it works though it has yet to join.
    pub(crate) fn note_held_output(&mut self, now: Now) {
        self.held_output = Some(self.held_output.as_ref().map_or(now.ms, |held| *held.start())..=now.ms);
        self.permit.note_output(now);
        self.watch.iter_mut().for_each(Watch::note_output);
        self.waive_first_token_deadline();
    }

    /// Teaches the target that its model gives a finish reason.
    pub(crate) fn note_finish(&self, request: &ClientRequest) {
        if let Some(has_call) = self.decoder.unexpected_finish().filter(|_| request.body.is_stream()) {
            self.handle().state.finishes.note_finish(self.target(), self.plan.api(), has_call);
        }
    }

    fn shows_speed(&self, request: &ClientRequest) -> bool {
        request.shows_health() && !self.hides_progress(request) && !request.body.runs_in_background()
    }

    /// Lets the attempt run to its deadline, since there is nowhere else to go.
    pub(crate) fn waive_first_token_deadline(&mut self) {
        self.first_token_deadline = self.deadline;
    }

    /// With `sent`, it asks for the continuation of a broken stream.
    pub(crate) fn send(
        &mut self,
        carrier: Carrier,
        request: &ClientRequest,
        sent: Option<&Sent>,
        failover: &Failover,
        cx: &mut EventContext,
    ) {
        self.carrier = Some(carrier);
        self.state = AttemptState::Sent;
        if let Some(lane) = carrier.lane().filter(|_| request.is_traced()) {
            self.span = Some(lane);
            cx.actions.push(trace::attempt_began(lane, request, self.target(), self.plan.api()));
        }
        self.reuses_connection = self.handle().state.connections.take();
        let is_watched = self.target().breaker.detects_hangs && self.shows_speed(request);
        let waits = is_watched.then(|| self.handle().waits(request.body.is_stream(), request.body.size(), cx.now));
        self.watch = (!request.is_count() && !request.body.runs_in_background()).then(|| Watch::new(waits));
        // A timer cannot be called off later, so whether another target is usable has to be settled now.
        let is_last = || carrier.abilities().cancel == Cancel::ByTimer && !failover.has_usable_target(cx.now);
        if self.first_token_deadline < self.deadline && (self.hides_progress(request) || is_last()) {
            self.waive_first_token_deadline();
        }
        if let Some(sent) = sent {
            self.asks_to_continue = true;
            self.is_prefill = self.plan.prefill_for(sent).is_some();
            self.decoder.note_continuation(sent);
        }
        let (headers, body) = self.write(request, sent);
        let target = self.target();
        let timeout = self.first_token_deadline.saturating_sub(cx.now.ms).max(1);
        let path = self.plan.path(&request.body, target, request.head.query.as_deref(), sent);
        carrier.send(ProviderRequest { provider: &target.provider, path, headers, body, timeout }, request, cx);
    }

    /// Its request's headers and body.
    pub(crate) fn write(&mut self, request: &ClientRequest, sent: Option<&Sent>) -> (Headers, Draft) {
        let target = &self.candidate.target.config;
        let mut body = self.plan.draft(&request.body, target, sent);
        // In another API, the client's key has to move to that API's header.
        let credential = request.credential_for(target).filter(|_| target.serves(request.body.api()));
        let key = self.key_text(&request.gateway).filter(|_| credential.is_none());
        let mut headers = self.plan.headers(&request.body, &request.head.forwarded, &target.provider, key);
        if let Some(credential) = credential {
            replace_headers(&mut headers, credential.headers.clone());
        }
        request.gateway.add_secret_headers(&target.provider, &mut headers);
        if target.provider.kind.is_cloud() {
            let mut bytes = body.into_bytes(request.body.text());
            self.plan.adapt_to_cloud(&request.body, target, &mut bytes, &mut headers);
            body = bytes.into();
        }
        (headers, body)
    }

    /// False if the attempt waits for no headers.
    pub(crate) fn receive_head(
        &mut self,
        (status, origin): (u16, Origin),
        mut headers: Headers,
        request: &ClientRequest,
    ) -> bool {
        let is_audio = status == 200 && request.body.may_get_audio() && !is_textual(&headers);
        let is_read = status == 200 && request.body.is_stream() && !is_audio;
        let packing = is_read.then(|| Packing::take_from(&mut headers)).flatten();
        let has_events = status == 200 && is_event_stream(&headers) && packing.as_ref().is_none_or(Packing::is_live);
        let is_live = (has_events || is_audio) && request.body.is_stream() && !self.hides_progress(request);
        match self.state {
            AttemptState::Sent | AttemptState::Opening if is_live => self.state = AttemptState::Opening,
            AttemptState::Sent | AttemptState::Opening => self.state = AttemptState::Sent,
            AttemptState::Abandoned => {}
            _ => return false,
        }
        if is_audio {
            self.decoder.expect_audio();
        }
        if let Some(key) = &self.key {
            headers.retain(|(_, value)| !echoes_key(value, &key.value));
        }
        self.reply = ReplyFacts::of_head(status, origin, &headers, self.key_text(&request.gateway));
        self.status = Some(status);
        self.packing = packing;
        self.headers = headers;
        true
    }

    /// Keeps what the provider said, for the operator. Without `said`, that is the error in its stream.
    pub(crate) fn read_error(&mut self, gateway: &Gateway, said: Option<&[u8]>) {
        let provider = &self.candidate.target.config.provider;
        let said = said.unwrap_or(self.decoder.error_body());
        self.reply.read_error(gateway, (provider, self.key.as_ref()), &self.headers, said);
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.decoder.held_bytes() + self.plan.held_bytes() + self.rehearsal.as_ref().map_or(0, |it| it.held_bytes())
    }

    pub(crate) fn reading(&self) -> Reading {
        match self.state {
            AttemptState::Opening => Reading::Pieces,
            AttemptState::Sent => Reading::Whole,
            _ => Reading::Discard,
        }
    }

    /// The stream has real output, and will now pass to the client from its first byte.
    pub(crate) fn begin_streaming(&mut self, now: Now) {
        self.handle().state.stats.first_token.record(self.wait_for_output(now.ms));
        self.permit.note_first_output(now);
        self.watch.iter_mut().for_each(Watch::note_output);
        self.rehearsal = None;
        self.decoder.rewind();
        self.packing.iter_mut().for_each(Packing::rewind);
        self.state = AttemptState::Streaming(StreamProgress::new(self.target(), self.began, now.ms));
    }

    /// The decoder has read another piece of the flowing stream.
    pub(crate) fn note_piece(&mut self, size: usize, has_output: bool, cx: &mut EventContext) {
        let is_epilogue = self.decoder.all_finished() && self.carrier_can(|carrier| carrier.survives_reset);
        let AttemptState::Streaming(progress) = &mut self.state else { return };
        let target = &self.candidate.target;
        if has_output {
            progress.last_output_at = cx.now.ms;
            self.permit.note_output(cx.now);
            self.watch.iter_mut().for_each(Watch::note_output);
            if cx.now.ms >= progress.first_output_at + PROVES_RECOVERY {
                self.permit.note_progress(true, cx.now);
                if self.permit.circuit != Circuit::Closed {
                    self.permit.report(CallResult::Good, &mut cx.worker.rng, cx.now);
                }
            }
        }
        if self.decoder.all_finished() {
            progress.note_finish();
        }
        progress.note_piece(size, is_epilogue, target.config.timeouts, cx.now.ms);
    }

    /// Whether the stream's silence may be the doing of a client that does not read.
    pub(crate) fn may_be_held_up(&self) -> bool {
        let AttemptState::Streaming(progress) = &self.state else { return false };
        self.carrier_can(|carrier| progress.may_be_held_up(carrier))
    }

    /// One of the stream's timers is due. Returns the carrier, if that is to be cut.
    pub(crate) fn expire_stream(&mut self, request: &ClientRequest, now: Millis) -> Option<Carrier> {
        let target = &self.candidate.target.config;
        let tokens = self.decoder.usage(&request.body).output;
        self.carrier.filter(|carrier| match &mut self.state {
            AttemptState::Streaming(progress) => progress.has_expired(target, carrier.abilities(), tokens, now),
            AttemptState::Draining { cut_at } => cut_at.take().is_some(),
            _ => false,
        })
    }

    /// Gives the carrier of a stream that is over some more time to close.
    pub(crate) fn linger(&mut self, is_answered: bool, now: Millis) {
        if let (AttemptState::Draining { .. }, Some(carrier)) = (&self.state, self.carrier) {
            let linger = progress::linger(carrier.abilities(), is_answered, self.target().timeouts);
            self.state = AttemptState::Draining { cut_at: Some(now + linger) };
        }
    }

    /// What it says about the target if the client leaves now.
    pub(crate) fn result_if_client_leaves(&self, request: &ClientRequest, now: Millis) -> CallResult {
        let silent_since = match &self.state {
            _ if self.hides_progress(request) || self.may_be_held_up() || request.is_drill() => {
                return CallResult::Unknown;
            }
            AttemptState::Streaming(_) if self.decoder.all_finished() => return CallResult::Unknown,
            AttemptState::Streaming(progress) => progress.last_output_at,
            _ => self.began,
        };
        let has_stalled = now.saturating_sub(silent_since) >= self.target().breaker.stall_after;
        if has_stalled { CallResult::SilentSince(silent_since) } else { CallResult::Unknown }
    }

    /// Tells the breaker and the stats how the attempt ended, and returns its entry in the log.
    pub(crate) fn settle(&mut self, outcome: &'static str, result: CallResult, cx: &mut EventContext) -> AttemptLog {
        let stats = &self.candidate.target.state.stats;
        let now = cx.now;
        stats.attempts.add(outcome, 1);
        self.permit.report(result, &mut cx.worker.rng, now);
        if let AttemptState::Streaming(_) = self.state {
            stats.dropped_events.add(self.decoder.dropped_events());
            self.state = AttemptState::Draining { cut_at: None };
            self.linger(self.decoder.flow() == Flow::Finished, now.ms);
        } else {
            self.state = AttemptState::Closed;
        }
        let duration_ms = now.ms.saturating_sub(self.began);
        let translated = self.plan.is_translated().then(|| self.plan.api());
        let target = self.target().name.clone();
        let status = self.status;
        let code = self.reply.error.code.take();
        let request_id = self.reply.request_id.take();
        let dropped = self.plan.changes().dropped_names().to_vec();
        let changed = self.plan.changes().changed_names().to_vec();
        let entry = AttemptLog { target, outcome, status, duration_ms, translated, code, request_id, dropped, changed };
        cx.actions.extend(self.span.map(|lane| trace::attempt_ended(lane, &entry)));
        entry
    }

    /// Its continuation did not join the answer. Returns its target's second try, if it has one left.
    pub(crate) fn note_missed_join(&mut self, error: &mut AttemptError) -> Option<Candidate> {
        self.reply.error.code = Some("not_joined".to_owned());
        error.detail = Some("its continuation did not join the answer".to_owned());
        let mut candidate = self.candidate.clone();
        candidate.mending = self.plan.insist()?;
        Some(candidate)
    }

    /// Its whole answer has come.
    pub(crate) fn note_answer(&self, request: &ClientRequest, now: Now) {
        self.permit.note_progress(request.body.is_stream(), now);
        self.handle().note_answer(now);
    }

    /// Keeps a settled attempt in the table, because its carrier is still at work.
    pub(crate) fn abandon(&mut self) {
        self.state = AttemptState::Abandoned;
    }

    pub(crate) fn await_usage(&mut self, now: Millis) {
        self.state = AttemptState::Metering { cut_at: now + progress::LONGEST_EPILOGUE };
    }

    pub(crate) fn is_metering(&self) -> bool {
        matches!(self.state, AttemptState::Metering { .. })
    }

    pub(crate) fn close(&mut self) {
        self.state = AttemptState::Closed;
    }

    pub(super) fn release_slot(mut self, now: Now) {
        if self.carrier.is_some() {
            self.funding.settle(0, 0, now)
        } else {
            self.funding.cancel(now)
        }
        self.permit.release(now);
    }
}
