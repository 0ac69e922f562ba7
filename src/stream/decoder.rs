//! The provider's side of one attempt: framing, events, usage, and whether the answer is complete.

use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::value::RawValue;

use super::meaning::{self, Meaning};
use super::translation::{AnswerFeed, ReplyRules};
use crate::api::facts::Operation;
use crate::api::protocol::Protocol;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Fault, Provider};
use crate::provider::extras::Extras;
use crate::provider::failure::Failure;
use crate::provider::usage::{TokenCounter, Usage, tokens_in};
use crate::syntax::http::{Headers, is_compressed};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse::{Framer, SseEvent, SseFrame};
use crate::translate::answer::Answer;
use crate::translate::sent::Sent;
use crate::translate::summary::Summary;

/// The most that a stream may send before its first output. Each Responses opener repeats the instructions and tools.
pub const MAX_OPENING_BYTES: usize = 16 << 20;
/// A rough figure for prose, less the JSON around it.
const TEXT_BYTES_PER_COMPRESSED_BYTE: usize = 2;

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

/// Whether a whole reply is an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Answer(Usage),
    Failed(Failure),
}

/// One frame of a stream, as the decoder understood it.
pub struct Decoded<'a> {
    /// Empty where the stream ended without a frame.
    pub frame: &'a [u8],
    /// False for what was left at the end of the stream, whose blank line the framer added.
    pub is_whole: bool,
    pub event: &'a SseEvent<'a>,
    /// The decoder's `flow` says whether the stream goes on after this.
    pub meaning: &'a Meaning<'a>,
}

pub struct Decoder {
    rules: ReplyRules,
    /// Sets the ids of a translated reply apart from those of earlier turns.
    seed: u64,
    protocol: &'static dyn Protocol,
    expected_choices: u64,
    framer: Framer,
    flow: Flow,
    counter: TokenCounter,
    /// One bit for each choice.
    begun: u128,
    finished: u128,
    output_events: u64,
    /// The output that is not reasoning.
    answer_bytes: u64,
    dropped_events: u64,
    opening: Opening,
    opening_bytes: usize,
    error_body: Vec<u8>,
    /// The error came with usage, so the provider bills for the call all the same.
    is_error_billed: bool,
    feed: Option<Box<AnswerFeed>>,
    client_body: Option<Vec<u8>>,
}

impl Decoder {
    pub fn new(rules: ReplyRules, request: &Request) -> Self {
        Self::unread(rules, request.size() as u64, request.choices())
    }

    fn unread(rules: ReplyRules, seed: u64, choices: u64) -> Self {
        let api = rules.api;
        Self {
            rules,
            seed,
            protocol: protocol(api),
            expected_choices: choices.min(u128::BITS.into()),
            framer: Framer::default(),
            flow: Flow::Running,
            counter: TokenCounter::new(protocol(api).facts().usage),
            begun: 0,
            finished: 0,
            output_events: 0,
            answer_bytes: 0,
            dropped_events: 0,
            opening: Opening::Waiting,
            opening_bytes: 0,
            error_body: Vec::new(),
            is_error_billed: false,
            feed: None,
            client_body: None,
        }
    }

    pub fn rules(&self) -> &ReplyRules {
        &self.rules
    }

    /// The reply as events of no API. A caller borrows it while it reads, and gives it back with `return_feed`.
    pub fn take_feed(&mut self) -> Option<Box<AnswerFeed>> {
        self.feed.take().or_else(|| AnswerFeed::new(&self.rules, self.seed).map(Box::new))
    }

    /// A `failure` breaks the stream, however well the provider ends it.
    pub fn return_feed(&mut self, feed: Box<AnswerFeed>, failure: Option<Failure>) {
        self.feed = Some(feed);
        failure.into_iter().for_each(|failure| self.overrule(Flow::Broken(failure)));
    }

    /// Ends the stream for a reason of the gateway's own.
    pub fn overrule(&mut self, flow: Flow) {
        (self.flow, self.finished) = (flow, 0);
    }

    /// Whether the provider ignores the request's limit. The margin is wide, because tokens are only estimated.
    pub fn is_far_past_limit(&self) -> bool {
        let is_past = |limit: u64| tokens_in(self.answer_bytes) > limit.saturating_mul(4).saturating_add(256);
        self.finished == 0 && self.rules.limit.is_some_and(is_past)
    }

    /// A whole answer as the stream that was asked for. `None` if `whole` is not an answer of the provider's API.
    pub fn as_stream(&self, whole: &[u8]) -> Option<Vec<u8>> {
        self.protocol.as_stream(whole)
    }

