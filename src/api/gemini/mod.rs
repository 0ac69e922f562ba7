//! Google's Gemini API.
//!
//! It names the model in the path, and nests its settings. Inside the gateway a request has the form that `flat` gives it.

mod encode;
mod fit;
mod flat;
mod history;
mod parts;
mod path;
mod read_reply;
mod read_request;
mod resume;
mod schema;
mod signature;
mod translator;
mod write_reply;
mod write_request;

use serde_json::Value;

use super::errors::ClientError;
use super::facts::{ApiFacts, Layout, Operation};
use super::path::ModelCall;
use super::protocol::{CannedAnswer, Protocol};
use super::translator::Translator;
use crate::catalog::Ability;
use crate::config::Target;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::author::{Author, Recipient, StoredState};
use crate::translate::changes::Changes;
use crate::translate::reader::ReplyReader;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

const MOST_STOPS: usize = 5;

pub(crate) struct Gemini;

impl Protocol for Gemini {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            check_members: Some(r#""contents":[{"role":"user","parts":[{"text":"Hi"}]}],"max_output_tokens":1"#),
            plain_members: Some(r#""contents":[{"role":"user","parts":[{"text":"Say OK."}]}]"#),
            check_rank: 4,
            trace_operation: "generate_content",
            tag_letter: 'g',
            tag_mark: signature::MARK,
            history_field: "contents",
            agent_headers: &["x-goog-api-client", "x-server-timeout"],
            key_header: Some("x-goog-api-key"),
            stream_parameter: Some(path::AS_EVENTS),
            limit_names: &["max_output_tokens"],
            count_field: "totalTokens",
            usage_field: "usageMetadata",
            layout: Layout {
                stop: Some("stop_sequences"),
                effort: &["thinking_config", "thinkingLevel"],
                verbosity: &[],
                format: &["response_format"],
                text_part: "",
                media_parts: &[("image", Ability::Images), ("pdf", Ability::Pdf), ("audio", Ability::Audio)],
                each_part: parts::each_by_kind,
            },
            ..ApiFacts::USUAL
        }
    }

    fn translator(&self) -> Option<&'static dyn Translator> {
        Some(&translator::GeminiTranslator)
    }

    fn read_path(&self, path: &str, query: Option<&str>) -> Option<ModelCall> {
        path::read(path, query)
    }

    fn write_path(&self, target: &Target, operation: Operation, is_stream: bool) -> Option<String> {
        Some(path::write(target, operation, is_stream))
    }

    fn flatten(&self, body: &JsonBody, call: &ModelCall) -> Result<String, String> {
        flat::flatten(body, call)
    }

    fn takes_param(&self, name: &str) -> bool {
        flat::knows(name)
    }

    fn unflatten(&self, fields: &mut Fields, target: &Target, operation: Operation) {
        flat::unflatten(fields, target, operation);
    }

    fn adapt(&self, fields: &mut Fields, target: &Target, _stream: bool, _changes: &mut Changes) {
        fit::adapt_thinking(fields, target);
    }

    fn adapt_history(&self, fields: &mut Fields, to: &Recipient) {
        history::adapt(fields, to);
    }

    fn add_instruction(&self, fields: &mut Fields, instruction: &str) {
        fit::add_instruction(fields, instruction);
    }

    fn drop_effort_settings(&self, fields: &mut Fields) -> bool {
        let had_settings = fields.get("thinking_config").is_set();
        fields.remove("thinking_config");
        had_settings
    }

    fn refuses_stops(&self, stops: &[String], _target: &Target) -> bool {
        stops.len() > MOST_STOPS
    }

    fn each_private_value<'a>(&self, reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
        history::each_signature(reply, visit);
    }

    fn add_tag(&self, patches: &mut Patches, value: Json, author: Author) {
        let tagged = format!("{}{author}", value.escaped());
        patches.replace(value, signature::pack([("", tagged.as_str())].into_iter()));
    }

    fn stored_state(&self, body: &JsonBody) -> Option<StoredState> {
        history::stored_state(body)
    }

    fn output_form(&self, body: &JsonBody) -> OutputForm {
        resume::output_form(body)
    }

    fn can_be_encoded(&self, body: &JsonBody) -> bool {
        !body.field("logprobs").is_set() && flat::asks_only_for_text(body)
    }

    fn ask_to_continue(&self, fields: &mut Fields, _target: &Target, continuation: &Continuation, written: u64) {
        resume::ask_to_continue(fields, continuation, written);
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::GeminiReader::default())
    }

    fn restream(&self, reply: Json, _operation: Operation, out: &mut SseWriter) -> Option<()> {
        let [candidates, feedback] = reply.try_pick(["candidates", "promptFeedback"])?;
        candidates.or(feedback).is_set().then(|| out.data(reply.raw()))
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        Some(encode::canned_reply(answer))
    }

    fn error_body(&self, error: &ClientError) -> Value {
        encode::error_body(error)
    }

    /// The JavaScript SDK takes an event for an answer whatever it holds. Google too writes the error bare.
    fn write_error(&self, error: &ClientError, out: &mut SseWriter) {
        out.bare_line(encode::error_body(error));
    }
}
