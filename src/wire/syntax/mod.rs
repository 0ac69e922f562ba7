//! JSON, server-sent events and HTTP headers, with no knowledge of any API.

pub mod body;
pub mod compose;
pub mod draft;
pub mod fields;
pub mod http;
pub mod json;
pub mod patches;
pub mod sse;
