//! JSON, forms, server-sent events and HTTP messages, with no knowledge of any API.
//!
//! JSON is read in place and edited by patches, so that every byte which no rule touches stays as it was written.

pub(crate) mod body;
pub(crate) mod brackets;
pub(crate) mod compose;
#[cfg(feature = "filter")]
pub mod compression;
pub(crate) mod draft;
pub(crate) mod fields;
pub mod form;
pub mod http;
#[cfg(feature = "filter")]
pub(crate) mod inflate;
pub(crate) mod json;
pub mod message;
pub(crate) mod patches;
pub(crate) mod path;
mod scanner;
pub(crate) mod schema;
pub mod sse;
pub(crate) mod sse_writer;
pub mod validate;
