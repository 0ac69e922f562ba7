//! OpenAI's Responses API.

mod decode;
mod encode;
mod request;

use serde_json::Value;

use crate::wire::protocol::errors::ClientError;
use crate::wire::protocol::events::EventList;
use crate::wire::protocol::summary::Summary;
use crate::wire::protocol::{ApiFacts, CannedAnswer, Protocol};
use crate::wire::syntax::body::JsonBody;
use crate::wire::syntax::json::Json;

pub struct Responses;

impl Protocol for Responses {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/responses",
            is_under_deployment: false,
            limit_names: &["max_output_tokens"],
            ..ApiFacts::USUAL
        }
    }

    fn is_stateful(&self, body: &JsonBody) -> bool {
        request::is_stateful(body)
    }

    fn leaves_state(&self, body: &JsonBody) -> bool {
        body.field("store").raw() != "false"
    }

    fn runs_in_background(&self, body: &JsonBody) -> bool {
        body.field("background").is_true()
    }

    fn summarize_reply<'a>(&self, reply: Json<'a>) -> Option<Summary<'a>> {
        decode::summarize_reply(reply)
    }

    fn summarize_event<'a>(&self, event: Json<'a>) -> Option<Summary<'a>> {
        decode::summarize_event(event)
    }

    fn restream(&self, reply: Json, events: &mut EventList) -> Option<()> {
        encode::restream(reply, events)
    }

    fn canned_reply(&self, answer: &CannedAnswer) -> Option<Value> {
        Some(encode::canned_reply(answer))
    }

    fn error_event(&self, error: &ClientError, events_sent: u64) -> Vec<u8> {
        encode::error_event(error, events_sent)
    }
}
