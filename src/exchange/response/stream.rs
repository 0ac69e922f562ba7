//! A streamed response that has begun. It outlives the attempts that feed it.

use super::LONGEST_SILENCE;
use super::edge_outlet::{EdgeOutlet, Forwarded};
use crate::billing::cost;
use crate::config::{Millis, NanoUsd};
use crate::exchange::attempt::{Attempt, AttemptId};
use crate::exchange::carrier::Action;
use crate::exchange::context::EventContext;
use crate::exchange::conversation::{Origin, keep_turn, keep_unfinished};
use crate::exchange::request::ClientRequest;
use crate::provider::usage::Usage;
use crate::stream::decoder::Flow;
use crate::stream::pricing::Pricer;
use crate::stream::writer::StreamWriter;

pub(crate) struct Stream {
    pub writer: StreamWriter,
    stage: StreamStage,
    /// `None` where the stream goes to the pipe.
    edge: Option<EdgeOutlet>,
    /// When the client was last sent output or a keep-alive.
    pub silent_since: Millis,
    has_output: bool,
    /// `None` unless all of it has come from one provider, as that wrote it.
    origin: Option<Origin>,
    /// Its turn of a stored conversation has been kept.
    is_kept: bool,
    /// It is bytes, and not events.
    pub is_audio: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamStage {
    /// It has had only keep-alives, or has broken off.
    AwaitingOutput,
    Flowing(AttemptId),
    Ended,
}

impl Stream {
    /// `carried_by` is the attempt whose own response the client gets, where there is no pipe.
    pub(crate) fn new(request: &ClientRequest, carried_by: Option<AttemptId>, now: Millis) -> Self {
        let writer = StreamWriter::new(&request.body, request.route.config.resume);
        let stage = StreamStage::AwaitingOutput;
        let edge = carried_by.map(EdgeOutlet::new);
        Self {
            writer,
            stage,
            edge,
            silent_since: now,
            has_output: false,
            origin: None,
            is_kept: false,
            is_audio: false,
        }
    }

    /// The attempt that feeds it.
    pub(crate) fn source(&self) -> Option<AttemptId> {
        if let StreamStage::Flowing(source) = self.stage { Some(source) } else { None }
    }

    pub(crate) fn carried_by(&self) -> Option<AttemptId> {
        self.edge.as_ref().map(EdgeOutlet::carried_by)
    }

    pub(crate) fn awaits_output(&self) -> bool {
        self.stage == StreamStage::AwaitingOutput
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.stage == StreamStage::Ended
    }

    /// Whether any attempt has fed it, so that a further one can only continue it.
    pub(crate) fn has_output(&self) -> bool {
        self.has_output
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.writer.held_bytes() + self.edge.as_ref().map_or(0, EdgeOutlet::held_bytes)
    }

    /// `has_other_target` says whether any could take over from this source.
    pub(crate) fn connect(&mut self, source: AttemptId, request: &ClientRequest, has_other_target: bool) {
        // A continuation needs the text that it joins.
        if !has_other_target && !self.has_output {
            self.writer.give_up_rescue();
        }
        self.writer.hold_calls(has_other_target && request.route.config.hold_tool_calls);
        self.stage = StreamStage::Flowing(source);
        self.has_output = true;
    }

    /// The source has broken off, having used this much.
    pub(crate) fn disconnect(&mut self, source: &Attempt, usage: &Usage) {
        self.writer.interrupt(&source.decoder, usage);
        self.stage = StreamStage::AwaitingOutput;
    }

