//! The APIs that clients and providers speak, and a client's request in one of them.
//!
//! Each API is a folder that implements `Protocol`, and `Translator` too if it holds conversations. `registry` is the
//! one list of them.

pub mod bodies;
pub mod chat;
pub mod completions;
pub mod embeddings;
pub mod errors;
pub mod facts;
pub mod headers;
pub mod messages;
pub mod params;
pub mod path;
pub mod prompt;
pub mod protocol;
pub mod registry;
pub mod request;
pub mod responses;

pub mod translator;
