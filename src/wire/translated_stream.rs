//! The client's side of a stream that is written in another API than its provider's.

use std::ops::ControlFlow::{Break, Continue};

use super::decoder::{Decoder, Flow};
use super::meaning::Meaning;
use super::protocol::answer::event::BlockKind;
use super::protocol::answer::{Answer, EventSink, Step};
use super::protocol::errors::ClientError;
use super::protocol::sent::Sent;
use super::protocol::translator::Translator;
use super::protocol::usage::Pricing;
use super::syntax::compose::unescape;
use crate::config::Provider;

/// Holds nothing of a provider's, so a second decoder can go on where the first one broke off.
pub struct TranslatedStream {
    translator: &'static dyn Translator,
    pub answer: Answer,
    pub events_sent: u64,
}

impl TranslatedStream {
    pub fn new(translator: &'static dyn Translator, wants_usage: bool) -> Self {
        Self { translator, answer: Answer::new(wants_usage), events_sent: 0 }
    }

    /// Keeps `sent` up to date for as long as the answer is plain text.
    pub fn forward(
        &mut self,
        decoder: &mut Decoder,
        provider: &Provider,
        (chunk, end): (&[u8], bool),
        pricing: Pricing,
        sent: &mut Option<Sent>,
    ) -> Vec<u8> {
        let Some(mut feed) = decoder.take_feed() else { return Vec::new() };
        let Self { translator, answer, .. } = self;
        let mut events = EventSink { text: String::new(), count: self.events_sent };
        let gave_up = decoder.read_stream(provider, chunk, end, |decoder, decoded| {
            let mut on_step = |step: Step, answer: &Answer| {
                // Any bytes keep a client waiting, and a keep-alive can be far larger than the frame that causes it.
                if !matches!(step, Step::KeepAlive) || events.text.is_empty() {
                    translator.write_step(step, answer, &mut events);
                }
                if sent.as_mut().is_some_and(|sent| !follow(sent, step, answer, decoder.counter().output_tokens())) {
                    *sent = None;
                }
            };
            match decoded.meaning {
                Meaning::Data(data, _) if !feed.read(*data, false, answer, &mut on_step) => return Break(()),
                Meaning::Comment | Meaning::Noise if answer.has_begun() && decoded.is_whole => {
                    on_step(Step::KeepAlive, answer)
                }
                _ => {}
            }
            if decoder.flow() == Flow::Finished {
                if !feed.flush(answer, &mut on_step) {
                    return Break(());
                }
                let usage = decoder.counter().usage(pricing.estimate_input);
                answer.end(usage, decoder.counter().reasoning_tokens(), (pricing.price)(&usage), &mut on_step);
            }
            Continue(())
        });
        decoder.return_feed(feed, gave_up.is_none());
        self.events_sent = events.count;
        events.text.into_bytes()
    }

    /// What follows the API's error event, which has taken the next number.
    pub fn after_error(&self, error: &ClientError) -> Vec<u8> {
        let mut events = EventSink { text: String::new(), count: self.events_sent + 1 };
        self.translator.write_failure(error, &self.answer, &mut events);
        events.text.into_bytes()
    }
}

/// False once another model could not take the answer over.
fn follow(sent: &mut Sent, step: Step, answer: &Answer, tokens_so_far: u64) -> bool {
    match (step, answer.blocks.last().map(|block| block.kind)) {
        (Step::Piece(piece), Some(BlockKind::Text)) => sent.add(&unescape(piece), tokens_so_far),
        (Step::Open, Some(BlockKind::Call | BlockKind::Refusal)) => false,
        _ => true,
    }
}
