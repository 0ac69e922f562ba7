//! The client's side of a committed stream: only whole, sound events pass, and the stream's end is never in doubt.

use std::ops::ControlFlow::{Break, Continue};

use super::api::{self, Meaning, Reading, chat};
use super::fields::Fields;
use super::json::{BOM, Json};
use super::resume::{Identity, NoRest, Rest, Sent};
use super::rewrite::LIMIT_NAMES;
use super::sse::{Event, Frame, Framer, write_event};
use super::usage::Meter;
use super::{Failure, Headers, Request, Usage, bodies, is_compressed};
use crate::config::{Api, Fault, Nanos, Provider, Target, usd_text};

/// The cost of some usage, if the target has a price.
pub type Pricer<'a> = &'a dyn Fn(&Usage) -> Option<Nanos>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Running,
    Finished,
    Broken(Failure),
}

enum Action {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

pub struct Forwarder {
    api: Api,
    framer: Framer,
    flow: Flow,
    meter: Meter,
    estimated_input: u64,
    wants_usage: bool,
    usage_sent: bool,
    expected_choices: u64,
    /// One bit for each choice.
    begun: u128,
    finished: u128,
    identity: Identity,
    /// `None` once the stream cannot be resumed.
    sent: Option<Sent>,
    output_limit: Option<u64>,
    forwarded_events: u64,
    output_events: u64,
    dropped_events: u64,
}

impl Forwarder {
    /// `keep_text` keeps what is needed to resume the stream.
    pub fn new(request: &Request, keep_text: bool) -> Self {
        Self {
            api: request.api(),
            framer: Framer::default(),
            flow: Flow::Running,
            meter: Meter::new(request.api()),
            estimated_input: request.estimated_input_tokens(),
            wants_usage: request.wants_usage(),
            usage_sent: false,
            expected_choices: request.choices().min(u128::BITS.into()),
            begun: 0,
            finished: 0,
            identity: Identity::default(),
            sent: (keep_text && request.api() == Api::Chat).then(Sent::default),
            output_limit: LIMIT_NAMES.iter().find_map(|name| request.field(name).count()).filter(|limit| *limit > 0),
            forwarded_events: 0,
            output_events: 0,
            dropped_events: 0,
        }
    }

    /// Takes the stream from its first byte. Returns what to forward, or `None` where that is `chunk` itself.
    pub fn feed(&mut self, provider: &Provider, chunk: &[u8], end: bool, price: Pricer) -> Option<Vec<u8>> {
        if self.flow != Flow::Running {
            return (!chunk.is_empty()).then(Vec::new);
        }
        let mut framer = std::mem::take(&mut self.framer);
        let mut output = Output { chunk, unchanged: 0, changed: (framer.held_bytes() > 0).then(Vec::new) };
        let _ = framer.feed(chunk, end, |frame| {
            match frame {
                Frame::Whole(frame) => output.apply(self.take(provider, frame, true, price), frame),
                Frame::Last(frame) => {
                    output.copy();
                    output.apply(self.take(provider, frame, false, price), frame);
                }
                Frame::TooLarge => output.apply(self.stop(Failure::BROKEN, price), &[]),
            }
            if self.flow == Flow::Running { Continue(()) } else { Break(()) }
        });
        self.framer = framer;
        if end && self.flow == Flow::Running {
            output.apply(self.stop(Failure::BROKEN, price), &[]);
        }
        output.finish()
    }

    fn take(&mut self, provider: &Provider, frame: &[u8], whole: bool, price: Pricer) -> Action {
        let event = Event::read(frame);
        match api::read_event(self.api, &event, frame) {
            Meaning::Comment if whole => Action::Keep,
            Meaning::Comment => Action::Drop,
            Meaning::Noise => {
                self.dropped_events += u64::from(whole);
                Action::Drop
            }
            Meaning::Corrupt => self.stop(Failure::BROKEN, price),
            Meaning::Failed { error, .. } => self.stop(Failure::in_stream(provider, error), price),
            Meaning::Done if matches!(self.api, Api::Chat | Api::Completions) => {
                self.flow = Flow::Finished;
                // With whitespace before it, an SDK would take it for JSON.
                let is_plain = event.data.as_deref().is_some_and(|data| data.starts_with(b"[DONE]"));
                let done = if is_plain { frame } else { api::terminal_event(self.api) };
                match self.missing_usage(price) {
                    None if is_plain => Action::Keep,
                    usage => Action::Replace([&usage.unwrap_or_default(), done].concat()),
                }
            }
            // The other APIs have terminal events of their own, so this one came early.
            Meaning::Done => self.stop(Failure::BROKEN, price),
            Meaning::Data(data, reading) => {
                self.note(&reading);
                if reading.usage.is_object() { self.with_usage(&event, data, &reading, price) } else { Action::Keep }
            }
        }
    }

    fn note(&mut self, reading: &Reading) {
        reading.measure(&mut self.meter);
        self.forwarded_events += 1;
        self.output_events += u64::from(reading.is_output());
        self.begun |= reading.choices;
        self.finished |= reading.finished;
        self.identity.learn(&reading.chat);
        if reading.terminal {
            self.flow = Flow::Finished;
        }
        if let Some(sent) = &mut self.sent
            && (reading.chat.beyond_text
                || self.begun > 1
                || !sent.add(&chat::text_of(reading.chat.content), self.meter.output_tokens()))
        {
            self.sent = None;
        }
    }

