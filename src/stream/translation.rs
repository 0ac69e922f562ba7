//! Carries a provider's reply into the client's terms: as events for another API, or with tags in the same one.

use std::sync::Arc;

use super::overlap::Trimmer;
use crate::api::registry::protocol;
use crate::config::Api;
use crate::syntax::compose::{escape, unescape};
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::answer::event::{BlockKind, Event, ReplyReader, StopReason};
use crate::translate::answer::sequence::Sequencer;
use crate::translate::answer::{Answer, AnswerRules, OnStep};
use crate::translate::author::Author;
use crate::translate::conversation::tools::ClientTools;
use crate::translate::resume::ResumeMethod;
use crate::translate::sent::Identity;
use crate::translate::summary::Excerpt;

const MOST_BLANK_BYTES: usize = 4096;

/// What an attempt's reply has to go through on its way to the client.
#[derive(Clone)]
pub struct ReplyRules {
    pub client_api: Api,
    /// The API that the target is spoken to in.
    pub api: Api,
    pub author: Author,
    pub is_home: bool,
    /// Its errors have the cloud's own shape, whichever API it speaks.
    pub is_from_cloud: bool,
    pub shows_reasoning: bool,
    pub tools: Arc<ClientTools>,
    /// Unix seconds, for a reply that has no date.
    pub created: u64,
    /// How the target would be asked to continue a stream.
    pub resume: ResumeMethod,
    /// The output limit that the target is sent with a stream.
    pub limit: Option<u64>,
}

impl ReplyRules {
    pub fn new(client_api: Api, api: Api, author: Author, is_home: bool) -> Self {
        Self {
            client_api,
            api,
            author,
            is_home,
            is_from_cloud: false,
            shows_reasoning: true,
            tools: Arc::default(),
            created: 0,
            resume: ResumeMethod::default(),
            limit: None,
        }
    }

    /// For a reply that the gateway wrote itself, in the client's API.
    pub fn for_own_reply(api: Api) -> Self {
        Self::new(api, api, Author::GATEWAY, true)
    }

    pub fn is_translated(&self) -> bool {
        self.api != self.client_api
    }

    /// The tags for the signatures and ids of a reply or an event that passes through.
    pub fn tags<'a>(&self, reply: Json<'a>) -> Patches<'a> {
        let mut patches = Patches::of(reply);
        if !self.is_home {
            protocol(self.api).each_private_value(reply, &mut |value| {
                if value.is_string() {
                    patches.append(value, self.author.to_string());
                }
            });
        }
        patches
    }
}

/// Adds one provider's reply to an answer.
pub struct AnswerFeed {
    reader: Box<dyn ReplyReader>,
    sequencer: Sequencer,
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
    /// Whitespace that no text has followed yet.
    blank: String,
}

impl AnswerFeed {
    /// `seed` differs from one turn of a conversation to the next. `None` for an API that cannot be translated.
    pub fn new(rules: &ReplyRules, seed: u64) -> Option<Self> {
        let mut reader = protocol(rules.api).translator()?.reply_reader();
        if !rules.is_translated() {
            reader.keep_items();
        }
        let adder = EventAdder {
            rules: rules.clone(),
            identity: Identity::default(),
            seed,
            has_begun: false,
            trimmer: None,
            blank: String::new(),
        };
        Some(Self { reader, sequencer: Sequencer::default(), adder })
    }

    /// For a stream. Reasoning in the middle of a text would be of no use to the client, so a trimmer hides it.
    pub fn prepare(&mut self, trimmer: Option<Trimmer>, holds_calls: bool) {
        self.adder.rules.shows_reasoning &= trimmer.is_none();
        (self.adder.trimmer, self.sequencer.holds_calls) = (trimmer, holds_calls);
    }

    pub fn held_bytes(&self) -> usize {
        self.sequencer.held_bytes() + self.adder.trimmer.as_ref().map_or(0, Trimmer::held_bytes)
    }

    /// False once the answer is past its bounds, or its provider has disowned it.
    pub fn read(&mut self, reply: Json, is_whole: bool, answer: &mut Answer, on_step: OnStep) -> bool {
        let Self { reader, sequencer, adder } = self;
        if !adder.has_begun {
            let [id, model, created, created_at] = reader.head(reply).pick(["id", "model", "created", "created_at"]);
            adder.identity.learn(&Excerpt { id, model, created: created.or(created_at), ..Excerpt::default() });
        }
        let mut push = |event: Event| {
            if !answer.is_too_large(sequencer.held_bytes()) {
                sequencer.push(event, &mut |event| adder.add(event, answer, on_step));
            }
        };
        if is_whole {
            reader.read_whole(reply, &mut push)
        } else {
            reader.read_event(reply, &mut push)
        }
        answer.stop != StopReason::Failed && !answer.is_too_large(self.held_bytes())
    }

    pub fn has_half_call(&self) -> bool {
        self.sequencer.has_half_call()
    }

    /// The reply is complete. False if what had to wait takes the answer past its bounds.
    pub fn flush(&mut self, answer: &mut Answer, on_step: OnStep) -> bool {
        let mut emit = |event: Event| self.adder.add(event, answer, on_step);
        self.sequencer.flush(&mut emit);
        // Even an answer with nothing in it has to begin.
        emit(Event::BlockEnd { key: 0 });
        !answer.is_too_large(0)
    }

    /// Whether this is a continuation that has stopped without adding anything, and without saying why.
    pub fn leaves_it_cut(&self, answer: &Answer) -> bool {
        let has_refused = answer.blocks.last().is_some_and(|block| block.kind == BlockKind::Refusal);
        let adds_other = answer.calls > 0 || has_refused || answer.stop != StopReason::End;
        !adds_other && self.adder.trimmer.as_ref().is_some_and(Trimmer::leaves_it_cut)
    }
}

impl EventAdder {
    fn add(&mut self, event: Event, answer: &mut Answer, on_step: OnStep) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(answer, on_step);
        }
        let rules = AnswerRules {
            author: self.rules.author,
            tools: &self.rules.tools,
            shows_reasoning: self.rules.shows_reasoning,
        };
        if let Some(trimmer) = &mut self.trimmer {
            let text = match &event {
                Event::Piece(BlockKind::Text, piece) => trimmer.push(&unescape(piece)),
                Event::Piece(BlockKind::Reasoning, _) | Event::Signature(_) | Event::KeepAlive => String::new(),
                _ => trimmer.flush(),
            };
            if !text.is_empty() {
                answer.add(Event::Piece(BlockKind::Text, escape(&text).into()), rules, on_step);
            }
            // The text's block stays open until another opens, since this reply may yet prove useless.
            if matches!(event, Event::Piece(BlockKind::Text, _) | Event::BlockEnd { .. }) {
                return;
            }
        }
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