    /// Reads a piece of the source's reply. For a source that passes the edge, returns what the client gets in place of
    /// the piece, or `None` where that is the piece itself. Any other source's piece is written here.
    /// `earlier_cost` is that of the request's other attempts.
    pub(crate) fn feed(
        &mut self,
        source: &mut Attempt,
        request: &ClientRequest,
        earlier_cost: Option<NanoUsd>,
        (piece, end): (&[u8], bool),
        cx: &mut EventContext,
    ) -> Option<Vec<u8>> {
        let (plain, end) = source.unpack(piece, end);
        let target = &source.candidate.target.config;
        let outputs = source.decoder.output_events();
        let price: Pricer = &|usage, extras| Some(cost::billed(target, usage, extras)?.saturating_add(earlier_cost?));
        let read = plain.as_deref().unwrap_or(piece);
        self.writer.note_time(cx.now.unix_ms);
        let changed = self.writer.forward(&mut source.decoder, &request.body, &target.provider, read, end, price);
        let mut replacement = changed.or(plain);
        self.origin = Origin::of(source);
        if source.decoder.flow() == Flow::Finished && !std::mem::replace(&mut self.is_kept, true) {
            keep_turn(request, Some(source), replacement.as_deref().unwrap_or(piece), cx);
        }
        let longest_silence = target.timeouts.keep_alive.map(|every| every.min(LONGEST_SILENCE));
        let has_output = source.decoder.output_events() > outputs;
        source.note_piece(piece.len(), has_output, cx);
        if has_output && replacement.as_ref().is_none_or(|bytes| !bytes.is_empty()) {
            self.silent_since = cx.now.ms;
        }
        if self.carried_by() == Some(source.id) {
            // Without a pipe, only a piece that is held back leaves room for a keep-alive.
            let is_due = longest_silence.is_some_and(|longest| self.silent_since + longest <= cx.now.ms);
            if let Some(nothing) = replacement.as_mut().filter(|bytes| is_due && bytes.is_empty()) {
                *nothing = self.next_keep_alive(request, cx);
            }
            return replacement;
        }
        self.write(replacement.unwrap_or_else(|| piece.to_vec()), cx);
        None
    }

    /// Its request has ended.
    pub(crate) fn conclude(&mut self, request: &ClientRequest, cx: &EventContext) {
        if self.has_output && !std::mem::replace(&mut self.is_kept, true) {
            keep_unfinished(request, self.origin, &self.writer, cx);
        }
    }

    pub(crate) fn keep_alive(&mut self, request: &ClientRequest, cx: &mut EventContext) {
        let bytes = self.next_keep_alive(request, cx);
        self.write(bytes, cx);
    }

    fn next_keep_alive(&mut self, request: &ClientRequest, cx: &EventContext) -> Vec<u8> {
        self.silent_since = cx.now.ms;
        self.writer.keep_alive(&request.body, request.id, cx.now.unix_ms)
    }

    /// Frees what is kept for a rescue, and sends what had waited.
    pub(crate) fn give_up_rescue(&mut self, cx: &mut EventContext) {
        let released = self.writer.give_up_rescue();
        if !released.is_empty() {
            self.write(released, cx);
        }
    }

    fn write(&mut self, bytes: Vec<u8>, cx: &mut EventContext) {
        match &mut self.edge {
            Some(edge) => edge.queue(bytes),
            None => cx.actions.push(Action::Write(bytes)),
        }
    }

    /// Ends the stream, after these bytes.
    pub(crate) fn end(&mut self, last: Vec<u8>, cx: &mut EventContext) {
        let is_finished_by_carrier = last.is_empty() && self.source().is_some() && self.source() == self.carried_by();
        self.stage = StreamStage::Ended;
        cx.actions.extend(match &mut self.edge {
            Some(edge) => edge.end(last, is_finished_by_carrier),
            None => Some(Action::EndStream(last)),
        });
    }

    /// Ends a stream that has no way to carry an error. Only a reset tells its client that it is not whole.
    pub(crate) fn abort(&mut self, cx: &mut EventContext) {
        self.stage = StreamStage::Ended;
        cx.actions.push(Action::ResetClient);
    }

    /// What goes out for a piece that has reached the edge. `is_last_chance` says that the response may get no other.
    pub(crate) fn pass(
        &mut self,
        replacement: Option<Vec<u8>>,
        piece: (&[u8], bool),
        is_last_chance: bool,
    ) -> Forwarded {
        let must_hold = is_last_chance && !self.has_ended() && self.source() != self.carried_by();
        self.edge.as_mut().map(|edge| edge.pass(replacement, piece, must_hold)).unwrap_or_default()
    }
}
