//! Adds a provider's reply to the answer that the gateway writes: as a translation, or as a continuation.

use super::overlap::Trimmer;
use super::rules::ReplyRules;
use super::stops::StopFinder;
use crate::api::registry::protocol;
use crate::syntax::compose::{escape, unescape};
use crate::syntax::json::Json;
use crate::translate::answer::calls::CallHolder;
use crate::translate::answer::event::{BlockKind, Event, StopReason};
use crate::translate::answer::{Answer, AnswerRules, OnStep};
use crate::translate::reader::{Detail, ReplyReading};
use crate::translate::sent::Identity;

const MOST_BLANK_BYTES: usize = 4096;

pub(crate) struct AnswerFeed {
    calls: CallHolder,
    adder: EventAdder,
}

/// The last stage of a feed, which takes events in their final order.
struct EventAdder {
    rules: ReplyRules,
    identity: Identity,
    seed: u64,
    has_begun: bool,
    /// Where the reply continues a text that the client has.
    trimmer: Option<Trimmer>,
    stops: Option<StopFinder>,
    /// Whitespace that no text has followed yet.
    blank: String,
}

impl AnswerFeed {
    /// `seed` differs from one turn of a conversation to the next. A continuation has a `trimmer`.
    pub(crate) fn new(rules: &ReplyRules, seed: u64, trimmer: Option<Trimmer>, holds_calls: bool) -> Self {
        // Reasoning in the middle of a text would be of no use to the client.
        let shows_reasoning = rules.shows_reasoning && trimmer.is_none();
        let adder = EventAdder {
            rules: ReplyRules { shows_reasoning, ..rules.clone() },
            identity: Identity::default(),
            seed,
            has_begun: false,
            trimmer,
            stops: StopFinder::new(&rules.stops),
            blank: String::new(),
        };
        Self { calls: CallHolder::new(holds_calls), adder }
    }

    /// What it needs of each reading.
    pub(crate) fn detail(&self) -> Detail {
        if self.adder.rules.is_translated() { Detail::Answer } else { Detail::AnswerInSameApi }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.calls.held_bytes() + self.adder.trimmer.as_ref().map_or(0, Trimmer::held_bytes)
    }

    /// False once the answer is past its bounds, or its provider says that it has failed.
    pub(crate) fn add(&mut self, reading: &ReplyReading, answer: &mut Answer, on_step: OnStep) -> bool {
        if reading.has_too_many_events {
            return false;
        }
        if !self.adder.has_begun {
            self.adder.identity.learn(&reading.head);
        }
        for event in &reading.events {
            if answer.is_too_large(self.calls.held_bytes()) {
                return false;
            }
            self.calls.push(event.clone(), &mut |event| self.adder.add(event, answer, on_step));
        }
        answer.stop != StopReason::Failed && !answer.is_too_large(self.held_bytes())
    }

    /// Whether the text has reached a stop sequence, so that the rest of the reply is not wanted.
    pub(crate) fn has_stopped(&self) -> bool {
        self.adder.has_stopped()
    }

    pub(crate) fn has_half_call(&self) -> bool {
        !self.has_stopped() && self.calls.has_half_call()
    }

    /// The reply is complete. False if what had to wait takes the answer past its bounds.
    pub(crate) fn flush(&mut self, answer: &mut Answer, on_step: OnStep) -> bool {
        let mut emit = |event: Event| self.adder.add(event, answer, on_step);
        self.calls.flush(&mut emit);
        // Even an answer with nothing in it has to begin.
        emit(Event::BlockEnd { key: 0 });
        self.adder.release_text(answer, on_step);
        !answer.is_too_large(0)
    }

    /// Whether this is a continuation that has stopped without adding anything, and without saying why.
    pub(crate) fn leaves_it_cut(&self, answer: &Answer) -> bool {
        let has_refused = answer.blocks.last().is_some_and(|block| block.kind == BlockKind::Refusal);
        let adds_other = answer.calls > 0 || has_refused || answer.stop != StopReason::End;
        !adds_other && self.adder.trimmer.as_ref().is_some_and(Trimmer::leaves_it_cut)
    }
}

