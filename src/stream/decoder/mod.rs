//! The provider's side of one attempt: framing, events, usage, and whether the answer is complete.

mod audio;
mod whole;

use std::ops::ControlFlow::{self, Break, Continue};

pub use self::whole::Verdict;
use super::finishes::FinishDue;
use super::meaning::{self, Meaning};
use super::rules::ReplyRules;
use crate::api::facts::Operation;
use crate::api::protocol::Protocol;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::Provider;
use crate::provider::extras::Extras;
use crate::provider::failure::Failure;
use crate::provider::units::Units;
use crate::provider::usage::{TokenCounter, Usage, tokens_in};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse::{Framer, SseEvent, SseFrame};
use crate::translate::answer::event::{Event, StopReason};
use crate::translate::reader::{Detail, ReplyReader, ReplyReading};
use crate::translate::sent::Sent;

/// The most that a stream may send before its first output. Each Responses opener repeats the instructions and tools.
pub const MAX_OPENING_BYTES: usize = 16 << 20;

/// A stream before its first real output, while it can still fail over unseen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Waiting,
    Output,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Running,
    Finished,
    Broken(Failure),
}

/// One frame of a stream, as the decoder understood it.
pub(crate) struct DecodedFrame<'a> {
    /// Its bytes in the stream: 0 where the stream ended without a frame.
    pub size: usize,
    /// False for what was left at the end of the stream, whose blank line the framer added.
    pub is_whole: bool,
    pub event: &'a SseEvent<'a>,
    /// The decoder's `flow` says whether the stream goes on after this.
    pub meaning: &'a Meaning<'a>,
}

pub struct Decoder {
    rules: ReplyRules,
    protocol: &'static dyn Protocol,
    reader: Box<dyn ReplyReader>,
    expected_choices: u64,
    framer: Framer,
    flow: Flow,
    counter: TokenCounter,
    /// One bit for each choice.
    begun: u128,
    finished: u128,
    finish_due: FinishDue,
    has_call: bool,
    /// The last call has a name, and neither arguments nor an end.
    is_call_bare: bool,
    /// The model itself chose to stop. Some servers give a reason only for a limit.
    has_chosen_to_stop: bool,
    output_events: u64,
    output_bytes: u64,
    /// The output that is not reasoning.
    answer_bytes: u64,
    dropped_events: u64,
    opening: Opening,
    opening_bytes: usize,
    error_body: Vec<u8>,
    /// The error came with usage, so the provider bills for the call all the same.
    is_error_billed: bool,
    client_body: Option<Vec<u8>>,
    /// Those that the request asks for, in a task's API.
    asked_units: Option<Units>,
    /// The reply is bytes, which are passed on unread.
    is_audio: bool,
    was_reset: bool,
    /// A whole reply or a first event has stopped in the middle of its JSON.
    is_cut_short: bool,
}

impl Decoder {
    pub fn new(rules: ReplyRules, request: &Request) -> Self {
        Self::unread(rules, request.choices(), request.asked_units())
    }

    fn unread(rules: ReplyRules, choices: u64, asked_units: Option<Units>) -> Self {
        let protocol = protocol(rules.api);
        Self {
            rules,
            protocol,
            reader: protocol.reply_reader(),
            expected_choices: choices.min(u128::BITS.into()),
            framer: Framer::default(),
            flow: Flow::Running,
            counter: TokenCounter::new(protocol.facts().usage, asked_units),
            begun: 0,
            finished: 0,
            finish_due: FinishDue::default(),
            has_call: false,
            is_call_bare: false,
            has_chosen_to_stop: false,
            output_events: 0,
            output_bytes: 0,
            answer_bytes: 0,
            dropped_events: 0,
            opening: Opening::Waiting,
            opening_bytes: 0,
            error_body: Vec::new(),
            is_error_billed: false,
            client_body: None,
            asked_units,
            is_audio: false,
            was_reset: false,
            is_cut_short: false,
        }
    }

    pub(crate) fn rules(&self) -> &ReplyRules {
        &self.rules
    }

    /// Ends the stream for a reason of the gateway's own.
    pub(crate) fn overrule(&mut self, flow: Flow) {
        self.flow = flow;
        self.finished = 0;
    }

    /// Whether the provider ignores the request's limit. The margin is wide, because tokens are only estimated.
    pub(crate) fn is_far_past_limit(&self) -> bool {
        let is_past = |limit: u64| tokens_in(self.answer_bytes) > limit.saturating_mul(4).saturating_add(256);
        self.finished == 0 && self.rules.limit.is_some_and(is_past)
    }

    /// Forgets all that was read, because the stream will be fed again from its first byte.
    pub fn rewind(&mut self) {
        *self = self.rewound();
    }

    pub(super) fn rewound(&self) -> Self {
        let mut unread = Self::unread(self.rules.clone(), self.expected_choices, self.asked_units);
        unread.finish_due = self.finish_due;
        unread.is_audio = self.is_audio;
        unread.counter.added_input = self.counter.added_input;
        unread
    }

