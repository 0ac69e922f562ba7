//! What a client has been sent of a stream, in enough detail for the gateway or another target to go on from there.

use super::pricing::PricedUsage;
use crate::api::translator::Translator;
use crate::provider::usage::Usage;
use crate::syntax::compose::unescape;
use crate::syntax::patches::Patches;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::event::BlockKind;
use crate::translate::answer::{Answer, OnStep, Step};
use crate::translate::reader::ReplyReading;
use crate::translate::sent::Sent;

pub(crate) struct Transcript {
    /// `None` for an API whose streams can only pass through.
    pub translator: Option<&'static dyn Translator>,
    pub answer: Answer,
    /// False once the client has been sent something that `answer` does not describe.
    pub is_followed: bool,
    /// `None` once no other target could continue it.
    pub sent: Option<Sent>,
    pub events: u64,
    /// The gateway has put events of its own among a provider's.
    pub has_own_events: bool,
    /// What the attempts that broke off have used.
    pub earlier: Usage,
}

impl Transcript {
    pub(crate) fn new(translator: Option<&'static dyn Translator>, wants_usage: bool, sent: Option<Sent>) -> Self {
        Self {
            translator,
            answer: Answer::new(wants_usage),
            is_followed: true,
            sent,
            events: 0,
            has_own_events: false,
            earlier: Usage::default(),
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.answer.held_bytes() + self.sent.as_ref().map_or(0, |sent| sent.text().len())
    }

    /// Notes an event that passes through with these patches. `tokens` is all that the current attempt has written.
    pub(crate) fn follow(&mut self, reading: &ReplyReading, patches: &mut Patches, tokens: u64) {
        self.events += 1;
        if !self.is_followed {
            return;
        }
        let has_one_choice = reading.choices <= 1;
        let is_described = self.translator.is_some() && has_one_choice && self.answer.follow(reading, patches);
        if !is_described || self.answer.is_too_large(0) {
            return self.stop_following();
        }
        let tokens = self.with_earlier_output(tokens);
        self.sent.take_if(|sent| reading.is_beyond_text || !sent.add(&reading.plain_text(), tokens));
    }

    /// Gives up on a stream that passes through, which frees its text.
    pub(crate) fn stop_following(&mut self) {
        self.is_followed = false;
        self.sent = None;
        self.answer.forget_blocks();
    }

    pub(crate) fn with_earlier_output(&self, tokens: u64) -> u64 {
        tokens.saturating_add(self.earlier.output)
    }

    /// What the client is told of the whole answer, given its last part.
    pub(crate) fn reported(&self, last: &PricedUsage) -> PricedUsage {
        let mut total = PricedUsage { usage: self.earlier.plus(&last.usage), ..*last };
        if self.translator.is_some_and(|translator| translator.reports_one_prompt()) {
            total.usage = Usage { output: total.usage.output, estimated: total.usage.estimated, ..last.usage };
        }
        total
    }

    /// Lets `work` change the answer, and appends the events that say so to `out`.
    pub(crate) fn write<T>(
        &mut self,
        out: &mut Vec<u8>,
        tokens: u64,
        work: impl FnOnce(&mut Answer, OnStep) -> T,
    ) -> T {
        let tokens = self.with_earlier_output(tokens);
        let mut events = SseWriter::new(out, self.events);
        let result = work(&mut self.answer, &mut |step, answer| {
            // Any bytes keep a client waiting, and a keep-alive can be far larger than the frame that causes it.
            let is_needless = matches!(step, Step::KeepAlive) && !events.is_empty();
            if let Some(translator) = self.translator.filter(|_| !is_needless) {
                translator.write_step(step, answer, &mut events);
            }
            self.sent.take_if(|sent| match (step, answer.blocks.last().map(|block| block.kind)) {
                (Step::Piece(piece), Some(BlockKind::Text)) => !sent.add(&unescape(piece), tokens),
                (Step::Open, Some(BlockKind::Call | BlockKind::Refusal)) => true,
                _ => false,
            });
        });
        self.has_own_events |= events.count() > self.events;
        self.events = events.count();
        result
    }
}
