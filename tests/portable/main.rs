//! Tests of the SDK-free core. They run natively and on 32-bit wasm under Node.
//!
//! Each module imports `crate::test`, since the built-in attribute would register nothing on wasm.

// A panic is how a test fails, in its helpers too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod account;
mod alerts;
mod api;
mod breaker;
mod catalog;
mod config;
mod cost;
mod fakes;
mod fleet;
mod history;
mod queue;
mod races;
mod signing;
mod simulation;
mod stats;
mod stored;
mod unreadable;

#[cfg(not(target_family = "wasm"))]
use core::prelude::v1::test;

#[cfg(target_family = "wasm")]
use wasm_bindgen_test::wasm_bindgen_test as test;
