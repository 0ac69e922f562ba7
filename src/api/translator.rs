//! What an API needs in order to be translated: a reader and a writer of requests, and the same of replies.

use super::errors::ClientError;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::answer::event::ReplyReader;
use crate::translate::answer::{Answer, EventSink, Step};
use crate::translate::author::Recipient;
use crate::translate::conversation::Conversation;
use crate::translate::skip::Skip;
use crate::translate::summary::Summary;

pub trait Translator: Sync + std::panic::RefUnwindSafe {
    fn read_request<'a>(&self, body: &'a JsonBody) -> Result<Conversation<'a>, Skip>;

    /// Every field but `model` and `stream`. What it leaves out, it adds to the conversation's `dropped`.
    fn write_request(&self, conversation: &mut Conversation, to: &Recipient) -> Result<Fields<'static>, Skip>;

    fn reply_reader(&self) -> Box<dyn ReplyReader>;

    fn write_step(&self, step: Step, answer: &Answer, out: &mut EventSink);

    fn write_reply(&self, answer: &Answer) -> String;

    /// Brings `answer` up to date with an event that passes through. False if it can no longer describe the stream.
    fn follow(&self, event: Json, summary: &Summary, answer: &mut Answer) -> bool;

    /// Whether a keep-alive is an event that only a stream which has opened can hold.
    fn opens_before_keep_alive(&self) -> bool {
        false
    }

    /// Whether the API's agents take the input tokens for the size of their context, and would compact on a sum.
    fn reports_one_prompt(&self) -> bool {
        false
    }

    /// Fits an event that passes through in after the gateway's own. False if the client has its like already.
    fn rejoin<'a>(&self, _event: Json<'a>, _answer: &Answer, _number: u64, _patches: &mut Patches<'a>) -> bool {
        true
    }

    /// What follows the error event of a stream that has begun.
    fn write_failure(&self, _error: &ClientError, _answer: &Answer, _out: &mut EventSink) {}
}