    /// From now on, a stream that ends without a finish reason that is due has broken.
    pub fn expect_finish(&mut self, due: FinishDue) {
        self.finish_due = due;
    }

    /// Where the stream gave a finish reason that was not known to be due: whether that came after a call.
    pub(crate) fn unexpected_finish(&self) -> Option<bool> {
        (self.has_chosen_to_stop && !self.finish_due.after(self.has_call)).then_some(self.has_call)
    }

    /// The reply continues `sent`, which is therefore part of its prompt.
    pub fn note_continuation(&mut self, sent: &Sent) {
        self.counter.added_input = sent.input_tokens();
    }

    /// `chunk` holds only new bytes. The first answer other than `Waiting` is final, and `end` forces one.
    pub fn read_opening(&mut self, provider: &Provider, chunk: &[u8], end: bool) -> Opening {
        if self.opening != Opening::Waiting {
            return self.opening;
        }
        if self.is_audio {
            return self.read_audio_opening(chunk, end);
        }
        let broken = Opening::Failed(Failure::BROKEN);
        self.opening_bytes = self.opening_bytes.saturating_add(chunk.len());
        let mut error_body = Vec::new();
        let mut is_cut_short = false;
        let mut fail = |error: &[u8], data: &[u8]| {
            error_body = as_error_body(error, data);
            Break(Opening::Failed(Failure::in_stream(provider, error)))
        };
        let must_call = self.rules.must_call;
        let detail = if must_call { Detail::Answer } else { Detail::Summary };
        let decision = self.read_stream(provider, chunk, end, detail, |decoder, frame| match frame.meaning {
            Meaning::Failed { error, data } => fail(error, data),
            Meaning::Data(data, ReplyReading { error_if_empty: Some(error), .. }) => {
                fail(error.raw().as_bytes(), data.raw().as_bytes())
            }
            Meaning::Data(_, reading) if must_call && reading.settles_forced_call() => Break(Opening::Output),
            _ if must_call && decoder.flow == Flow::Finished => Break(Opening::Failed(Failure::UNUSABLE)),
            Meaning::Data(_, reading) if !must_call && reading.is_output() => Break(Opening::Output),
            Meaning::Data(_, reading) if reading.is_terminal => Break(broken),
            Meaning::Corrupt | Meaning::Done => {
                // An end between two events has no bytes.
                is_cut_short = matches!(frame.meaning, Meaning::Corrupt) && (frame.size > 0 || !end);
                Break(broken)
            }
            Meaning::Data(..) | Meaning::Comment | Meaning::Noise => Continue(()),
        });
        self.error_body = error_body;
        self.is_cut_short = is_cut_short;
        self.opening = match decision {
            Some(opening) => opening,
            None if end || self.opening_bytes > MAX_OPENING_BYTES => broken,
            None => Opening::Waiting,
        };
        self.opening
    }

    /// Reads on in a stream that nobody is sent.
    pub(crate) fn read_unsent(&mut self, provider: &Provider, chunk: &[u8], end: bool) {
        self.read_stream::<()>(provider, chunk, end, Detail::Summary, |_, _| Continue(()));
    }

    /// Whether the reply is sound, but lacks the call that the client forces.
    pub(crate) fn has_missed_call(&self) -> bool {
        self.rules.must_call && self.flow == Flow::Finished && self.error_body.is_empty()
    }

