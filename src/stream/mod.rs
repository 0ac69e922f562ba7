//! Reading a provider's stream, and writing the client's.

#[cfg(feature = "filter")]
pub mod aws_events;

pub mod decoder;
pub mod encoded_stream;
pub mod meaning;
pub mod overlap;
pub mod pass_through;
pub mod transcript;
pub mod translation;
pub mod writer;
