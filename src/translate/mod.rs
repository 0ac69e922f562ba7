//! A conversation and an answer in terms that belong to no API.
//!
//! Each API reads its own format into these and writes them out again, so no API has to know another.

pub(crate) mod answer;
pub(crate) mod author;
pub mod changes;
pub(crate) mod conversation;
pub(crate) mod finish;
pub(crate) mod last_words;
pub(crate) mod reader;
pub(crate) mod resume;
pub mod sent;
pub mod skip;
