//! A program written against release 0.1.0 (commit 36fa004). It must keep compiling and passing, so never edit it to
//! follow a rename: leave a deprecated alias in the library.
//!
//! `program` uses the library as an embedder would. Each other module names all that one released module offers.

#![allow(deprecated, dead_code, unused_parens)]
// A panic is how a test fails, in its helpers too.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::type_complexity)]

#[macro_use]
mod checks;

mod config;
mod document;
mod exchange;
mod fleet;
mod policy;
mod program;
mod state;
mod wire;
