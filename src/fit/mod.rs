//! Putting one request to one target.

pub mod check;
pub mod client_error;
pub mod clouds;
pub mod plan;
pub mod rewrite;
