//! The trait that each API implements.

use serde_json::Value;

use super::errors::ClientError;
use super::facts::{ApiFacts, Operation};
use super::path::ModelCall;
use super::request::Request;
use super::tasks::TaskApi;
use super::translator::Translator;
use crate::catalog::Ability;
use crate::config::{Api, NanoUsd, Target};
use crate::provider::kinds::Prefill;
use crate::provider::usage::Usage;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::author::{Author, Recipient, StoredState};
use crate::translate::changes::Changes;
use crate::translate::reader::ReplyReader;
use crate::translate::resume::Continuation;
use crate::translate::sent::{Identity, OutputForm};

/// Each part of an answer becomes several events, so a reply made of countless tiny parts would grow without bound.
pub(crate) const MOST_RESTREAMED_EVENTS: u64 = 10_000;

/// An answer that the gateway gives in place of a model.
pub struct CannedAnswer<'a> {
    pub(crate) request: &'a Request,
    pub(crate) text: &'a str,
    /// Without the API's prefix.
    pub(crate) id: &'a str,
    pub(crate) created: u64,
    pub(crate) model: &'a str,
    pub(crate) with_usage: bool,
}

/// One API: its requests, its replies and its errors.
pub trait Protocol {
    fn facts(&self) -> &'static ApiFacts;

