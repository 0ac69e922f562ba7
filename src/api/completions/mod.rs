//! OpenAI's legacy completions, whose replies have the outline of chat's, and the simple API at the same path.

pub mod simple;

use serde_json::{Value, json};

use super::chat::encode;
use super::chat::read_reply::ChatReader;
use super::chat::request;
use super::facts::{ApiFacts, Operation};
use super::protocol::{CannedAnswer, Protocol};
use crate::config::{Api, NanoUsd, Target};
use crate::provider::usage::Usage;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::changes::Changes;
use crate::translate::reader::ReplyReader;
use crate::translate::sent::Identity;

const OBJECT: &str = "text_completion";

pub(crate) struct Completions;

impl Protocol for Completions {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/completions",
            trace_operation: "text_completion",
            check_members: Some(r#""prompt":"Hi","max_tokens":1"#),
            check_rank: 4,
            default_limit: Some(16),
            ends_with_done: true,
            ..ApiFacts::USUAL
        }
    }

    fn expand_simple(&self, body: &JsonBody) -> Option<Result<(Api, String), String>> {
        body.field("model").is_null().then(|| simple::as_chat_request(body).map(|chat| (Api::Chat, chat)))
    }

    fn prompts(&self, body: &JsonBody) -> u64 {
        let mut prompts = 0;
        body.field("prompt").each(|prompt| prompts += u64::from(prompt.is_string() || prompt.is_array()));
        prompts.max(1)
    }

    fn wants_usage(&self, body: &JsonBody) -> bool {
        request::wants_usage(body)
    }

    fn adapt(&self, fields: &mut Fields, target: &Target, stream: bool, _changes: &mut Changes) {
        request::adapt_stream_options(fields, target, stream);
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(ChatReader::default())
    }

    fn restream(&self, reply: Json, _operation: Operation, out: &mut SseWriter) -> Option<()> {
        encode::restream(reply, OBJECT, |_, choice| choice.raw().to_owned(), out)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        let choice = json!({"index": 0, "text": answer.text, "logprobs": null, "finish_reason": "stop"});
        Some(encode::canned_reply(answer, "cmpl-", OBJECT, &choice))
    }

    fn write_usage(&self, identity: &Identity, usage: &Usage, cost: Option<NanoUsd>, out: &mut SseWriter) {
        encode::write_usage(identity, OBJECT, usage, cost, out);
    }

    fn write_end(&self, out: &mut SseWriter) {
        out.data(encode::DONE);
    }
}
