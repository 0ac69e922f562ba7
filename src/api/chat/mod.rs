//! OpenAI's chat completions.

pub(crate) mod encode;
mod fit;
mod history;
mod read_calls;
pub(crate) mod read_reply;
mod read_request;
pub(crate) mod request;
mod resume;
mod translator;
mod write_reply;
mod write_request;

use serde_json::{Value, json};

use super::facts::{ApiFacts, Layout, Operation};
use super::protocol::{CannedAnswer, Protocol};
use super::translator::Translator;
use crate::catalog::Ability;
use crate::config::{NanoUsd, Target};
use crate::provider::kinds::{Prefill, Quirks};
use crate::provider::usage::Usage;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::author::Recipient;
use crate::translate::changes::Changes;
use crate::translate::reader::ReplyReader;
use crate::translate::resume::Continuation;
use crate::translate::sent::{Identity, OutputForm};

const MOST_STOP_SEQUENCES_AT_OPENAI: usize = 4;

pub(crate) struct Chat;

impl Protocol for Chat {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/chat/completions",
            plain_members: Some(r#""messages":[{"role":"user","content":"Say OK."}]"#),
            check_rank: 0,
            tag_letter: 'c',
            is_optional: false,
            limit_names: &["max_completion_tokens", "max_tokens"],
            layout: Layout {
                stop: Some("stop"),
                effort: &["reasoning_effort"],
                verbosity: &["verbosity"],
                format: &["response_format"],
                text_part: "text",
                media_parts: &[
                    ("image_url", Ability::Images),
                    ("file", Ability::Pdf),
                    ("document_url", Ability::Pdf),
                    ("input_audio", Ability::Audio),
                ],
                ..Layout::NONE
            },
            ends_with_done: true,
            ..ApiFacts::USUAL
        }
    }

    fn translator(&self) -> Option<&'static dyn Translator> {
        Some(&translator::ChatTranslator)
    }

    fn adapt_history(&self, fields: &mut Fields, to: &Recipient) {
        history::adapt(fields, to);
    }

    fn relabel_media(&self, fields: &mut Fields, target: &Target) -> bool {
        fit::relabel_pdfs(fields, Quirks::of(&target.provider).pdf_part)
    }

    fn add_instruction(&self, fields: &mut Fields, instruction: &str) {
        fit::add_instruction(fields, instruction);
    }

    fn join_system_messages(&self, fields: &mut Fields) -> bool {
        fit::join_system_messages(fields)
    }

    fn replace_call_ids(&self, fields: &mut Fields) -> bool {
        fit::replace_call_ids(fields)
    }

    fn refuses_stops(&self, stops: &[String], target: &Target) -> bool {
        Quirks::of(&target.provider).is_openai && stops.len() > MOST_STOP_SEQUENCES_AT_OPENAI
    }

    fn each_private_value<'a>(&self, reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
        history::each_signature(reply, visit);
    }

    fn wants_usage(&self, body: &JsonBody) -> bool {
        request::wants_usage(body)
    }

    fn output_form(&self, body: &JsonBody) -> OutputForm {
        resume::output_form(body)
    }

    fn can_be_encoded(&self, body: &JsonBody) -> bool {
        resume::can_be_encoded(body)
    }

    fn prefill(&self, target: &Target) -> Option<Prefill> {
        resume::prefill(target)
    }

    fn adapt(&self, fields: &mut Fields, target: &Target, stream: bool, changes: &mut Changes) {
        request::adapt_fields(fields, &Quirks::of(&target.provider), &target.params, changes);
        request::adapt_stream_options(fields, target, stream);
    }

    fn ask_to_continue(&self, fields: &mut Fields, target: &Target, continuation: &Continuation, written: u64) {
        resume::ask_to_continue(fields, target, continuation, written);
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::ChatReader::default())
    }

    fn restream(&self, reply: Json, _operation: Operation, out: &mut SseWriter) -> Option<()> {
        encode::restream(reply, encode::CHUNK, encode::choice_as_delta, out)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        let message = json!({"role": "assistant", "content": answer.text});
        let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
        Some(encode::canned_reply(answer, "chatcmpl-", "chat.completion", &choice))
    }

    fn write_usage(&self, identity: &Identity, usage: &Usage, cost: Option<NanoUsd>, out: &mut SseWriter) {
        encode::write_usage(identity, encode::CHUNK, usage, cost, out);
    }

    fn write_end(&self, out: &mut SseWriter) {
        out.data(encode::DONE);
    }
}
