//! Writes a provider's stream anew from its events: where it speaks another API, continues another target's answer,
//! or is cut at a stop sequence.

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

const BROKEN: Flow = Flow::Broken(Failure::BROKEN);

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
        let ending = decoder.read_stream(provider, chunk, end, feed.detail(), |decoder, frame| {
            let tokens = decoder.counter().output_tokens();
            transcript.write(&mut out, tokens, |answer, on_step| {
                match frame.meaning {
                    Meaning::Data(_, reading) if !feed.add(reading, answer, on_step) => return Break(BROKEN),
                    Meaning::Comment | Meaning::Noise if answer.has_begun() && frame.is_whole => {
                        on_step(Step::KeepAlive, answer);
                    }
                    _ => {}
                }
                Continue(())
            })?;
            if decoder.flow() != Flow::Finished && !feed.has_stopped() {
                return Continue(());
            }
            let total = transcript.reported(&pricing.of(decoder));
            transcript.write(&mut out, tokens, |answer, on_step| {
                if feed.has_half_call() || !feed.flush(answer, on_step) {
                    return Break(BROKEN);
                }
                if feed.leaves_it_cut(answer) {
                    return Break(Flow::Broken(Failure::UNUSABLE));
                }
                answer.end(total.usage, decoder.counter().reasoning_tokens(), total.cost, on_step);
                if feed.has_stopped() { Break(Flow::Finished) } else { Continue(()) }
            })
        });
        if let Some(flow) = ending {
            decoder.overrule(flow);
        }
        out
    }
}
