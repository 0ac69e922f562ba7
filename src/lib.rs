//! Fusebox: an LLM failover gateway that runs as a proxy-wasm filter in Envoy.
//!
//! This library is no public interface: it exports only what the command, the tests and the fuzzers need.
//! docs/architecture.md lists the folders, and the one direction in which they import each other.

#![warn(unreachable_pub)]
#![cfg_attr(not(feature = "filter"), allow(dead_code, unreachable_pub, unused_imports))]

#[cfg(feature = "filter")]
mod admin;
pub mod api;
pub mod billing;
pub mod breaker;
pub mod catalog;
pub mod clock;
mod collect;
pub mod config;
#[cfg(feature = "filter")]
pub mod conversations;
#[cfg(feature = "filter")]
mod exchange;
#[cfg(feature = "filter")]
pub mod filters;
pub mod fit;
#[cfg(feature = "filter")]
pub mod fleet;
#[cfg(feature = "filter")]
pub mod gateway;
#[cfg(feature = "filter")]
pub mod health;
pub mod history;
#[cfg(not(target_family = "wasm"))]
pub mod litellm;
pub mod provider;
#[cfg(all(feature = "filter", target_os = "wasi"))]
mod proxy_wasm;
pub mod routing;
pub mod saved_state;
pub mod store;
pub mod stream;
pub mod syntax;
pub mod translate;
