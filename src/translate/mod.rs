//! A conversation and an answer in terms that belong to no API.
//!
//! Each API reads its own format into these and writes them out again, so no API has to know another.

pub mod answer;
pub mod author;
pub mod conversation;
pub mod finish;
pub mod reader;
pub mod resume;
pub mod sent;
pub mod skip;
