//! Carries a provider's reply into the client's terms: as events for another API, or with tags in the same one.

use std::sync::Arc;

use super::protocol::answer::event::{Event, ReplyReader, StopReason};
use super::protocol::answer::sequence::Sequencer;
use super::protocol::answer::{Answer, OnStep, Origin};
use super::protocol::author::Author;
use super::protocol::conversation::tools::ClientTools;
use super::protocol::sent::Identity;
use super::protocol::summary::Excerpt;
use super::registry::protocol;
use super::syntax::json::Json;
use super::syntax::patches::Patches;
use crate::config::Api;

/// What an attempt's reply has to go through on its way to the client.
#[derive(Clone)]
pub struct ReplyRules {
    pub client_api: Api,
    pub author: Author,
    pub is_home: bool,
    pub shows_reasoning: bool,
    pub tools: Arc<ClientTools>,
    /// Unix seconds, for a reply that has no date.
    pub created: u64,
}

impl ReplyRules {
    pub fn new(client_api: Api, author: Author, is_home: bool) -> Self {
        Self { client_api, author, is_home, shows_reasoning: true, tools: Arc::default(), created: 0 }
    }

    pub fn is_translated(&self) -> bool {
        self.author.api != self.client_api
    }

    /// The tags for the signatures and ids of a reply or an event that passes through.
    pub fn tags<'a>(&self, reply: Json<'a>) -> Patches<'a> {
        let mut patches = Patches::of(reply);
        if !self.is_home {
            protocol(self.author.api).each_private_value(reply, &mut |value| {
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
    rules: ReplyRules,
    reader: Box<dyn ReplyReader>,
    sequencer: Sequencer,
    identity: Identity,
    seed: u64,
}

impl AnswerFeed {
    /// `seed` differs from one turn of a conversation to the next. `None` for an API that cannot be translated.
    pub fn new(rules: &ReplyRules, seed: u64) -> Option<Self> {
        let reader = protocol(rules.author.api).translator()?.reply_reader();
        Some(Self {
            rules: rules.clone(),
            reader,
            sequencer: Sequencer::default(),
            identity: Identity::default(),
            seed,
        })
    }

    pub fn held_bytes(&self) -> usize {
        self.sequencer.held_bytes()
    }

    /// False once the answer is past its bounds, or its provider has disowned it.
    pub fn read(&mut self, reply: Json, is_whole: bool, answer: &mut Answer, on_step: OnStep) -> bool {
        if !answer.has_begun() {
            let [id, model, created, created_at] =
                self.reader.head(reply).pick(["id", "model", "created", "created_at"]);
            self.identity.learn(&Excerpt { id, model, created: created.or(created_at), ..Excerpt::default() });
        }
        let Self { rules, reader, sequencer, identity, seed } = self;
        let mut push = |event: Event| {
            if !answer.is_too_large(sequencer.held_bytes()) {
                sequencer.push(event, &mut |event| add(event, rules, identity, *seed, answer, on_step));
            }
        };
        if is_whole {
            reader.read_whole(reply, &mut push)
        } else {
            reader.read_event(reply, &mut push)
        }
        answer.stop != StopReason::Failed && !answer.is_too_large(self.held_bytes())
    }

    /// The reply is complete. False if what had to wait takes the answer past its bounds.
    pub fn flush(&mut self, answer: &mut Answer, on_step: OnStep) -> bool {
        let Self { rules, sequencer, identity, seed, .. } = self;
        let mut emit = |event: Event| add(event, rules, identity, *seed, answer, on_step);
        sequencer.flush(&mut emit);
        // Even an answer with nothing in it has to begin.
        emit(Event::BlockEnd { key: 0 });
        !answer.is_too_large(0)
    }
}

fn add(event: Event, rules: &ReplyRules, identity: &mut Identity, seed: u64, answer: &mut Answer, on_step: OnStep) {
    if !answer.has_begun() {
        if identity.created == 0 {
            identity.created = rules.created;
        }
        answer.begin(identity, seed, on_step);
    }
    answer.add(
        event,
        Origin { author: rules.author, tools: &rules.tools, shows_reasoning: rules.shows_reasoning },
        on_step,
    );
}
