//! Reads a provider's reply, and writes the client's.
//!
//! A `Decoder` reads one attempt. A `StreamWriter` outlives the attempts, and makes one stream of them: it passes the
//! first through where it can, and writes a translation or a continuation anew.

#[cfg(feature = "filter")]
pub mod aws_events;
pub mod decoder;
pub(crate) mod encoded_stream;
pub(crate) mod feed;
pub mod finishes;
mod join;
pub(crate) mod meaning;
pub(crate) mod pass_through;
pub mod pricing;
pub(crate) mod rehearsal;
mod rest;
pub mod rules;
mod stops;
pub(crate) mod transcript;
pub mod writer;