impl EventAdder {
    fn add(&mut self, event: Event, answer: &mut Answer, on_step: OnStep) {
        if !self.has_begun {
            self.has_begun = true;
            self.begin(answer, on_step);
        }
        if let Some(trimmer) = &mut self.trimmer {
            let text = match &event {
                Event::Piece(BlockKind::Text, piece) => trimmer.push(&unescape(piece)),
                Event::Piece(BlockKind::Reasoning, _) | Event::Signature(_) | Event::KeepAlive => String::new(),
                _ => trimmer.flush(),
            };
            if !text.is_empty() {
                self.add_up_to_stop(Event::Piece(BlockKind::Text, escape(&text).into()), answer, on_step);
            }
            // The text's block stays open until another opens, since this reply may yet prove useless.
            if matches!(event, Event::Piece(BlockKind::Text, _) | Event::BlockEnd { .. }) {
                return;
            }
        }
        self.add_up_to_stop(event, answer, on_step);
    }

    fn has_stopped(&self) -> bool {
        self.stops.as_ref().is_some_and(|stops| stops.found().is_some())
    }

    fn add_up_to_stop(&mut self, event: Event, answer: &mut Answer, on_step: OnStep) {
        match (&mut self.stops, &event) {
            (Some(stops), _) if stops.found().is_some() => {}
            (Some(stops), Event::Piece(BlockKind::Text, piece)) => {
                let text = stops.push(&unescape(piece));
                answer.stop_sequence = stops.found().map(str::to_owned);
                self.write_text(&text, answer, on_step);
            }
            (_, Event::KeepAlive) => self.write(event, answer, on_step),
            _ => {
                self.release_text(answer, on_step);
                self.write(event, answer, on_step);
            }
        }
    }

    /// Writes what was held as the possible start of a stop sequence.
    fn release_text(&mut self, answer: &mut Answer, on_step: OnStep) {
        if let Some(text) = self.stops.as_mut().map(StopFinder::flush) {
            self.write_text(&text, answer, on_step);
        }
    }

    fn write_text(&mut self, text: &str, answer: &mut Answer, on_step: OnStep) {
        if !text.is_empty() {
            self.write(Event::Piece(BlockKind::Text, escape(text).into()), answer, on_step);
        }
    }

    fn write(&mut self, event: Event, answer: &mut Answer, on_step: OnStep) {
        let rules = AnswerRules {
            author: self.rules.author,
            tools: &self.rules.tools,
            shows_reasoning: self.rules.shows_reasoning,
        };
        match event {
            Event::Piece(BlockKind::Text, piece)
                if protocol(self.rules.client_api).facts().refuses_blank_text && !answer.is_in(BlockKind::Text) =>
            {
                self.blank.push_str(&piece);
                if !unescape(&piece).trim().is_empty() || self.blank.len() > MOST_BLANK_BYTES {
                    answer.add(Event::Piece(BlockKind::Text, std::mem::take(&mut self.blank).into()), rules, on_step);
                }
            }
            Event::Item(item) => {
                let event = format!(r#"{{"item":{item}}}"#);
                let tagged = self.rules.tags(Json::new(&event)).apply();
                answer.add(Event::Item(Json::new(&tagged).get("item").raw().into()), rules, on_step);
            }
            event => answer.add(event, rules, on_step),
        }
    }

    /// A stream that has begun keeps its id, and names the model that goes on.
    fn begin(&mut self, answer: &mut Answer, on_step: OnStep) {
        if self.identity.created == 0 {
            self.identity.created = self.rules.created;
        }
        if !answer.has_begun() {
            answer.begin(&self.identity, self.seed, on_step);
        } else if !self.identity.model.is_empty() {
            answer.identity.model.clone_from(&self.identity.model);
        }
    }
}
