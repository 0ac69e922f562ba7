//! How providers differ: in the requests that they accept, the usage that they report, and how they say no. Their keys
//! and tokens are here too.
//!
//! A new kind of provider is one row of `kinds`, and a new kind of failure is one row of `failure`.

pub mod clouds;
pub mod error;
pub mod error_summary;
pub mod extras;
pub mod failure;
pub mod hints;
#[cfg(feature = "filter")]
pub mod key_files;
pub mod key_ring;
pub mod kinds;
pub mod models;
pub mod reason;
pub mod secret;
#[cfg(feature = "filter")]
pub mod tokens;
pub mod usage;
