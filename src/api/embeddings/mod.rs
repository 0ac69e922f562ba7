//! OpenAI's embeddings, which never stream.

use super::chat::read_reply::ChatReader;
use super::facts::ApiFacts;
use super::protocol::Protocol;
use crate::provider::usage::UsageRules;
use crate::syntax::body::JsonBody;
use crate::syntax::json::Json;
use crate::translate::reader::{Detail, ReplyReader, ReplyReading};

/// That of the largest models in common use.
const DIMENSIONS: u64 = 3072;

pub(crate) struct Embeddings;

impl Protocol for Embeddings {
    fn facts(&self) -> &'static ApiFacts {
        &ApiFacts {
            path: "/embeddings",
            trace_operation: "embeddings",
            check_members: Some(r#""input":"Hi""#),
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

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(EmbeddingsReader)
    }
}

struct EmbeddingsReader;

impl ReplyReader for EmbeddingsReader {
    /// A server that sends events all the same writes its errors as in chat.
    fn read_event<'a>(&mut self, event: Json<'a>, _detail: Detail) -> Option<ReplyReading<'a>> {
        ChatReader::default().read_event(event, Detail::Summary)
    }

    fn read_whole<'a>(&mut self, reply: Json<'a>, _detail: Detail) -> Option<ReplyReading<'a>> {
        let [error, data, usage] = reply.try_pick(["error", "data", "usage"])?;
        if error.is_set() {
            return Some(ReplyReading::failed(error));
        }
        Some(ReplyReading { has_output: data.is_array() && data.is_set(), usage, ..ReplyReading::default() })
    }
}
