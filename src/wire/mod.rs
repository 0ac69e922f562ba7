//! Bytes on the wire: requests and their rewriting, SSE framing, each API's events and usage, each provider's errors.
//!
//! What depends on the client's API is in `api`; what depends on the provider is in `kinds` and `failure`.

mod api;
mod bodies;
mod complaint;
mod failure;
mod fields;
mod forwarder;
mod gate;
mod headers;
mod hints;
mod json;
mod judge;
mod kinds;
mod path;
mod prompt;
mod request;
pub mod resp;
mod restream;
mod resume;
mod rewrite;
mod seam;
mod sse;
mod usage;

pub use bodies::{SimpleFacts, error_body, fallback_body, models_body, simple_body};
pub use failure::Failure;
pub use forwarder::{Flow, Forwarder, Pricer};
pub use gate::{Gate, MAX_OPENING_BYTES, Opening};
pub use headers::{
    Headers, ORIGIN_HEADERS, client_key, forwardable, header, is_compressed, is_event_stream,
    is_private_response_header, redact, speaks_for_origin, upstream_headers,
};
pub use judge::{Verdict, judge};
pub use path::api_at;
pub use request::Request;
pub use restream::as_stream;
pub use resume::{MAX_RESUMED_TEXT_BYTES, NoRest, Rest, Sent};
pub use sse::MAX_EVENT_BYTES;
pub use usage::Usage;
