//! The client's side of a committed stream: only whole, sound events pass, and the stream's end is never in doubt.

use std::ops::ControlFlow::Continue;

use super::chat;
use super::continuation::{Continuation, ContinuationError};
use super::decoder::{Decoded, Decoder, Flow};
use super::meaning::Meaning;
use super::protocol::Protocol;
use super::protocol::errors::ClientError;
use super::protocol::params::LIMIT_NAMES;
use super::protocol::sent::{Identity, Sent};
use super::protocol::summary::Summary;
use super::protocol::usage::{Pricer, Pricing, TokenCounter};
use super::providers::failure::Failure;
use super::request::Request;
use super::syntax::fields::Fields;
use super::syntax::http::{Headers, is_compressed};
use super::syntax::json::{BOM, Json};
use super::syntax::sse::write_event;
use super::translated_stream::TranslatedStream;
use crate::config::{Fault, NanoUsd, Provider, Target, usd_text};

/// What becomes of one of the provider's frames.
enum Edit {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// Outlives the attempt that feeds it.
pub struct StreamWriter {
    protocol: &'static dyn Protocol,
    wants_usage: bool,
    usage_sent: bool,
    identity: Identity,
    /// `None` once the stream cannot be resumed.
    sent: Option<Sent>,
    output_limit: Option<u64>,
    forwarded_events: u64,
    /// The feeding decoder's state after the last chunk.
    counter: TokenCounter,
    flow: Flow,
    any_finished: bool,
    /// From the first chunk of a provider that speaks another API.
    translated: Option<Box<TranslatedStream>>,
}

impl StreamWriter {
    /// `keep_text` keeps what is needed to resume the stream.
    pub fn new(request: &Request, keep_text: bool) -> Self {
        let protocol = request.protocol();
        let output_limit = LIMIT_NAMES.iter().find_map(|name| request.body().field(name).count());
        Self {
            protocol,
            wants_usage: request.wants_usage(),
            usage_sent: false,
            identity: Identity::default(),
            sent: (keep_text && protocol.facts().resumes).then(Sent::default),
            output_limit: output_limit.filter(|limit| *limit > 0),
            forwarded_events: 0,
            counter: TokenCounter::default(),
            flow: Flow::Running,
            any_finished: false,
            translated: None,
        }
    }

    /// Takes the stream from its first byte. Returns what to forward, or `None` where that is `chunk` itself.
    pub fn forward(
        &mut self,
        decoder: &mut Decoder,
        request: &Request,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        price: Pricer,
    ) -> Option<Vec<u8>> {
        let pricing = Pricing { estimate_input: &|| request.estimated_input_tokens(), price };
        self.forward_priced(decoder, provider, chunk, end, pricing)
    }

    pub(super) fn forward_priced(
        &mut self,
        decoder: &mut Decoder,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        pricing: Pricing,
    ) -> Option<Vec<u8>> {
        if let Some(translator) = self.protocol.translator().filter(|_| decoder.rules().is_translated()) {
            self.translated.get_or_insert_with(|| Box::new(TranslatedStream::new(translator, self.wants_usage)));
        }
        let output = match &mut self.translated {
            Some(stream) => Some(stream.forward(decoder, provider, (chunk, end), pricing, &mut self.sent)),
            None => self.pass_through(decoder, provider, (chunk, end), pricing),
        };
        (self.counter, self.flow, self.any_finished) = (*decoder.counter(), decoder.flow(), decoder.any_finished());
        output
    }

    fn pass_through(
        &mut self,
        decoder: &mut Decoder,
        provider: &Provider,
        (chunk, end): (&[u8], bool),
        pricing: Pricing,
    ) -> Option<Vec<u8>> {
        let mut output = EditedChunk { chunk, unchanged: 0, changed: (decoder.held_bytes() > 0).then(Vec::new) };
        decoder.read_stream::<()>(provider, chunk, end, |decoder, decoded| {
            if !decoded.is_whole {
                output.copy();
            }
            output.apply(self.edit(decoder, decoded, pricing), decoded.frame);
            Continue(())
        });
        output.finish()
    }

    fn edit(&mut self, decoder: &Decoder, decoded: &Decoded, pricing: Pricing) -> Edit {
        match decoded.meaning {
            Meaning::Comment if decoded.is_whole => Edit::Keep,
            Meaning::Data(data, summary) => {
                self.note(decoder, summary);
                self.edit_data(decoder, decoded.event.name, *data, summary, pricing)
            }
            _ if decoder.flow() == Flow::Finished => self.ending(decoder, decoded, pricing),
            _ => Edit::Drop,
        }
    }

    fn note(&mut self, decoder: &Decoder, summary: &Summary) {
        self.forwarded_events += 1;
        self.identity.learn(&summary.excerpt);
        if let Some(sent) = &mut self.sent
            && (summary.excerpt.beyond_text
                || summary.choices > 1
                || !sent.add(&chat::decode::text_of(summary.excerpt.content), decoder.counter().output_tokens()))
        {
            self.sent = None;
        }
    }

