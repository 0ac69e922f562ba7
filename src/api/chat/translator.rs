//! Joins this API's readers and writers into its `Translator`.

use super::read_reply;
use super::read_request;
use super::write_reply;
use super::write_request;
use crate::api::translator::Translator;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::translate::answer::event::ReplyReader;
use crate::translate::answer::{Answer, EventSink, Step};
use crate::translate::author::Recipient;
use crate::translate::conversation::Conversation;
use crate::translate::sent::Identity;
use crate::translate::skip::Skip;
use crate::translate::summary::Summary;

pub struct ChatTranslator;

impl Translator for ChatTranslator {
    fn read_request<'a>(&self, body: &'a JsonBody) -> Result<Conversation<'a>, Skip> {
        read_request::read(body)
    }

    fn write_request(&self, conversation: &mut Conversation, to: &Recipient) -> Result<Fields<'static>, Skip> {
        write_request::write(conversation, to)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::ChatReader::default())
    }

    fn write_step(&self, step: Step, answer: &Answer, out: &mut EventSink) {
        write_reply::write_step(step, answer, out);
    }

    /// Chunks have no blocks, so a continuation needs only what they have in common.
    fn follow(&self, _event: Json, summary: &Summary, answer: &mut Answer) -> bool {
        if !answer.has_begun() && summary.choices != 0 {
            let mut identity = Identity::default();
            identity.learn(&summary.excerpt);
            answer.adopt(&identity, Some(identity.id.clone()));
        }
        true
    }

    fn write_reply(&self, answer: &Answer) -> String {
        write_reply::write_reply(answer)
    }
}
