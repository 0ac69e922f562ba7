//! What a client has been sent of a stream, in enough detail for the gateway or another target to go on from there.

use crate::api::translator::Translator;
use crate::config::NanoUsd;
use crate::provider::usage::Usage;
use crate::syntax::compose::unescape;
use crate::translate::answer::event::BlockKind;
use crate::translate::answer::{Answer, EventSink, Step};
use crate::translate::sent::Sent;

pub struct Transcript {
    /// `None` for an API that has no encoder, whose streams can only pass through.
    pub translator: Option<&'static dyn Translator>,
    pub answer: Answer,
    /// False once the client has been sent something that `answer` does not describe.
    pub is_known: bool,
    /// `None` once no other target could continue it.
    pub sent: Option<Sent>,
    pub events: u64,
    /// The gateway has put events of its own among a provider's.
    pub has_own_events: bool,
    /// What the attempts that broke off have used. Their cost is `None` if any has no price.
    pub earlier: (Usage, Option<NanoUsd>),
}

impl Transcript {
    pub fn new(translator: Option<&'static dyn Translator>, wants_usage: bool, sent: Option<Sent>) -> Self {
        let (answer, earlier) = (Answer::new(wants_usage), (Usage::default(), Some(0)));
        Self { translator, answer, is_known: true, sent, events: 0, has_own_events: false, earlier }
    }

    pub fn held_bytes(&self) -> usize {
        self.answer.held_bytes() + self.sent.as_ref().map_or(0, |sent| sent.text().len())
    }

    /// Gives up following a stream that passes through, which frees its text.
    pub fn lose_track(&mut self) {
        (self.is_known, self.sent) = (false, None);
        self.answer.forget_blocks();
    }

    /// `tokens` is all that the current attempt has written.
    pub fn note_text(&mut self, text: &str, tokens: u64) {
        let tokens = tokens.saturating_add(self.earlier.0.output);
        self.sent.take_if(|sent| !sent.add(text, tokens));
    }

    /// The usage and the cost of the whole answer, given those of its last part.
    pub fn total(&self, usage: &Usage, cost: Option<NanoUsd>) -> (Usage, Option<NanoUsd>) {
        (self.earlier.0.plus(usage), self.earlier.1.zip(cost).map(|(earlier, cost)| earlier.saturating_add(cost)))
    }

    /// The same as the client is told it.
    pub fn reported(&self, usage: &Usage, cost: Option<NanoUsd>) -> (Usage, Option<NanoUsd>) {
        let (total, cost) = self.total(usage, cost);
        let last_prompt = Usage { output: total.output, estimated: total.estimated, ..*usage };
        (if self.translator.is_some_and(|it| it.reports_one_prompt()) { last_prompt } else { total }, cost)
    }

    /// Lets `work` change the answer, and appends the events that say so to `out`.
    pub fn write<T>(
        &mut self,
        out: &mut Vec<u8>,
        tokens: u64,
        work: impl FnOnce(&mut Answer, &mut dyn FnMut(Step, &Answer)) -> T,
    ) -> T {
        let (mut events, tokens) =
            (EventSink { text: String::new(), count: self.events }, tokens.saturating_add(self.earlier.0.output));
        let Self { translator, answer, sent, .. } = self;
        let result = work(answer, &mut |step, answer| {
            // Any bytes keep a client waiting, and a keep-alive can be far larger than the frame that causes it.
            let is_needless = matches!(step, Step::KeepAlive) && !(out.is_empty() && events.text.is_empty());
            translator.iter().filter(|_| !is_needless).for_each(|it| it.write_step(step, answer, &mut events));
            sent.take_if(|sent| match (step, answer.blocks.last().map(|block| block.kind)) {
                (Step::Piece(piece), Some(BlockKind::Text)) => !sent.add(&unescape(piece), tokens),
                (step, kind) => matches!((step, kind), (Step::Open, Some(BlockKind::Call | BlockKind::Refusal))),
            });
        });
        self.has_own_events |= events.count > self.events;
        self.events = events.count;
        out.extend_from_slice(events.text.as_bytes());
        result
    }
}
