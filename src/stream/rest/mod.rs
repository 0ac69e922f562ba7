//! Takes from a second model's reply the rest of an answer that broke off, and lets nothing else through.

mod call;
mod text;

use serde_json::{Deserializer, Value};

use self::call::CallRest;
use self::text::TextRest;
use super::join::NotJoined;
use super::rules::ReplyRules;
use crate::api::request::Request;
use crate::syntax::json::Json;
use crate::syntax::validate::is_valid;
use crate::translate::answer::Answer;
use crate::translate::answer::event::{Emit, Event};
use crate::translate::sent::Sent;

pub(crate) enum Rest {
    Text(TextRest),
    Call(CallRest),
}

impl Rest {
    /// `None` where the client has nothing that the reply must join.
    pub(crate) fn of(sent: &Sent, answer: &Answer, rules: &ReplyRules, request: &Request) -> Option<Self> {
        let method = rules.resume.for_sent(sent);
        let call = CallRest::of(sent, answer, rules, request).map(Self::Call);
        call.or_else(|| sent.has_text().then(|| Self::Text(TextRest::new(sent, method, request))))
    }

    pub(crate) fn held_bytes(&self) -> usize {
        match self {
            Self::Text(rest) => rest.held_bytes(),
            Self::Call(rest) => rest.held_bytes(),
        }
    }

    pub(crate) fn push(&mut self, event: Event, emit: Emit) -> Result<(), NotJoined> {
        match self {
            Self::Text(rest) => rest.push(event, emit),
            Self::Call(rest) => rest.push(event, emit),
        }
    }

    /// The reply is complete.
    pub(crate) fn finish(&mut self, emit: Emit) -> Result<(), NotJoined> {
        match self {
            Self::Text(rest) => rest.finish(emit),
            Self::Call(rest) => rest.finish(emit),
        }
    }
}

/// JSON of which the client has the start. Its rest is sent only if the whole is valid.
struct Document {
    text: String,
    sent_bytes: usize,
    schema: String,
}

impl Document {
    /// A `schema` that is `null` allows any JSON.
    fn new(sent: &str, schema: Json) -> Self {
        let schema = schema.or(Json::new("true")).raw().to_owned();
        Self { text: sent.to_owned(), sent_bytes: sent.len(), schema }
    }

    fn held_bytes(&self) -> usize {
        self.text.len() + self.schema.len()
    }

    fn add(&mut self, piece: &str) {
        self.text.push_str(piece);
    }

    /// Without the end of a code fence, in which a model that is not held to a format may write.
    fn valid_rest(&self) -> Result<&str, NotJoined> {
        let mut values = Deserializer::from_str(&self.text).into_iter::<Value>();
        let value = values.next().and_then(Result::ok).ok_or(NotJoined)?;
        let end = values.byte_offset().max(self.sent_bytes);
        let (sent, after) = (self.text.get(values.byte_offset()..end), self.text.get(end..));
        let is_alone = sent.is_some_and(|it| it.trim().is_empty()) && matches!(after.map(str::trim), Some("" | "```"));
        let schema = serde_json::from_str(&self.schema).map_err(|_| NotJoined)?;
        self.text.get(self.sent_bytes..end).filter(|_| is_alone && is_valid(&value, &schema)).ok_or(NotJoined)
    }
}