    /// Forgets all that was read, because the stream will be fed again from its first byte.
    pub fn rewind(&mut self) {
        let added_input = self.counter.added_input;
        *self = Self::unread(self.rules.clone(), self.seed, self.expected_choices);
        self.counter.added_input = added_input;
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
        let broken = Opening::Failed(Failure::BROKEN);
        self.opening_bytes = self.opening_bytes.saturating_add(chunk.len());
        let mut error_body = Vec::new();
        let mut fail = |error: &[u8], data: &[u8]| {
            error_body = as_error_body(error, data);
            Break(Opening::Failed(Failure::in_stream(provider, error)))
        };
        let decision = self.read_stream(provider, chunk, end, |_, decoded| match decoded.meaning {
            Meaning::Failed { error, data } => fail(error, data),
            Meaning::Data(data, Summary { error_if_empty: Some(error), .. }) => {
                fail(error.raw().as_bytes(), data.raw().as_bytes())
            }
            Meaning::Data(_, summary) if summary.is_output() => Break(Opening::Output),
            Meaning::Data(_, summary) if summary.terminal => Break(broken),
            Meaning::Corrupt | Meaning::Done => Break(broken),
            Meaning::Data(..) | Meaning::Comment | Meaning::Noise => Continue(()),
        });
        self.error_body = error_body;
        self.opening = match decision {
            Some(opening) => opening,
            None if end || self.opening_bytes > MAX_OPENING_BYTES => broken,
            None => Opening::Waiting,
        };
        self.opening
    }

    /// The error event that ended the stream, as a JSON body; empty if the stream failed without one.
    pub fn error_body(&self) -> &[u8] {
        &self.error_body
    }

    /// Shows `visit` each frame until it breaks or the stream is over. An end that comes too early is `Corrupt`.
    pub fn read_stream<B>(
        &mut self,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        mut visit: impl FnMut(&Self, &Decoded) -> ControlFlow<B>,
    ) -> Option<B> {
        if self.flow != Flow::Running {
            return None;
        }
        let mut framer = std::mem::take(&mut self.framer);
        let mut take = |frame: Option<&[u8]>, is_whole: bool| {
            let event = frame.map(SseEvent::read).unwrap_or_default();
            let meaning = &frame.map_or(Meaning::Corrupt, |frame| meaning::of_event(self.protocol, &event, frame));
            self.follow(provider, meaning, is_whole);
            visit(self, &Decoded { frame: frame.unwrap_or_default(), is_whole, event: &event, meaning })
                .map_break(Some)?;
            if self.flow == Flow::Running { Continue(()) } else { Break(None) }
        };
        let mut outcome = framer.feed(chunk, end, |frame| match frame {
            SseFrame::Whole(frame) => take(Some(frame), true),
            SseFrame::Last(frame) => take(Some(frame), false),
            SseFrame::TooLarge => take(None, false),
        });
        if end && outcome.is_continue() {
            outcome = take(None, false);
        }
        self.framer = framer;
        outcome.break_value().flatten()
    }

    fn follow(&mut self, provider: &Provider, meaning: &Meaning, is_whole: bool) {
        match meaning {
            Meaning::Comment => {}
            Meaning::Noise => self.dropped_events += u64::from(is_whole),
            Meaning::Done if self.protocol.facts().ends_with_done => self.flow = Flow::Finished,
            Meaning::Corrupt | Meaning::Done => self.stop(Failure::BROKEN),
            Meaning::Failed { error, data } => {
                let [usage, response] = Json::from_bytes(data).unwrap_or_default().pick(["usage", "response"]);
                let usage = usage.or(response.get("usage"));
                self.counter.report(usage);
                (self.error_body, self.is_error_billed) = (as_error_body(error, data), usage.is_object());
                self.stop(Failure::in_stream(provider, error));
            }
            Meaning::Data(_, summary) => self.note(summary),
        }
    }

    fn note(&mut self, summary: &Summary) {
        summary.measure(&mut self.counter);
        self.output_events += u64::from(summary.is_output());
        self.answer_bytes += if summary.is_reasoning { 0 } else { summary.output_bytes as u64 };
        self.begun |= summary.choices;
        self.finished |= summary.finished;
        if summary.terminal {
            self.flow = Flow::Finished;
        }
    }

    /// Nothing more will come. That is a failure only if the answer is incomplete.
    fn stop(&mut self, failure: Failure) {
        self.flow = if self.all_finished() { Flow::Finished } else { Flow::Broken(failure) };
    }

