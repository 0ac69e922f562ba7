//! A continuation that is read against a copy of the client's stream, while the stream's own source may yet go on.
//!
//! The source is given up only for a rival that is known to join.

use super::decoder::{Decoder, Flow};
use super::encoded_stream::EncodedStream;
use super::pricing::Pricing;
use super::transcript::Transcript;
use crate::api::request::Request;
use crate::config::Provider;
use crate::provider::failure::Failure;
use crate::translate::sent::Sent;

pub(crate) struct Rehearsal {
    pub decoder: Decoder,
    transcript: Transcript,
    stream: EncodedStream,
    /// How much the client had before.
    sent_bytes: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Rehearsed {
    Undecided,
    Joins,
    MissesJoin(Failure),
    Breaks(Failure),
}

impl Rehearsal {
    pub(super) fn new(mut transcript: Transcript, decoder: Decoder, request: &Request) -> Self {
        let stream = EncodedStream::begin(&mut transcript, &decoder, request, false);
        Self { sent_bytes: transcript.sent.as_ref().map(Sent::held_bytes), decoder, transcript, stream }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.transcript.held_bytes() + self.stream.held_bytes() + self.decoder.held_bytes()
    }

    /// Takes the reply from its first byte.
    pub(crate) fn read(&mut self, request: &Request, provider: &Provider, chunk: &[u8], end: bool) -> Rehearsed {
        let pricing = Pricing { request, price: &|_, _| None };
        self.stream.forward(&mut self.transcript, &mut self.decoder, provider, chunk, end, pricing);
        match self.decoder.flow() {
            Flow::Broken(failure) if self.stream.has_missed_join() => Rehearsed::MissesJoin(failure),
            Flow::Broken(failure) => Rehearsed::Breaks(failure),
            Flow::Running if self.transcript.sent.as_ref().map(Sent::held_bytes) == self.sent_bytes => {
                Rehearsed::Undecided
            }
            Flow::Running | Flow::Finished => Rehearsed::Joins,
        }
    }
}
