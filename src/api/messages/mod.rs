//! Anthropic's Messages API.

mod cache;
mod encode;
mod fit;
mod history;
mod read_reply;
mod read_request;
mod resume;
mod thinking;
mod translator;
mod write_reply;
mod write_request;

use serde_json::Value;

use super::errors::ClientError;
use super::facts::{ApiFacts, Layout, Operation};
use super::protocol::{CannedAnswer, Protocol};
use super::translator::Translator;
use crate::catalog::Ability;
use crate::config::Target;
use crate::provider::kinds::Prefill;
use crate::provider::usage::UsageRules;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::author::Recipient;
use crate::translate::reader::ReplyReader;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

pub(crate) struct Messages;

impl Protocol for Messages {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/messages",
            operations: &[(Operation::CountTokens, "/messages/count_tokens")],
            plain_members: Some(r#""messages":[{"role":"user","content":"Say OK."}],"max_tokens":256"#),
            check_rank: 1,
            tag_letter: 'm',
            is_native_to_claude: true,
            refuses_blank_text: true,
            agent_headers: &["x-claude-code-", "x-app", "anthropic-dangerous-direct-browser-access"],
            overflow_words: "prompt is too long",
            required_headers: &[("anthropic-version", "2023-06-01")],
            key_header: Some("x-api-key"),
            requires_limit: true,
            layout: Layout {
                stop: Some("stop_sequences"),
                effort: &["output_config", "effort"],
                verbosity: &[],
                format: &["output_config", "format"],
                text_part: "text",
                media_parts: &[("image", Ability::Images), ("document", Ability::Pdf)],
                ..Layout::NONE
            },
            usage: UsageRules { cache_is_beside_input: true, has_no_output: false },
            needs_event_names: true,
            ..ApiFacts::USUAL
        }
    }

    fn translator(&self) -> Option<&'static dyn Translator> {
        Some(&translator::MessagesTranslator)
    }

    fn adapt_history(&self, fields: &mut Fields, to: &Recipient) {
        history::adapt(fields, to);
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

    fn think_without(&self, fields: &mut Fields, form: Ability) -> bool {
        if form == Ability::AdaptiveThinking { thinking::within_budget(fields) } else { thinking::adaptively(fields) }
    }

    fn drop_orphans(&self, fields: &mut Fields) {
        if fields.get("thinking").is_null() {
            thinking::turn_off(fields);
        }
    }

    fn refuses_stops(&self, stops: &[String], _target: &Target) -> bool {
        stops.iter().any(|stop| stop.trim().is_empty())
    }

    fn each_private_value<'a>(&self, reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
        history::each_signature(reply, visit);
    }

    fn admits_thinking(&self, fields: &Fields) -> bool {
        thinking::is_admitted(fields)
    }

    fn fit_within_limit(&self, fields: &mut Fields) {
        thinking::fit_budget(fields);
    }

    fn output_form(&self, body: &JsonBody) -> OutputForm {
        resume::output_form(body)
    }

    fn prefill(&self, target: &Target) -> Option<Prefill> {
        resume::prefill(target)
    }

    fn ask_to_continue(&self, fields: &mut Fields, _target: &Target, continuation: &Continuation, written: u64) {
        resume::ask_to_continue(fields, continuation, written);
        thinking::fit_budget(fields);
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::MessagesReader::default())
    }

    fn restream(&self, reply: Json, _operation: Operation, out: &mut SseWriter) -> Option<()> {
        encode::restream(reply, out)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        Some(encode::canned_reply(answer))
    }

    fn write_end(&self, out: &mut SseWriter) {
        out.typed("message_stop", "");
    }

    fn error_body(&self, error: &ClientError) -> Value {
        encode::error_body(error)
    }

    fn write_error(&self, error: &ClientError, out: &mut SseWriter) {
        out.named("error", encode::error_body(error));
    }
}
