//! What a client has been sent of a stream, in enough detail for the gateway or another target to go on from there.

use super::pricing::PricedUsage;
use crate::api::translator::Translator;
use crate::provider::usage::Usage;
use crate::syntax::compose::unescape;
use crate::syntax::patches::Patches;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::event::{BlockKind, Event};
use crate::translate::answer::{Answer, Block, OnStep, Step};
use crate::translate::reader::ReplyReading;
use crate::translate::sent::Sent;

#[derive(Clone)]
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
    /// The part of their output that the client has.
    earlier_tokens: u64,
    /// The targets of those attempts, as far as the client has any of their output. `None` before the first break.
    authors: Option<Vec<String>>,
    /// The client has output of the current attempt.
    has_shown: bool,
    /// Some of that is text or a call, and not only reasoning or a signature.
    pub has_answer_tokens: bool,
    awaits_hosted_result: bool,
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
            earlier_tokens: 0,
            authors: None,
            has_shown: false,
            has_answer_tokens: false,
            awaits_hosted_result: false,
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.answer.held_bytes() + self.sent.as_ref().map_or(0, Sent::held_bytes)
    }

    /// Notes an event that passes through with these patches. `tokens` is all that the current attempt has written.
    pub(crate) fn follow(&mut self, reading: &ReplyReading, patches: &mut Patches, tokens: u64) {
        self.events += 1;
        self.has_shown |= reading.has_output;
        self.has_answer_tokens |= reading.output_bytes > 0 && !reading.is_reasoning;
        if !self.is_followed {
            return;
        }
        let has_one_choice = reading.choices <= 1;
        let is_described = self.translator.is_some() && has_one_choice && self.answer.follow(reading, patches);
        if !is_described || self.answer.is_too_large(0) {
            return self.stop_following();
        }
        self.awaits_hosted_result = reading.awaits_hosted_result;
        let tokens = tokens.saturating_add(self.earlier_tokens);
        self.sent.take_if(|sent| reading.is_beyond_rescue || !add_reading(sent, reading, tokens));
    }

    /// What the client has so far, unless it is in the middle of something that only its provider could finish.
    pub(crate) fn resumable(&self) -> Option<&Sent> {
        self.sent.as_ref().filter(|_| self.answer.can_be_closed() && !self.awaits_hosted_result)
    }

    /// The attempt at this target has broken off, having used this much.
    pub(crate) fn interrupt(&mut self, target: &str, usage: &Usage) {
        self.earlier = self.earlier.plus(usage);
        self.has_answer_tokens = false;
        self.earlier_tokens = self.sent.as_ref().map_or(0, Sent::tokens);
        let authors = self.authors.get_or_insert_default();
        authors.extend(std::mem::take(&mut self.has_shown).then(|| target.to_owned()));
    }

    /// Has a continued answer say who wrote it, if it ends with this target.
    pub(crate) fn name_authors(&mut self, last: &str) {
        if let Some(earlier) = &self.authors {
            self.answer.targets = earlier.iter().cloned().chain([last.to_owned()]).collect();
            self.answer.targets.dedup();
        }
    }

    /// Gives up on a stream that passes through, which frees its text.
    pub(crate) fn stop_following(&mut self) {
        self.is_followed = false;
        self.sent = None;
        self.answer.forget_blocks();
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
        let tokens = tokens.saturating_add(self.earlier_tokens);
        let mut events = SseWriter::new(out, self.events);
        let result = work(&mut self.answer, &mut |step, answer| {
            // Any bytes keep a client waiting, and a keep-alive can be far larger than the frame that causes it.
            let is_needless = matches!(step, Step::KeepAlive) && !events.is_empty();
            if let Some(translator) = self.translator.filter(|_| !is_needless) {
                translator.write_step(step, answer, &mut events);
            }
            self.has_shown |= matches!(step, Step::Open | Step::Piece(_));
            self.has_answer_tokens |=
                matches!(step, Step::Piece(piece) if !piece.is_empty()) && !answer.is_in(BlockKind::Reasoning);
            self.sent.take_if(|sent| answer.blocks.last().is_some_and(|block| !add_step(sent, step, block, tokens)));
        });
        self.has_own_events |= events.count() > self.events;
        self.events = events.count();
        result
    }
}

/// Like the next, false if no other target could go on from there.
fn add_reading(sent: &mut Sent, reading: &ReplyReading, tokens: u64) -> bool {
    let has_added_text = sent.add_text(&reading.plain_text(), tokens);
    let add_event = |event: &Event| match event {
        Event::Call { name, .. } => sent.add_call(&unescape(name)),
        Event::Arguments { piece, .. } => sent.add_arguments(&unescape(piece)),
        _ => true,
    };
    has_added_text && reading.events.iter().all(add_event)
}

fn add_step(sent: &mut Sent, step: Step, block: &Block, tokens: u64) -> bool {
    match (step, block.kind) {
        (Step::Piece(piece), BlockKind::Text) => sent.add_text(&unescape(piece), tokens),
        (Step::Piece(_), BlockKind::Reasoning) => sent.add_text("", tokens),
        (Step::Piece(piece), BlockKind::Call) => sent.add_arguments(&unescape(piece)),
        (Step::Open, BlockKind::Call) if block.is_function_call() => sent.add_call(&unescape(&block.tool.name)),
        (Step::Open, BlockKind::Call | BlockKind::Refusal) => block.is_hosted,
        _ => true,
    }
}
