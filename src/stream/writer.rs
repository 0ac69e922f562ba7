//! The client's side of a stream. It outlives the attempts that feed it, and makes one well-formed stream of them.

use super::decoder::{Decoder, Flow};
use super::encoded_stream;
use super::overlap::Trimmer;
use super::pass_through::PassThrough;
use super::transcript::Transcript;
use crate::api::errors::ClientError;
use crate::api::params::LIMIT_NAMES;
use crate::api::protocol::Protocol;
use crate::api::request::Request;
use crate::api::translator::Translator;
use crate::config::{Fault, NanoUsd, Provider};
use crate::provider::error::ProviderError;
use crate::provider::failure::Failure;
use crate::provider::usage::{Pricer, Pricing, Usage};
use crate::syntax::json::Json;
use crate::translate::answer::event::StopReason;
use crate::translate::answer::{EventSink, Step};
use crate::translate::sent::{Identity, Sent};

pub struct StreamWriter {
    protocol: &'static dyn Protocol,
    transcript: Transcript,
    source: Source,
    holds_calls: bool,
    /// False for a request that another target could only answer from its start, such as one for structured output.
    continues_text: bool,
    output_limit: Option<u64>,
    /// The feeding decoder's state after the last chunk.
    tokens: u64,
    flow: Flow,
    any_finished: bool,
}

/// How the current attempt's stream reaches the client.
enum Source {
    /// No attempt has been read yet.
    First,
    /// An attempt has broken off, and the next has not been read yet.
    Next,
    PassThrough(PassThrough),
    Encoded,
}

impl StreamWriter {
    /// With `may_resume`, it keeps what another target needs to go on, as far as the request allows. With `holds_calls`,
    /// tool calls wait for the answer's end.
    pub fn new(request: &Request, may_resume: bool, holds_calls: bool) -> Self {
        let protocol = request.protocol();
        let translator = protocol.translator();
        let keeps_text = may_resume && translator.is_some() && request.can_be_taken_over();
        let output_limit = LIMIT_NAMES.iter().find_map(|name| request.body().field(name).count());
        Self {
            protocol,
            transcript: Transcript::new(translator, request.wants_usage(), keeps_text.then(Sent::default)),
            source: Source::First,
            holds_calls,
            continues_text: may_resume && request.asks_for_one_text(),
            output_limit: output_limit.filter(|limit| *limit > 0),
            tokens: 0,
            flow: Flow::Running,
            any_finished: false,
        }
    }