    /// Tags what only its author can use, and adds the cost to usage.
    fn edit_data(&mut self, decoder: &Decoder, name: &[u8], data: Json, summary: &Summary, pricing: Pricing) -> Edit {
        let mut patches = decoder.rules().tags(data);
        if summary.usage.is_object() && self.wants_usage {
            self.usage_sent = true;
            let usage = decoder.counter().usage(pricing.estimate_input);
            if let Some(cost) = (pricing.price)(&usage) {
                let mut fields = Fields::of(summary.usage);
                fields.set("cost", usd_text(cost));
                if usage.estimated {
                    fields.set("estimated", "true");
                }
                patches.replace(summary.usage, fields.finish());
            }
        } else if summary.usage.is_object() && !summary.is_output() && (summary.choices == 0 || decoder.all_finished())
        {
            return Edit::Drop;
        }
        if patches.is_empty() {
            return Edit::Keep;
        }
        let mut edited = Vec::with_capacity(data.raw().len() + 64);
        write_event(&mut edited, name, &patches.apply());
        Edit::Replace(edited)
    }

    /// The terminal event of a complete answer, after any usage that the client asked for and did not get.
    fn ending(&self, decoder: &Decoder, decoded: &Decoded, pricing: Pricing) -> Edit {
        let facts = self.protocol.facts();
        let owed = (self.wants_usage && !self.usage_sent).then(|| decoder.counter().usage(pricing.estimate_input));
        let usage = owed.and_then(|usage| self.protocol.usage_event(&self.identity, &usage, (pricing.price)(&usage)));
        // An SDK would take a `[DONE]` with whitespace before it for JSON.
        let is_plain_done = facts.ends_with_done
            && matches!(decoded.meaning, Meaning::Done)
            && decoded.event.data.as_deref().is_some_and(|data| data.starts_with(b"[DONE]"));
        let terminal = if is_plain_done { decoded.frame } else { facts.terminal_event };
        match usage {
            None if is_plain_done => Edit::Keep,
            usage => Edit::Replace([&usage.unwrap_or_default(), terminal].concat()),
        }
    }

    /// Frees the text, after which the stream cannot be resumed.
    pub fn forget_text(&mut self) {
        self.sent = None;
    }

    /// The bytes of the text that is kept for resuming, and of a translated answer.
    pub fn held_bytes(&self) -> usize {
        let translated = self.translated.as_ref().map_or(0, |stream| stream.answer.held_bytes());
        translated + self.sent.as_ref().map_or(0, |sent| sent.text().len())
    }

    /// What the client has so far, if another target could go on from there.
    pub fn sent(&self) -> Option<&Sent> {
        let within_limit = self.output_limit.is_none_or(|limit| self.counter.output_tokens() < limit);
        self.sent.as_ref().filter(|_| within_limit && !self.any_finished && self.flow != Flow::Finished)
    }

    /// Reads the whole reply, SSE or JSON, of the target that was asked for the continuation.
    #[allow(clippy::too_many_arguments, reason = "a reply is its status, headers, body and time")]
    pub fn read_continuation(
        &self,
        decoder: &mut Decoder,
        request: &Request,
        target: &Target,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Result<Continuation, ContinuationError> {
        let failure = match &self.sent {
            _ if !(200..300).contains(&status) => decoder.failure(&target.provider, status, headers, body, unix_ms),
            Some(sent) if !is_compressed(headers) => {
                let earlier = self.counter.usage(|| request.estimated_input_tokens());
                return Continuation::read(decoder, request, target, sent, earlier, body);
            }
            _ => Failure::UNUSABLE,
        };
        Err(ContinuationError { failure, usage: None })
    }

    /// The events that complete the client's stream.
    pub fn splice(&self, continuation: &Continuation, total_cost: Option<NanoUsd>) -> Vec<u8> {
        let translated = self.translated.as_ref().map(|stream| chat::write_reply::identity(&stream.answer));
        let identity = continuation.identity_after(translated.as_ref().unwrap_or(&self.identity));
        let mut events = continuation.events(&identity);
        if self.wants_usage {
            events.extend(
                self.protocol.usage_event(&identity, &continuation.total_usage(), total_cost).unwrap_or_default(),
            );
        }
        events.extend_from_slice(self.protocol.facts().terminal_event);
        events
    }

    /// Ends a broken stream so that the API's official SDK raises.
    pub fn error_event(&self, message: &str) -> Vec<u8> {
        // A client would try a broken stream again, which is of no use after a refusal.
        let is_refused = matches!(self.flow, Flow::Broken(failure) if failure.fault == Fault::ContentFilter);
        let (status, code) = if is_refused { (400, "content_filter") } else { (502, "stream_broken") };
        let error = ClientError { status, code, message };
        match &self.translated {
            Some(stream) => {
                [self.protocol.error_event(&error, stream.events_sent), stream.after_error(&error)].concat()
            }
            None => self.protocol.error_event(&error, self.forwarded_events),
        }
    }
}

/// What one call forwards. Nothing is copied while that is still a prefix of the chunk.
struct EditedChunk<'a> {
    chunk: &'a [u8],
    unchanged: usize,
    changed: Option<Vec<u8>>,
}

impl EditedChunk<'_> {
    fn copy(&mut self) -> &mut Vec<u8> {
        self.changed.get_or_insert_with(|| self.chunk.get(..self.unchanged).unwrap_or_default().to_vec())
    }

    fn apply(&mut self, edit: Edit, frame: &[u8]) {
        // An SDK would take a byte order mark for part of the first field's name.
        let without_bom = frame.strip_prefix(BOM.as_bytes());
        match edit {
            Edit::Keep if self.changed.is_none() && without_bom.is_none() => self.unchanged += frame.len(),
            Edit::Keep => self.copy().extend_from_slice(without_bom.unwrap_or(frame)),
            Edit::Replace(bytes) => self.copy().extend(bytes),
            Edit::Drop => _ = self.copy(),
        }
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if self.unchanged < self.chunk.len() {
            self.copy();
        }
        self.changed
    }
}
