//! JSON, server-sent events and HTTP messages, with no knowledge of any API.
//!
//! JSON is read in place and edited by patches, so that every byte which no rule touches stays as it was written.

pub mod body;
pub mod compose;
#[cfg(feature = "filter")]
pub mod compression;
pub mod draft;
pub mod fields;
pub mod http;
pub mod json;
pub mod message;
pub mod patches;
pub mod sse;
pub mod sse_writer;
