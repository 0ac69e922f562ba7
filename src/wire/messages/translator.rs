//! Joins this API's readers and writers into its `Translator`.

use super::{follow, read_reply, read_request, write_reply, write_request};
use crate::wire::protocol::answer::event::ReplyReader;
use crate::wire::protocol::answer::{Answer, EventSink, Step};
use crate::wire::protocol::author::Recipient;
use crate::wire::protocol::conversation::Conversation;
use crate::wire::protocol::skip::Skip;
use crate::wire::protocol::summary::Summary;
use crate::wire::protocol::translator::Translator;
use crate::wire::syntax::body::JsonBody;
use crate::wire::syntax::fields::Fields;
use crate::wire::syntax::json::Json;

pub struct MessagesTranslator;

impl Translator for MessagesTranslator {
    fn read_request<'a>(&self, body: &'a JsonBody) -> Result<Conversation<'a>, Skip> {
        read_request::read(body)
    }

    fn write_request(&self, conversation: &mut Conversation, to: &Recipient) -> Result<Fields<'static>, Skip> {
        write_request::write(conversation, to)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::MessagesReader)
    }

    fn write_step(&self, step: Step, answer: &Answer, out: &mut EventSink) {
        write_reply::write_step(step, answer, out);
    }

    fn follow(&self, event: Json, summary: &Summary, answer: &mut Answer) -> bool {
        summary.is_delta || follow::follow(event, answer)
    }

    fn reports_one_prompt(&self) -> bool {
        true
    }

    fn write_reply(&self, answer: &Answer) -> String {
        write_reply::write_reply(answer)
    }
}
