//! Fits one request to one target: the API that it is spoken to in, and the path, headers and body that it is sent.
//!
//! A `Plan` holds all that for one attempt, and makes the decoder for its reply.

pub mod check;
pub mod client_error;
pub(crate) mod clouds;
pub mod path;
pub mod plan;
pub(crate) mod rewrite;
