//! The client's side of a stream. It outlives the attempts that feed it, and makes one well-formed stream of them.

use super::decoder::{Decoder, Flow};
use super::encoded_stream::EncodedStream;
use super::pass_through::PassThrough;
use super::pricing::{PricedUsage, Pricer, Pricing};
use super::rehearsal::Rehearsal;
use super::transcript::Transcript;
use crate::api::errors::ClientError;
use crate::api::params::LIMIT_NAMES;
use crate::api::protocol::Protocol;
use crate::api::request::Request;
use crate::config::{Fault, Provider};
use crate::provider::error::ProviderError;
use crate::provider::failure::Failure;
use crate::provider::usage::Usage;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::Step;
use crate::translate::answer::event::{BlockKind, StopReason};
use crate::translate::sent::{Identity, OutputForm, Sent};

pub struct StreamWriter {
    protocol: &'static dyn Protocol,
    transcript: Transcript,
    forwarding: Forwarding,
    holds_calls: bool,
    output_limit: Option<u64>,
    /// The feeding decoder's state after the last chunk.
    flow: Flow,
    any_finished: bool,
}

/// How the current attempt's stream reaches the client.
enum Forwarding {
    /// No attempt has been read yet.
    First,
    /// An attempt has broken off, and the next has not been read yet.
    Next,
    PassThrough(PassThrough),
    Encoded(Box<EncodedStream>),
}

impl StreamWriter {
    /// With `may_resume`, it keeps what another target needs to go on, as far as the request allows.
    pub fn new(request: &Request, may_resume: bool) -> Self {
        let protocol = request.protocol();
        let translator = protocol.translator();
        let keeps_text = may_resume && translator.is_some() && request.can_be_taken_over();
        let sent = keeps_text.then(|| Sent::new(request.output_form()));
        let output_limit = LIMIT_NAMES.iter().find_map(|name| request.body().field(name).count());
        Self {
            protocol,
            transcript: Transcript::new(translator, request.wants_usage(), sent),
            forwarding: Forwarding::First,
            holds_calls: false,
            output_limit: output_limit.filter(|limit| *limit > 0),
            flow: Flow::Running,
            any_finished: false,
        }
    }

    /// Whether the next attempt's tool calls wait for the answer's end. A forced call never does, since it is the answer.
    pub fn hold_calls(&mut self, holds: bool) {
        self.holds_calls = holds && self.transcript.sent.as_ref().is_some_and(|sent| sent.form() != OutputForm::Call);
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
        if decoder.is_audio() {
            decoder.read_audio(chunk, end);
            return None;
        }
        let pricing = Pricing { request, price };
        if matches!(self.forwarding, Forwarding::First | Forwarding::Next) {
            self.forwarding = self.begin_attempt(decoder, request);
        }
        let transcript = &mut self.transcript;
        let mut output = match &mut self.forwarding {
            Forwarding::PassThrough(stream) => stream.forward(transcript, decoder, provider, chunk, end, pricing),
            Forwarding::Encoded(stream) => Some(stream.forward(transcript, decoder, provider, chunk, end, pricing)),
            Forwarding::First | Forwarding::Next => Some(Vec::new()),
        };
        if decoder.flow() == Flow::Running && decoder.is_far_past_limit() {
            self.end_at_limit(decoder, pricing, output.get_or_insert_with(|| chunk.to_vec()));
        }
        self.flow = decoder.flow();
        self.any_finished = decoder.any_finished();
        output
    }

    fn begin_attempt(&mut self, decoder: &Decoder, request: &Request) -> Forwarding {
        if matches!(self.forwarding, Forwarding::First) && !decoder.rules().is_rewritten() {
            return Forwarding::PassThrough(PassThrough::new(request, self.holds_calls));
        }
        Forwarding::Encoded(Box::new(EncodedStream::begin(&mut self.transcript, decoder, request, self.holds_calls)))
    }

    /// Ends a stream as the provider should have, where the gateway can write such an end. Otherwise it has broken.
    fn end_at_limit(&mut self, decoder: &mut Decoder, pricing: Pricing, out: &mut Vec<u8>) {
        self.transcript.sent = None;
        if !self.transcript.is_followed || !self.transcript.answer.can_be_closed() {
            return decoder.overrule(Flow::Broken(Failure::BROKEN));
        }
        let PricedUsage { usage, cost } = self.transcript.reported(&pricing.of(decoder));
        pricing.request.prepare(&mut self.transcript.answer);
        self.transcript.name_authors(&decoder.rules().target);
        self.transcript.write(out, 0, |answer, on_step| {
            answer.stop = StopReason::Length;
            answer.end(usage, 0, cost, on_step);
        });
        decoder.overrule(Flow::Finished);
    }

    pub(crate) fn note_time(&mut self, unix_ms: u64) {
        self.transcript.answer.unix_seconds = unix_ms / 1000;
    }

    /// Whether the current attempt is past its first token of the answer, and short of its finish.
    pub(crate) fn is_in_mid_answer(&self) -> bool {
        self.transcript.has_answer_tokens && !self.any_finished && self.flow == Flow::Running
    }

    /// Whether the attempt was to continue the answer, and did not go on from where that broke off.
    pub fn has_missed_join(&self) -> bool {
        matches!(&self.forwarding, Forwarding::Encoded(stream) if stream.has_missed_join())
    }

    /// The attempt that `decoder` read has broken off, having used this much. What it had held back is forgotten.
    pub fn interrupt(&mut self, decoder: &Decoder, usage: &Usage) {
        self.prepare_continuation();
        self.forwarding = Forwarding::Next;
        self.transcript.interrupt(&decoder.rules().target, usage);
    }

