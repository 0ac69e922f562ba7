//! The APIs that clients and providers speak, and a client's request in one of them.
//!
//! Each API is a folder that implements `Protocol`, and `Translator` too if it holds conversations. Those for
//! audio, images, rerank and moderation are rows of one table in `tasks`. `registry` is the one list of them all.

pub mod bodies;
pub(crate) mod chat;
pub mod completions;
pub(crate) mod credential;
pub(crate) mod embeddings;
pub(crate) mod errors;
pub mod facts;
pub(crate) mod gemini;
pub mod headers;
pub(crate) mod messages;
mod output;
pub(crate) mod params;
pub mod path;
pub(crate) mod prompt;
mod prompt_bounds;
pub(crate) mod protocol;
mod references;
pub mod registry;
pub mod request;
pub(crate) mod responses;
pub(crate) mod tasks;
pub(crate) mod translation;
pub(crate) mod translator;
