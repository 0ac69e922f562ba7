//! OpenAI's embeddings, which never stream.

use super::facts::ApiFacts;
use super::protocol::Protocol;
use crate::provider::usage::UsageRules;
use crate::syntax::json::Json;
use crate::translate::summary::Summary;

pub struct Embeddings;

impl Protocol for Embeddings {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/embeddings",
            usage: UsageRules { cache_is_beside_input: false, has_no_output: true },
            streams: false,
            ..ApiFacts::USUAL
        }
    }

    fn summarize_reply<'a>(&self, reply: Json<'a>) -> Option<Summary<'a>> {
        let [error, data, usage] = reply.try_pick(["error", "data", "usage"])?;
        let error = error.is_set().then_some(error);
        Some(Summary { error, has_output: data.is_array() && data.is_set(), usage, ..Summary::default() })
    }

    fn summarize_event<'a>(&self, event: Json<'a>) -> Option<Summary<'a>> {
        super::chat::decode::summarize(event)
    }
}
