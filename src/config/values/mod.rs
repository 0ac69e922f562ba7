//! The forms of single values, which every section shares.

pub(super) mod checks;
pub(super) mod endpoint;
pub(super) mod names;
pub(super) mod units;
pub(super) mod words;
