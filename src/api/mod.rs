//! The APIs that clients and providers speak, and a client's request in one of them.

pub mod bodies;
pub mod chat;
pub mod client_path;
pub mod embeddings;
pub mod headers;
pub mod messages;
pub mod path;
pub mod prompt;
pub mod protocol;
pub mod registry;
pub mod request;
pub mod responses;
