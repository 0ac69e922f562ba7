//! OpenAI's embeddings, which never stream.

use super::facts::ApiFacts;
use super::protocol::Protocol;
use crate::provider::usage::UsageRules;
use crate::syntax::body::JsonBody;
use crate::syntax::json::Json;
use crate::translate::summary::Summary;

/// That of the largest models in common use.
const DIMENSIONS: u64 = 3072;

pub struct Embeddings;

impl Protocol for Embeddings {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/embeddings",
            trace_operation: "embeddings",
            check_members: r#""input":"Hi""#,
            check_rank: 3,
            usage: UsageRules { cache_is_beside_input: false, has_no_output: true },
            streams: false,
            ..ApiFacts::USUAL
        }
    }

    fn expected_reply_bytes(&self, body: &JsonBody) -> u64 {
        let mut vectors = 0_u64;
        body.field("input").each(|input| vectors += u64::from(input.is_string() || input.is_array()));
        let dimensions = body.field("dimensions").count().unwrap_or(DIMENSIONS).min(2 * DIMENSIONS);
        let bytes_per_number = if body.field("encoding_format").is("base64") { 6 } else { 24 };
        vectors.saturating_mul(dimensions * bytes_per_number)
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