    /// Brings `sent` up to date for a target that is to go on from here, and returns it.
    pub(crate) fn prepare_continuation(&mut self) -> Option<&Sent> {
        let had_call = match &self.forwarding {
            Forwarding::PassThrough(stream) => stream.is_holding_call(),
            Forwarding::Encoded(stream) => stream.is_holding_call(),
            Forwarding::First | Forwarding::Next => false,
        };
        if let Some(sent) = self.transcript.sent.as_mut().filter(|_| had_call) {
            sent.note_held_call();
        }
        self.sent()
    }

    /// For the reply that `decoder` is about to read.
    pub(crate) fn rehearse(&self, decoder: &Decoder, request: &Request) -> Rehearsal {
        Rehearsal::new(self.transcript.clone(), decoder.rewound(), request)
    }

    /// Frees all that is kept for a rescue, which can then not be made. Returns the events that had waited.
    pub(crate) fn give_up_rescue(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        match &mut self.forwarding {
            Forwarding::PassThrough(stream) => {
                stream.stop_holding_calls(&mut self.transcript, &mut out);
                self.transcript.stop_following();
            }
            Forwarding::Encoded(stream) => stream.stop_holding_calls(&mut self.transcript, &mut out),
            Forwarding::First | Forwarding::Next => {}
        }
        self.transcript.sent = None;
        out
    }

    /// The text kept for resuming, and the events that wait for their turn.
    pub fn held_bytes(&self) -> usize {
        let waiting = match &self.forwarding {
            Forwarding::PassThrough(stream) => stream.held_bytes(),
            Forwarding::Encoded(stream) => stream.held_bytes(),
            Forwarding::First | Forwarding::Next => 0,
        };
        self.transcript.held_bytes() + waiting
    }

    /// What the client has so far, if another target could go on from there.
    pub fn sent(&self) -> Option<&Sent> {
        let is_unfinished = !self.any_finished && self.flow != Flow::Finished;
        let has_room = |sent: &&Sent| self.output_limit.is_none_or(|limit| sent.tokens() < limit);
        self.transcript.resumable().filter(|sent| is_unfinished && has_room(sent))
    }

    /// What the client has, as a whole reply without any half of a call, and whether that has all its other items.
    pub(crate) fn reply_so_far(&self) -> Option<(String, bool)> {
        let mut answer = Some(&self.transcript.answer).filter(|answer| answer.has_begun())?.clone();
        if answer.is_in(BlockKind::Call) {
            answer.blocks.pop();
        }
        Some((self.transcript.translator?.write_reply(&answer), self.transcript.is_followed))
    }

    /// What resets the idle timers of the API's clients.
    pub fn keep_alive(&mut self, request: &Request, seed: u64, unix_ms: u64) -> Vec<u8> {
        request.prepare(&mut self.transcript.answer);
        let Transcript { translator, answer, .. } = &self.transcript;
        let must_open = translator.is_some_and(|it| it.opens_before_keep_alive()) && !answer.has_begun();
        let mut out = Vec::new();
        // A stored response needs its provider's id, and an SDK raises if a stream's id changes.
        if translator.is_none() || (must_open && request.leaves_state()) {
            SseWriter::new(&mut out, self.transcript.events).keep_alive();
        } else if must_open {
            let model = request.model().unwrap_or_default().to_owned();
            let identity = Identity { id: String::new(), created: unix_ms / 1000, model };
            self.transcript.answer.is_id_fixed = true;
            self.transcript.write(&mut out, 0, |answer, on_step| answer.begin(&identity, seed, on_step));
        } else {
            self.transcript.write(&mut out, 0, |answer, on_step| on_step(Step::KeepAlive, answer));
        }
        out
    }

    /// Ends a broken stream so that the API's official SDK raises.
    pub fn error_event(&mut self, request: &Request, message: &str) -> Vec<u8> {
        // A client would try a broken stream again, which is of no use after a refusal.
        let is_refused = matches!(self.flow, Flow::Broken(failure) if failure.fault == Fault::ContentFilter);
        let (status, code) = if is_refused { (400, "content_filter") } else { (502, "stream_broken") };
        self.failure_events(request, &ClientError { status, code, message })
    }

    /// The same for an error response that comes too late to be one, because the stream's headers have gone.
    pub(crate) fn error_event_from(&mut self, request: &Request, status: u16, body: &[u8]) -> Vec<u8> {
        // An error for an agent that needs events is a stream already, whose last event holds it.
        let last_event =
            body.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().and_then(|it| it.strip_prefix(b"data: "));
        let inner =
            last_event.and_then(Json::from_bytes).map(|event| event.get("response").get("error").raw().as_bytes());
        let original = ProviderError::read(status, inner.unwrap_or(body));
        let message = original.words().unwrap_or_else(|| "The provider refused the request.".to_owned());
        let code = original.code();
        self.failure_events(
            request,
            &ClientError { status: if status == 200 { 400 } else { status }, code, message: &message },
        )
    }

    fn failure_events(&mut self, request: &Request, error: &ClientError) -> Vec<u8> {
        request.prepare(&mut self.transcript.answer);
        let mut events = Vec::new();
        let mut out = SseWriter::new(&mut events, self.transcript.events);
        self.protocol.write_error(error, &mut out);
        if let Some(translator) = self.transcript.translator {
            translator.write_failure(error, &self.transcript.answer, &mut out);
        }
        events
    }
}