    pub fn read_whole(
        &mut self,
        request: &Request,
        provider: &Provider,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Verdict {
        let compressed = is_compressed(headers);
        if !(200..300).contains(&status) {
            let mut failure = self.failure(provider, status, headers, if compressed { &[] } else { body }, unix_ms);
            // Most servers lack the other operations, and that says nothing about their models.
            if request.operation() != Operation::Generate
                && matches!(status, 404 | 405 | 501)
                && failure.fault != Fault::CallerError
            {
                failure.fault = Fault::UnservedApi;
            }
            return Verdict::Failed(failure);
        }
        let reply = Json::from_bytes(body).unwrap_or_default();
        if request.operation() == Operation::CountTokens {
            // Bedrock has another name for it.
            self.client_body = reply.get("inputTokens").count().map(|it| format!(r#"{{"input_tokens":{it}}}"#).into());
            let is_count = compressed || self.client_body.is_some() || reply.get("input_tokens").count().is_some();
            let unserved = Failure { fault: Fault::UnservedApi, retry_after: None };
            return if is_count { Verdict::Answer(Usage::default()) } else { Verdict::Failed(unserved) };
        }
        // A translation and the simple API's reply are made from the text, so there a compressed one is of no use.
        if compressed && !body.is_empty() && !request.is_simple() && !self.rules.is_translated() {
            self.counter.saw_output(body.len().saturating_mul(TEXT_BYTES_PER_COMPRESSED_BYTE));
            return Verdict::Answer(self.usage(request));
        }
        let failure = match meaning::of_reply(self.protocol, reply) {
            Some(Summary { error: Some(error), .. }) => {
                Some(self.failure(provider, status, headers, error.raw().as_bytes(), unix_ms))
            }
            Some(summary) if summary.is_output() => {
                self.note(&summary);
                None
            }
            // Some proxies put an error of their own shape in a 200. Only a configured rule can tell what it means.
            _ => Some(Failure::without_answer(provider, status, body)),
        };
        if let Some(failure) = failure {
            // What a provider has counted, it bills for.
            self.counter.report(reply.get("usage"));
            return Verdict::Failed(failure);
        }
        let usage = self.usage(request);
        if self.rules.is_translated() {
            let Some(translated) = self.translate_whole(reply, usage) else { return Verdict::Failed(Failure::BROKEN) };
            self.client_body = Some(translated.into_bytes());
        } else {
            self.client_body =
                Some(self.rules.tags(reply)).filter(|tags| !tags.is_empty()).map(|tags| tags.apply().into());
        }
        Verdict::Answer(usage)
    }

    fn translate_whole(&mut self, reply: Json, usage: Usage) -> Option<String> {
        let (mut feed, mut answer) = (self.take_feed()?, Answer::default());
        let is_sound = feed.read(reply, true, &mut answer, &mut |_, _| {}) && feed.flush(&mut answer, &mut |_, _| {});
        answer.end(usage, self.counter.reasoning_tokens(), None, &mut |_, _| {});
        protocol(self.rules.client_api).translator().filter(|_| is_sound).map(|client| client.write_reply(&answer))
    }

    /// What the client gets for the answer that `read_whole` read. `None` where that is the provider's own bytes.
    pub fn take_client_body(&mut self) -> Option<Vec<u8>> {
        self.client_body.take()
    }

    fn failure(&self, provider: &Provider, status: u16, headers: &Headers, error: &[u8], unix_ms: u64) -> Failure {
        Failure::read(provider, self.protocol.facts().is_optional, status, headers, error, unix_ms)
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
    pub fn usage_before_output(&self, request: &Request) -> Option<Usage> {
        (self.counter.has_report() && (self.error_body.is_empty() || self.is_error_billed)).then(|| self.usage(request))
    }

    /// The usage of a reply that is too large to read, from the report in its last bytes.
    pub fn usage_in_tail(&mut self, request: &Request, tail: &[u8]) -> Option<Usage> {
        const KEY: &str = "\"usage\"";
        let tail = String::from_utf8_lossy(tail);
        let value = tail.rsplit_once(KEY)?.1.trim_start().strip_prefix(':')?;
        let report = serde_json::Deserializer::from_str(value).into_iter::<&RawValue>().next()?.ok()?;
        self.counter.report(Json::new(report.get()));
        self.usage_before_output(request)
    }

    pub fn counter(&self) -> &TokenCounter {
        &self.counter
    }

    pub fn all_finished(&self) -> bool {
        self.begun & !self.finished == 0 && u64::from(self.finished.count_ones()) >= self.expected_choices
    }

    pub fn any_finished(&self) -> bool {
        self.finished != 0
    }

    /// Keep-alives are not among the output events.
    pub fn output_events(&self) -> u64 {
        self.output_events
    }

    pub fn dropped_events(&self) -> u64 {
        self.dropped_events
    }

    /// The bytes of an incomplete event, and of translated ones that wait for their turn.
    pub fn held_bytes(&self) -> usize {
        self.framer.held_bytes() + self.feed.as_ref().map_or(0, |feed| feed.held_bytes())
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