    /// Takes an attempt's stream from its first byte. Returns what to forward, or `None` where that is `chunk` itself.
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
        let piece = (chunk, end);
        let mut opening = Vec::new();
        match self.source {
            Source::First if !decoder.rules().is_translated() => {
                self.source = Source::PassThrough(PassThrough::new(self.protocol, self.holds_calls));
            }
            Source::First | Source::Next => self.begin_encoding(decoder, &mut opening),
            Source::PassThrough(_) | Source::Encoded => {}
        }
        let mut output = match &mut self.source {
            Source::PassThrough(source) => source.forward(&mut self.transcript, decoder, provider, piece, pricing),
            _ => {
                encoded_stream::forward(&mut self.transcript, decoder, provider, piece, pricing, &mut opening);
                Some(opening)
            }
        };
        if decoder.flow() == Flow::Running && decoder.is_far_past_limit() {
            self.end_at_limit(decoder, pricing, output.get_or_insert_with(|| piece.0.to_vec()));
        }
        self.tokens = self.transcript.earlier.0.output.saturating_add(decoder.counter().output_tokens());
        (self.flow, self.any_finished) = (decoder.flow(), decoder.any_finished());
        output
    }

    fn begin_encoding(&mut self, decoder: &mut Decoder, out: &mut Vec<u8>) {
        self.source = Source::Encoded;
        self.transcript.write(out, 0, |answer, on_step| answer.interrupt(on_step));
        let text = self.transcript.sent.as_ref().map(Sent::text).filter(|text| !text.trim().is_empty());
        let trimmer = text.map(|text| Trimmer::new(text, decoder.rules().resume));
        if let Some(mut feed) = decoder.take_feed() {
            feed.prepare(trimmer, self.holds_calls);
            decoder.return_feed(feed, None);
        }
    }

    /// Ends a stream as the provider should have, where the gateway can write such an end. Otherwise it has broken.
    fn end_at_limit(&mut self, decoder: &mut Decoder, pricing: Pricing, out: &mut Vec<u8>) {
        self.transcript.sent = None;
        if !self.transcript.is_known || !self.transcript.answer.can_be_closed() {
            return decoder.overrule(Flow::Broken(Failure::BROKEN));
        }
        let usage = decoder.counter().usage(pricing.estimate_input);
        let (usage, cost) = self.transcript.reported(&usage, (pricing.price)(&usage, decoder.extras()));
        self.transcript.write(out, 0, |answer, on_step| {
            answer.stop = StopReason::Length;
            answer.end(usage, 0, cost, on_step);
        });
        decoder.overrule(Flow::Finished);
    }

    /// The attempt has broken off, having used this much. What it had held back is forgotten.
    pub fn interrupt(&mut self, usage: &Usage, cost: Option<NanoUsd>) {
        self.transcript.earlier = self.transcript.total(usage, cost);
        self.source = Source::Next;
    }

    /// Frees the text, after which the stream cannot be resumed.
    pub fn forget_text(&mut self) {
        match self.source {
            Source::PassThrough(_) => self.transcript.lose_track(),
            _ => self.transcript.sent = None,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.transcript.held_bytes()
            + if let Source::PassThrough(source) = &self.source { source.held_bytes() } else { 0 }
    }

    /// What the client has so far, if another target could go on from there.
    pub fn sent(&self) -> Option<&Sent> {
        let is_unfinished = !self.any_finished && self.flow != Flow::Finished;
        let has_room = self.output_limit.is_none_or(|limit| self.tokens < limit);
        let can_go_on = |sent: &&Sent| self.continues_text || sent.text().is_empty();
        self.transcript.sent.as_ref().filter(|sent| is_unfinished && has_room && can_go_on(sent))
    }

    /// What resets the idle timers of the API's clients.
    pub fn keep_alive(&mut self, request: &Request, seed: u64, unix_ms: u64) -> Vec<u8> {
        let must_open =
            |translator: &dyn Translator| translator.opens_before_keep_alive() && !self.transcript.answer.has_begun();
        // A stored response needs its provider's id, and an SDK raises if a stream's id changes.
        let translator = self.transcript.translator.filter(|it| !(must_open(*it) && request.leaves_state()));
        let Some(must_open) = translator.map(must_open) else { return b": keep-alive\n\n".to_vec() };
        let mut out = Vec::new();
        self.transcript.write(&mut out, 0, |answer, on_step| {
            if !must_open {
                return on_step(Step::KeepAlive, answer);
            }
            let model = request.model().unwrap_or_default().to_owned();
            answer.is_id_fixed = true;
            answer.begin(&Identity { id: String::new(), created: unix_ms / 1000, model }, seed, on_step);
        });
        out
    }

    /// Ends a broken stream so that the API's official SDK raises.
    pub fn error_event(&self, message: &str) -> Vec<u8> {
        self.failure_events(&self.error_for(message))
    }

    fn error_for<'a>(&self, message: &'a str) -> ClientError<'a> {
        // A client would try a broken stream again, which is of no use after a refusal.
        let is_refused = matches!(self.flow, Flow::Broken(failure) if failure.fault == Fault::ContentFilter);
        let (status, code) = if is_refused { (400, "content_filter") } else { (502, "stream_broken") };
        ClientError { status, code, message }
    }

    /// The same for an error response that comes too late to be one, because the stream's headers have gone.
    pub fn error_event_from(&self, status: u16, body: &[u8]) -> Vec<u8> {
        // An error for an agent that needs events is a stream already, whose last event holds it.
        let last_event =
            body.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().and_then(|it| it.strip_prefix(b"data: "));
        let inner =
            last_event.and_then(Json::from_bytes).map(|event| event.get("response").get("error").raw().as_bytes());
        let original = ProviderError::read(status, inner.unwrap_or(body));
        let message = original.words().unwrap_or_else(|| "The provider refused the request.".to_owned());
        let code = original.codes.first().map_or("provider_error", String::as_str);
        self.failure_events(&ClientError { status: if status == 200 { 400 } else { status }, code, message: &message })
    }

    fn failure_events(&self, error: &ClientError) -> Vec<u8> {
        let Transcript { translator, answer, events, .. } = &self.transcript;
        let mut after = EventSink { text: String::new(), count: events + 1 };
        translator.iter().for_each(|translator| translator.write_failure(error, answer, &mut after));
        [self.protocol.error_event(error, *events), after.text.into_bytes()].concat()
    }
}
