//! JSON, server-sent events and HTTP headers, with no knowledge of any API.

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
