//! How providers differ: in the requests that they accept, the usage that they report, and how they say no. Their keys
//! and tokens are here too.
//!
//! A new kind of provider is one row of `kinds`, and a new kind of failure is one row of `failure`.

pub(crate) mod clouds;
pub(crate) mod error;
pub(crate) mod error_summary;
pub mod extras;
pub mod failure;
pub(crate) mod hints;
#[cfg(feature = "filter")]
pub(crate) mod key_files;
pub mod key_ring;
pub(crate) mod kinds;
pub mod reason;
pub mod secret;
pub(crate) mod tier;
#[cfg(feature = "filter")]
pub mod tokens;
pub mod units;
pub mod usage;
