//! Writes a provider's stream anew from its events: where it speaks another API, or continues another target's answer.

use std::ops::ControlFlow::{Break, Continue};

use super::decoder::{Decoder, Flow};
use super::meaning::Meaning;
use super::transcript::Transcript;
use crate::config::Provider;
use crate::provider::failure::Failure;
use crate::provider::usage::Pricing;
use crate::translate::answer::Step;

pub fn forward(
    transcript: &mut Transcript,
    decoder: &mut Decoder,
    provider: &Provider,
    (chunk, end): (&[u8], bool),
    pricing: Pricing,
    out: &mut Vec<u8>,
) {
    let Some(mut feed) = decoder.take_feed() else { return };
    let failure = decoder.read_stream(provider, chunk, end, |decoder, decoded| {
        let is_finished = decoder.flow() == Flow::Finished;
        let usage = is_finished.then(|| decoder.counter().usage(pricing.estimate_input));
        let total = usage.map(|usage| transcript.reported(&usage, (pricing.price)(&usage, decoder.extras())));
        transcript.write(out, decoder.counter().output_tokens(), |answer, on_step| {
            match decoded.meaning {
                Meaning::Data(data, _) if !feed.read(*data, false, answer, on_step) => return Break(Failure::BROKEN),
                Meaning::Comment | Meaning::Noise if answer.has_begun() && decoded.is_whole => {
                    on_step(Step::KeepAlive, answer);
                }
                _ => {}
            }
            let Some((usage, cost)) = total else { return Continue(()) };
            if feed.has_half_call() || !feed.flush(answer, on_step) {
                return Break(Failure::BROKEN);
            }
            if feed.leaves_it_cut(answer) {
                return Break(Failure::UNUSABLE);
            }
            answer.end(usage, decoder.counter().reasoning_tokens(), cost, on_step);
            Continue(())
        })
    });
    decoder.return_feed(feed, failure);
}