    fn with_usage(&mut self, event: &Event, data: Json, reading: &Reading, price: Pricer) -> Action {
        if !self.wants_usage {
            let only_usage = !reading.is_output() && (reading.choices == 0 || self.all_finished());
            return if only_usage { Action::Drop } else { Action::Keep };
        }
        self.usage_sent = true;
        let (Some(cost), Some(span)) = (price(&self.usage()), reading.usage.span_in(data.raw())) else {
            return Action::Keep;
        };
        let mut usage = Fields::of(reading.usage);
        usage.set("cost", usd_text(cost));
        if self.usage().estimated {
            usage.set("estimated", "true");
        }
        let mut data = data.raw().to_owned();
        data.replace_range(span, &usage.finish());
        let mut priced = Vec::with_capacity(data.len() + 64);
        write_event(&mut priced, event.name, &data);
        Action::Replace(priced)
    }

    pub fn all_finished(&self) -> bool {
        self.begun & !self.finished == 0 && u64::from(self.finished.count_ones()) >= self.expected_choices
    }

    /// Nothing more will come. That is a failure only if the answer is incomplete.
    fn stop(&mut self, failure: Failure, price: Pricer) -> Action {
        if !self.all_finished() {
            self.flow = Flow::Broken(failure);
            return Action::Drop;
        }
        self.flow = Flow::Finished;
        Action::Replace([&self.missing_usage(price).unwrap_or_default(), api::terminal_event(self.api)].concat())
    }

    /// The usage chunk that the client asked for and the provider did not send.
    fn missing_usage(&self, price: Pricer) -> Option<Vec<u8>> {
        let owed = self.wants_usage && !self.usage_sent && matches!(self.api, Api::Chat | Api::Completions);
        owed.then(|| self.usage()).map(|usage| self.identity.usage_event(self.api, &usage, price(&usage)))
    }

    pub fn flow(&self) -> Flow {
        self.flow
    }

    /// The provider's figures as far as they go, and a marked estimate beyond that.
    pub fn usage(&self) -> Usage {
        self.meter.usage(|| self.estimated_input)
    }

    pub fn dropped_events(&self) -> u64 {
        self.dropped_events
    }

    /// Keep-alives are not among them.
    pub fn output_events(&self) -> u64 {
        self.output_events
    }

    /// Frees the text, after which the stream cannot be resumed.
    pub fn forget_text(&mut self) {
        self.sent = None;
    }

    /// An incomplete event, and the text kept for resuming.
    pub fn held_bytes(&self) -> usize {
        self.framer.held_bytes() + self.sent.as_ref().map_or(0, |sent| sent.text().len())
    }

    /// What the client has so far, if another target could go on from there.
    pub fn sent(&self) -> Option<&Sent> {
        let within_limit = self.output_limit.is_none_or(|limit| self.meter.output_tokens() < limit);
        self.sent.as_ref().filter(|_| within_limit && self.finished == 0 && self.flow != Flow::Finished)
    }

    /// Reads the whole reply, SSE or JSON, of the target that was asked for the rest.
    pub fn rest(
        &self,
        request: &Request,
        target: &Target,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Result<Rest, NoRest> {
        let failure = match &self.sent {
            _ if !(200..300).contains(&status) => {
                Failure::read(&target.provider, self.api, status, headers, body, unix_ms)
            }
            Some(sent) if !is_compressed(headers) => return Rest::read(request, target, sent, body),
            _ => Failure::UNUSABLE,
        };
        Err(NoRest { failure, usage: None })
    }

    /// The events that complete the client's stream.
    pub fn splice(&self, rest: &Rest, total_cost: Option<Nanos>) -> Vec<u8> {
        let identity = self.identity.continued_by(rest);
        let mut events = rest.events(&identity);
        if self.wants_usage {
            events.extend(identity.usage_event(self.api, &self.usage().plus(&rest.usage), total_cost));
        }
        events.extend_from_slice(api::terminal_event(self.api));
        events
    }

    /// Ends a broken stream so that the API's official SDK raises.
    pub fn error_event(&self, message: &str) -> Vec<u8> {
        // A client would try a broken stream again, which is of no use after a refusal.
        let is_refused = matches!(self.flow, Flow::Broken(failure) if failure.fault == Fault::ContentFilter);
        let kind = if is_refused { (400, "content_filter") } else { (502, "stream_broken") };
        bodies::error_event(self.api, kind, message, self.forwarded_events)
    }
}

/// What one call forwards. Nothing is copied while that is still a prefix of the chunk.
struct Output<'a> {
    chunk: &'a [u8],
    unchanged: usize,
    changed: Option<Vec<u8>>,
}

impl Output<'_> {
    fn copy(&mut self) -> &mut Vec<u8> {
        self.changed.get_or_insert_with(|| self.chunk.get(..self.unchanged).unwrap_or_default().to_vec())
    }

    fn apply(&mut self, action: Action, frame: &[u8]) {
        // An SDK would take a byte order mark for part of the first field's name.
        let without_bom = frame.strip_prefix(BOM.as_bytes());
        match action {
            Action::Keep if self.changed.is_none() && without_bom.is_none() => self.unchanged += frame.len(),
            Action::Keep => self.copy().extend_from_slice(without_bom.unwrap_or(frame)),
            Action::Replace(bytes) => self.copy().extend(bytes),
            Action::Drop => _ = self.copy(),
        }
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if self.unchanged < self.chunk.len() {
            self.copy();
        }
        self.changed
    }
}
