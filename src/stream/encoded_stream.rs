//! Writes a provider's stream anew from its events: where it speaks another API, or continues another target's answer.

use std::ops::ControlFlow::{Break, Continue};

use super::decoder::{Decoder, Flow};
use super::feed::AnswerFeed;
use super::meaning::Meaning;
use super::overlap::Trimmer;
use super::pricing::Pricing;
use super::transcript::Transcript;
use crate::api::request::Request;
use crate::config::Provider;
use crate::provider::failure::Failure;
use crate::translate::answer::Step;
use crate::translate::sent::Sent;

pub(crate) struct EncodedStream {
    feed: AnswerFeed,
    /// The events that close what an earlier attempt left open, until the first chunk takes them.
    opening: Vec<u8>,
}

impl EncodedStream {
    pub(crate) fn begin(transcript: &mut Transcript, decoder: &Decoder, request: &Request, holds_calls: bool) -> Self {
        let mut opening = Vec::new();
        transcript.write(&mut opening, 0, |answer, on_step| answer.interrupt(on_step));
        let text = transcript.sent.as_ref().map(Sent::text).filter(|text| !text.trim().is_empty());
        let trimmer = text.map(|text| Trimmer::new(text, decoder.rules().resume));
        Self { feed: AnswerFeed::new(decoder.rules(), request.size() as u64, trimmer, holds_calls), opening }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.feed.held_bytes()
    }

    pub(crate) fn forward(
        &mut self,
        transcript: &mut Transcript,
        decoder: &mut Decoder,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        pricing: Pricing,
    ) -> Vec<u8> {
        let feed = &mut self.feed;
        let mut out = std::mem::take(&mut self.opening);
        let failure = decoder.read_stream(provider, chunk, end, feed.detail(), |decoder, frame| {
            let is_finished = decoder.flow() == Flow::Finished;
            let total = is_finished.then(|| transcript.reported(&pricing.of(decoder)));
            transcript.write(&mut out, decoder.counter().output_tokens(), |answer, on_step| {
                match frame.meaning {
                    Meaning::Data(_, reading) if !feed.add(reading, answer, on_step) => return Break(Failure::BROKEN),
                    Meaning::Comment | Meaning::Noise if answer.has_begun() && frame.is_whole => {
                        on_step(Step::KeepAlive, answer);
                    }
                    _ => {}
                }
                let Some(total) = total else { return Continue(()) };
                if feed.has_half_call() || !feed.flush(answer, on_step) {
                    return Break(Failure::BROKEN);
                }
                if feed.leaves_it_cut(answer) {
                    return Break(Failure::UNUSABLE);
                }
                answer.end(total.usage, decoder.counter().reasoning_tokens(), total.cost, on_step);
                Continue(())
            })
        });
        if let Some(failure) = failure {
            decoder.overrule(Flow::Broken(failure));
        }
        out
    }
}