    /// Whether the provider has sent only a part of a whole reply, or of a stream's first event.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.is_cut_short || self.held_bytes() > 0
    }

    /// The error event that ended the stream, as a JSON body; empty if the stream failed without one.
    pub fn error_body(&self) -> &[u8] {
        &self.error_body
    }

    /// Shows `visit` each frame until it breaks or the stream is over. An end that comes too early is `Corrupt`.
    pub(crate) fn read_stream<B>(
        &mut self,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        detail: Detail,
        mut visit: impl FnMut(&Self, &DecodedFrame) -> ControlFlow<B>,
    ) -> Option<B> {
        if self.flow != Flow::Running {
            return None;
        }
        let mut framer = std::mem::take(&mut self.framer);
        let mut take = |frame: Option<&[u8]>, is_whole: bool, is_end: bool| {
            // A provider may make fewer images than it was asked for.
            if is_end && self.asked_units.is_some() && !self.was_reset {
                self.expected_choices = 1;
            }
            let event = frame.map(SseEvent::read).unwrap_or_default();
            let meaning = &match frame {
                Some(_) => meaning::of_event(&mut *self.reader, detail, &event),
                None => Meaning::Corrupt,
            };
            let size = frame.map_or(0, <[u8]>::len);
            self.follow(provider, meaning, is_whole);
            visit(self, &DecodedFrame { size, is_whole, event: &event, meaning }).map_break(Some)?;
            if self.flow == Flow::Running { Continue(()) } else { Break(None) }
        };
        let mut outcome = framer.feed(chunk, end, |frame| match frame {
            SseFrame::Whole(frame) => take(Some(frame), true, false),
            SseFrame::Last(frame) => take(Some(frame), false, false),
            SseFrame::TooLarge => take(None, false, false),
        });
        if end && outcome.is_continue() {
            outcome = take(None, false, true);
        }
        self.framer = framer;
        outcome.break_value().flatten()
    }

    fn follow(&mut self, provider: &Provider, meaning: &Meaning, is_whole: bool) {
        match meaning {
            Meaning::Comment => {}
            Meaning::Noise => self.dropped_events += u64::from(is_whole),
            Meaning::Done if self.protocol.facts().ends_with_done => self.end(),
            Meaning::Corrupt | Meaning::Done => self.stop(Failure::BROKEN),
            Meaning::Failed { error, data } => {
                let [usage, response] = Json::from_bytes(data).unwrap_or_default().pick(["usage", "response"]);
                let usage = usage.or(response.get("usage"));
                self.counter.report(usage);
                self.error_body = as_error_body(error, data);
                self.is_error_billed = usage.is_object();
                self.stop(Failure::in_stream(provider, error));
            }
            Meaning::Data(_, reading) => self.note(reading),
        }
    }

    fn note(&mut self, reading: &ReplyReading) {
        reading.measure(&mut self.counter);
        if let Some(units) = self.counter.units_mut() {
            units.report(self.reader.units());
        }
        self.output_events += u64::from(reading.is_output());
        self.output_bytes += reading.output_bytes as u64;
        self.answer_bytes += if reading.is_reasoning { 0 } else { reading.output_bytes as u64 };
        self.begun |= reading.choices;
        self.finished |= reading.finished;
        self.has_call |= reading.starts_call;
        for event in &reading.events {
            match event {
                Event::Call { .. } => self.is_call_bare = true,
                Event::Arguments { piece, .. } => self.is_call_bare &= piece.is_empty(),
                Event::BlockEnd { .. } => self.is_call_bare = false,
                Event::Stop(reason) => self.has_chosen_to_stop |= *reason == StopReason::End,
                _ => {}
            }
        }
        if reading.is_terminal {
            self.end();
        }
    }

    /// The stream's last event has come. Some servers send that also when their model has died.
    fn end(&mut self) {
        // A server may well give fewer choices than it was asked for.
        let lacks_finish = self.finished == 0 || self.has_open_choice();
        let is_due = self.finish_due.after(self.has_call) || (self.is_call_bare && self.finish_due.after_text);
        let is_cut = if self.asked_units.is_some() { self.has_open_choice() } else { lacks_finish && is_due };
        self.flow = if is_cut { Flow::Broken(Failure::BROKEN) } else { Flow::Finished };
    }

    /// Nothing more will come. That is a failure only if the answer is incomplete.
    fn stop(&mut self, failure: Failure) {
        self.flow = if self.all_finished() { Flow::Finished } else { Flow::Broken(failure) };
    }

    pub fn flow(&self) -> Flow {
        self.flow
    }

    /// The provider's figures as far as they go, and a marked estimate beyond that.
    pub fn usage(&self, request: &Request) -> Usage {
        let is_free = request.operation() == Operation::CountTokens;
        if is_free { Usage::default() } else { self.counter.usage(|| request.estimated_input_tokens()) }
    }

    pub fn extras(&self) -> &Extras {
        self.counter.extras()
    }

    /// What a call that gave no output has used, if its provider has counted any and bills for it.
    pub(crate) fn usage_before_output(&self, request: &Request) -> Option<Usage> {
        (self.counter.has_report() && (self.error_body.is_empty() || self.is_error_billed)).then(|| self.usage(request))
    }

    pub(crate) fn counter(&self) -> &TokenCounter {
        &self.counter
    }

    fn has_open_choice(&self) -> bool {
        self.begun & !self.finished != 0
    }

    pub(crate) fn all_finished(&self) -> bool {
        !self.has_open_choice() && u64::from(self.finished.count_ones()) >= self.expected_choices
    }

    pub(crate) fn any_finished(&self) -> bool {
        self.finished != 0
    }

    /// Keep-alives are not among the output events.
    pub(crate) fn output_events(&self) -> u64 {
        self.output_events
    }

    /// An estimate from the output itself, so without the reasoning that the provider hides.
    pub(crate) fn streamed_tokens(&self) -> u64 {
        tokens_in(self.output_bytes)
    }

    pub fn dropped_events(&self) -> u64 {
        self.dropped_events
    }

    /// The bytes of an incomplete event.
    pub fn held_bytes(&self) -> usize {
        self.framer.held_bytes()
    }
}

/// An error that lay deeper in its event is brought to the top, where SDKs look for it.
fn as_error_body(error: &[u8], data: &[u8]) -> Vec<u8> {
    let [error_json, data_json] = [error, data].map(|bytes| Json::from_bytes(bytes).unwrap_or_default());
    match data_json.try_pick(["error"]) {
        Some([top]) if top.is_set() || error == data => data_json.raw().into(),
        _ if error_json.try_pick([]).is_some() => format!(r#"{{"error":{}}}"#, error_json.raw()).into(),
        _ => {
            let message = error_json.string().unwrap_or_else(|| String::from_utf8_lossy(error));
            format!(r#"{{"error":{{"message":{}}}}}"#, quoted(&message)).into_bytes()
        }
    }
}