    /// `None` for an API that has no counterpart.
    fn translator(&self) -> Option<&'static dyn Translator> {
        None
    }

    /// `None` for an API of text.
    fn task_api(&self) -> Option<&TaskApi> {
        None
    }

    /// For an API whose paths name the model: what a client's path asks for, if it is one of them.
    fn read_path(&self, _path: &str, _query: Option<&str>) -> Option<ModelCall> {
        None
    }

    /// For such an API: the target's whole path, without a query.
    fn write_path(&self, _target: &Target, _operation: Operation, _is_stream: bool) -> Option<String> {
        None
    }

    /// For such an API: the body with `model`, `stream` and its settings at the top, where all that follows looks.
    fn flatten(&self, body: &JsonBody, _call: &ModelCall) -> Result<String, String> {
        Ok(body.text().to_owned())
    }

    /// False for a name in a target's `params` that can only be meant for another of the provider's APIs.
    fn takes_param(&self, _name: &str) -> bool {
        true
    }

    /// Undoes `flatten`, just before a body is sent.
    fn unflatten(&self, _fields: &mut Fields, _target: &Target, _operation: Operation) {}

    /// For a request to the simple API, which shares this one's path: the API and body that it stands for.
    fn expand_simple(&self, _body: &JsonBody) -> Option<Result<(Api, String), String>> {
        None
    }

    /// How many prompts the request holds, each of which is answered.
    fn prompts(&self, _body: &JsonBody) -> u64 {
        1
    }

    /// About how large the reply is, or 0 where the request does not tell.
    fn expected_reply_bytes(&self, _body: &JsonBody) -> u64 {
        0
    }

    /// Whether the client expects usage in its stream.
    fn wants_usage(&self, _body: &JsonBody) -> bool {
        true
    }

    fn output_form(&self, _body: &JsonBody) -> OutputForm {
        OutputForm::Other
    }

    fn stored_state(&self, _body: &JsonBody) -> Option<StoredState> {
        None
    }

    /// Whether the provider keeps the reply, so that a later request can refer to it.
    fn leaves_state(&self, _body: &JsonBody) -> bool {
        false
    }

    fn runs_in_background(&self, _body: &JsonBody) -> bool {
        false
    }

    /// Changes what the target's kind of provider would refuse.
    fn adapt(&self, _fields: &mut Fields, _target: &Target, _stream: bool, _changes: &mut Changes) {}

    /// Changes what the recipient would refuse in a history that passes through, which others may have written.
    fn adapt_history(&self, _fields: &mut Fields, _to: &Recipient) {}

    /// False where the request's other settings would make `thinking` invalid.
    fn admits_thinking(&self, _fields: &Fields) -> bool {
        true
    }

    /// Changes what depends on the output limit, after that was lowered.
    fn fit_within_limit(&self, _fields: &mut Fields) {}

    /// Adds an escaped text to the system prompt.
    fn add_instruction(&self, _fields: &mut Fields, _instruction: &str) {}

    /// Leaves at most one system prompt, at the start. Like the next four, it returns whether it changed anything.
    fn join_system_messages(&self, _fields: &mut Fields) -> bool {
        false
    }

    /// Writes attachments as the kinds of part that the target's provider takes them in.
    fn relabel_media(&self, _fields: &mut Fields, _target: &Target) -> bool {
        false
    }

    fn replace_call_ids(&self, _fields: &mut Fields) -> bool {
        false
    }

    /// Drops what is refused together with an effort.
    fn drop_effort_settings(&self, _fields: &mut Fields) -> bool {
        false
    }

    /// Asks for thinking in the other of its two forms, or turns it off where that cannot be done.
    fn think_without(&self, _fields: &mut Fields, _form: Ability) -> bool {
        false
    }

    /// Drops what is refused now that some other field is gone.
    fn drop_orphans(&self, _fields: &mut Fields) {}

    /// Whether the API's own vendor would refuse these stop sequences.
    fn refuses_stops(&self, _stops: &[String], _target: &Target) -> bool {
        false
    }

    /// Whether the request has tools of a kind that only the API's own vendor is sure to know.
    fn has_vendors_own_tools(&self, _body: &JsonBody) -> bool {
        false
    }

    /// Visits the values in a reply or an event that only their author can use: signatures, and ids of what it stores.
    fn each_private_value<'a>(&self, _reply: Json<'a>, _visit: &mut dyn FnMut(Json<'a>)) {}

    /// Marks one of those values, which is a string, as this author's.
    fn add_tag(&self, patches: &mut Patches, value: Json, author: Author) {
        patches.append(value, author.to_string());
    }

    /// Whether all that the answer may hold can be written anew from its events, as a continuation is.
    fn can_be_encoded(&self, _body: &JsonBody) -> bool {
        true
    }

    /// How the target is given a text to go on with in this API. `None` where it is instructed instead.
    fn prefill(&self, _target: &Target) -> Option<Prefill> {
        None
    }

    /// Turns the request into one for the rest of an answer, of which `written` tokens are there already.
    fn ask_to_continue(&self, _fields: &mut Fields, _target: &Target, _continuation: &Continuation, _written: u64) {}

    /// A reader for one reply.
    fn reply_reader(&self) -> Box<dyn ReplyReader>;

    /// Cuts a whole answer into events. `None` if `reply` is not an answer of this API.
    fn restream(&self, _reply: Json, _operation: Operation, _out: &mut SseWriter) -> Option<()> {
        None
    }

    /// A whole answer as a stream. `None` if `whole` is not an answer of this API, or has too many parts.
    fn as_stream(&self, whole: &[u8], operation: Operation) -> Option<Vec<u8>> {
        let mut stream = Vec::new();
        let mut out = SseWriter::with_limit(&mut stream, MOST_RESTREAMED_EVENTS);
        self.restream(Json::from_bytes(whole)?, operation, &mut out)?;
        let count = out.count();
        self.write_end(&mut SseWriter::new(&mut stream, count));
        (count <= MOST_RESTREAMED_EVENTS).then_some(stream)
    }

    /// `None` where the API has no text to give.
    fn canned_reply(&self, _answer: &CannedAnswer) -> Option<Value> {
        None
    }

    /// The event that carries only usage, where the API has one.
    fn write_usage(&self, _identity: &Identity, _usage: &Usage, _cost: Option<NanoUsd>, _out: &mut SseWriter) {}

    /// The event that ends a stream, where it carries nothing.
    fn write_end(&self, _out: &mut SseWriter) {}

    fn error_body(&self, error: &ClientError) -> Value {
        error.in_openai_shape()
    }

    /// Ends a broken stream so that the API's official SDK raises.
    fn write_error(&self, error: &ClientError, out: &mut SseWriter) {
        out.data(self.error_body(error));
    }
}
