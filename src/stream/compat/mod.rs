//! The released interface, where the client and the provider speak the same API. The crate itself uses none of it.

pub mod continuation;

pub use self::continuation::{Continuation, ContinuationError};
use super::decoder::{Decoder, Flow, Opening, Verdict};
use super::writer::StreamWriter;
use crate::api::protocol::Protocol;
use crate::api::protocol::sent::Sent;
use crate::api::protocol::usage::{Pricer, Pricing, Usage};
use crate::api::request::Request;
use crate::config::{Api, NanoUsd, Provider, Target};
use crate::provider::failure::Failure;
use crate::syntax::http::{Headers, is_compressed};

pub type Rest = Continuation;

pub type NoRest = ContinuationError;

impl Request {
    /// With `sent`, the request for the continuation of a broken stream.
    pub fn body_for(&self, target: &Target, sent: Option<&Sent>) -> Vec<u8> {
        self.body_in(self.api(), target, sent)
    }

    /// The path and query of one attempt. `client_query` has no leading `?`.
    pub fn path_for(&self, target: &Target, client_query: Option<&str>, resuming: bool) -> String {
        self.path_in(self.api(), target, client_query, resuming)
    }
}

/// Whether a whole reply is an answer.
pub fn judge(
    request: &Request,
    provider: &Provider,
    status: u16,
    headers: &Headers,
    body: &[u8],
    unix_ms: u64,
) -> Verdict {
    Decoder::new(request.api(), request).read_whole(request, provider, status, headers, body, unix_ms)
}

/// Reads a stream up to its first real output.
pub struct Gate(Decoder);

impl Gate {
    pub fn new(api: Api) -> Self {
        Self(Decoder::expecting(api, 1))
    }

    /// `chunk` holds only new bytes. The first answer other than `Waiting` is final, and `end` forces one.
    pub fn feed(&mut self, provider: &Provider, chunk: &[u8], end: bool) -> Opening {
        self.0.read_opening(provider, chunk, end)
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes()
    }

    /// The error event as a JSON body; empty if the stream failed without one.
    pub fn error_body(&self) -> &[u8] {
        self.0.error_body()
    }
}

/// Forwards one provider's stream to a client.
pub struct Forwarder {
    decoder: Decoder,
    writer: StreamWriter,
    estimated_input: u64,
    protocol: &'static dyn Protocol,
    wants_usage: bool,
}

impl Forwarder {
    /// `keep_text` keeps what is needed to resume the stream.
    pub fn new(request: &Request, keep_text: bool) -> Self {
        Self {
            decoder: Decoder::new(request.api(), request),
            writer: StreamWriter::new(request, keep_text && request.api() == Api::Chat),
            protocol: request.protocol(),
            wants_usage: request.wants_usage(),
            estimated_input: request.estimated_input_tokens(),
        }
    }

    /// Takes the stream from its first byte. Returns what to forward, or `None` where that is `chunk` itself.
    pub fn feed(&mut self, provider: &Provider, chunk: &[u8], end: bool, price: Pricer) -> Option<Vec<u8>> {
        let pricing = Pricing { estimate_input: &|| self.estimated_input, price: &|usage, _| price(usage) };
        self.writer.forward_priced(&mut self.decoder, provider, (chunk, end), pricing)
    }

    /// The provider's figures as far as they go, and a marked estimate beyond that.
    pub fn usage(&self) -> Usage {
        self.decoder.counter().usage(|| self.estimated_input)
    }

    /// An incomplete event, and the text kept for resuming.
    pub fn held_bytes(&self) -> usize {
        self.decoder.held_bytes() + self.writer.held_bytes()
    }

    /// Reads the whole reply, SSE or JSON, of the target that was asked for the continuation.
    pub fn rest(
        &self,
        request: &Request,
        target: &Target,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Result<Continuation, ContinuationError> {
        let decoder = &mut Decoder::new(self.decoder.api(), request);
        let failure = match self.writer.text_so_far() {
            _ if !(200..300).contains(&status) => decoder.failure(&target.provider, status, headers, body, unix_ms),
            Some(sent) if !is_compressed(headers) => {
                return Continuation::read(decoder, request, target, sent, self.usage(), body);
            }
            _ => Failure::UNUSABLE,
        };
        Err(ContinuationError { failure, usage: None })
    }

    pub fn all_finished(&self) -> bool {
        self.decoder.all_finished()
    }

    pub fn flow(&self) -> Flow {
        self.decoder.flow()
    }

    pub fn dropped_events(&self) -> u64 {
        self.decoder.dropped_events()
    }

    /// Keep-alives are not among the output events.
    pub fn output_events(&self) -> u64 {
        self.decoder.output_events()
    }

    /// Frees the text, after which the stream cannot be resumed.
    pub fn forget_text(&mut self) {
        self.writer.forget_text();
    }

    /// What the client has so far, if another target could go on from there.
    pub fn sent(&self) -> Option<&Sent> {
        self.writer.sent()
    }

    /// The events that complete the client's stream.
    pub fn splice(&self, rest: &Continuation, total_cost: Option<NanoUsd>) -> Vec<u8> {
        let identity = rest.identity_after(&self.writer.identity());
        let usage = self.protocol.usage_event(&identity, &rest.total_usage(), total_cost).filter(|_| self.wants_usage);
        [&rest.events(&identity), &usage.unwrap_or_default(), self.protocol.facts().terminal_event].concat()
    }

    /// Ends a broken stream so that the API's official SDK raises.
    pub fn error_event(&self, message: &str) -> Vec<u8> {
        self.writer.lone_error_event(message)
    }
}

impl Request {
    /// A chat stream of one plain text, which a `Continuation` could finish.
    pub fn is_resumable(&self) -> bool {
        self.api() == Api::Chat && self.asks_for_one_text()
    }
}
