//! OpenAI's Responses API.

mod encode;
mod fit;
mod read_item;
mod read_reply;
mod read_request;
mod resume;
mod settings;
mod state;
mod translator;
pub(crate) mod turns;
mod write_reply;
mod write_request;

use serde_json::Value;

use super::errors::ClientError;
use super::facts::{ApiFacts, Layout, Operation};
use super::protocol::{CannedAnswer, Protocol};
use super::translator::Translator;
use crate::catalog::Ability;
use crate::config::Target;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::author::{Recipient, StoredState};
use crate::translate::reader::ReplyReader;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

pub(crate) struct Responses;

impl Protocol for Responses {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/responses",
            operations: &[
                (Operation::CountTokens, "/responses/input_tokens"),
                (Operation::Compact, "/responses/compact"),
            ],
            // The API refuses a lower limit.
            check_members: Some(r#""input":"Hi","max_output_tokens":16,"store":false"#),
            plain_members: Some(r#""input":"Say OK.","store":false"#),
            check_rank: 2,
            tag_letter: 'r',
            has_stored_turns: true,
            history_field: "input",
            agent_headers: &[
                "x-codex-",
                "x-openai-internal-codex-",
                "x-openai-subagent",
                "originator",
                "session-id",
                "thread-id",
            ],
            agent_that_needs_events: Some("codex"),
            is_under_deployment: false,
            limit_names: &["max_output_tokens"],
            layout: Layout {
                stop: None,
                effort: &["reasoning", "effort"],
                verbosity: &["text", "verbosity"],
                format: &["text", "format"],
                text_part: "input_text",
                media_parts: &[
                    ("input_image", Ability::Images),
                    ("input_file", Ability::Pdf),
                    ("input_audio", Ability::Audio),
                ],
                ..Layout::NONE
            },
            ..ApiFacts::USUAL
        }
    }

    fn translator(&self) -> Option<&'static dyn Translator> {
        Some(&translator::ResponsesTranslator)
    }

    fn adapt_history(&self, fields: &mut Fields, to: &Recipient) {
        state::adapt(fields, to);
    }

    fn add_instruction(&self, fields: &mut Fields, instruction: &str) {
        fit::add_instruction(fields, instruction);
    }

    fn join_system_messages(&self, fields: &mut Fields) -> bool {
        fit::join_system_messages(fields)
    }

    fn drop_effort_settings(&self, fields: &mut Fields) -> bool {
        fit::drop_effort_settings(fields)
    }

    fn has_vendors_own_tools(&self, body: &JsonBody) -> bool {
        fit::has_vendors_own_tools(body)
    }

    fn each_private_value<'a>(&self, reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
        state::each_reference(reply, visit);
    }

    fn stored_state(&self, body: &JsonBody) -> Option<StoredState> {
        state::stored_state(body)
    }

    fn leaves_state(&self, body: &JsonBody) -> bool {
        body.field("store").raw() != "false"
    }

    fn runs_in_background(&self, body: &JsonBody) -> bool {
        body.field("background").is_true()
    }

    fn output_form(&self, body: &JsonBody) -> OutputForm {
        resume::output_form(body)
    }

    fn can_be_encoded(&self, body: &JsonBody) -> bool {
        resume::can_be_encoded(body)
    }

    fn ask_to_continue(&self, fields: &mut Fields, _target: &Target, continuation: &Continuation, written: u64) {
        resume::ask_to_continue(fields, continuation, written);
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::ResponsesReader::default())
    }

    fn restream(&self, reply: Json, _operation: Operation, out: &mut SseWriter) -> Option<()> {
        encode::restream(reply, out)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        encode::canned_reply(answer)
    }

    fn write_error(&self, error: &ClientError, out: &mut SseWriter) {
        encode::write_error(error, out);
    }
}
