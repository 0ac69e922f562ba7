//! Bytes on the wire: requests and their rewriting, each API's events and usage, each provider's errors.
//!
//! Imports point down this list only:
//! - the files in this folder, which serve every API: `Request`, `Plan`, `Decoder`, `StreamWriter` and their helpers;
//! - `registry`, which finds an API's `Protocol`;
//! - `chat`, `embeddings`, `messages` and `responses`, a folder for each protocol;
//! - `protocol`, the traits and the terms that the protocols share, and `overlap`. A translation goes from one API
//!   through a `Conversation` or an `Answer` to another, so no protocol knows a second one;
//! - `providers`, for how providers differ;
//! - `syntax`, for JSON, SSE and headers.

#[cfg(not(command_only))]
mod aws_events;
mod bodies;
mod chat;
mod check;
mod client_error;
mod client_path;
mod clouds;
mod compat;
#[cfg(not(command_only))]
mod compression;
mod decoder;
mod embeddings;
mod encoded_stream;
mod headers;
mod meaning;
mod messages;
mod overlap;
mod pass_through;
mod path;
mod plan;
mod prompt;
mod protocol;
mod providers;
mod registry;
mod request;
#[cfg(not(command_only))]
pub mod resp;
mod responses;
mod rewrite;
mod syntax;
mod transcript;
mod translation;
mod writer;

#[cfg(not(command_only))]
pub use aws_events::AwsEvents;
pub use bodies::{SimpleFacts, as_stream, error_body, fallback_body, models_body, simple_body};
pub(crate) use check::check_request;
pub(crate) use client_path::{ClientPath, with_model};
pub use compat::{Continuation, ContinuationError, Forwarder, Gate, NoRest, Rest, judge};
#[cfg(not(command_only))]
pub use compression::{Compression, UnpackError};
pub use decoder::{Flow, MAX_OPENING_BYTES, Opening, Verdict};
pub use headers::{
    ORIGIN_HEADERS, client_key, forwardable, is_private_response_header, redact, speaks_for_origin, upstream_headers,
};
pub use path::api_at;
pub(crate) use protocol::extras::FastMode;
pub(crate) use protocol::params::decides;
pub use protocol::sent::{MAX_RESUMED_TEXT_BYTES, Sent};
pub(crate) use protocol::usage::Pricing;
pub use protocol::usage::{Pricer, Usage};
pub(crate) use providers::complaint::{Complaint, provider_request_id};
pub use providers::failure::Failure;
pub use request::Request;
pub use syntax::http::{Headers, header, is_compressed, is_event_stream};
pub use syntax::sse::MAX_EVENT_BYTES;
pub use {
    client_error::ErrorReply,
    decoder::Decoder,
    headers::forwardable_in,
    path::operation_at,
    plan::{Fit, Plan, can_serve},
    protocol::Operation,
    protocol::extras::Extras,
    protocol::skip::{Skip, SkipCause},
    syntax::draft::Draft,
    writer::StreamWriter,
};
