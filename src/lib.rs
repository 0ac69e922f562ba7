//! Fusebox: an LLM failover gateway that runs as a proxy-wasm filter in Envoy.
//!
//! Imports point down this list only: `cli`, `filter`, `exchange`, `state`, `policy`, `wire`, `config`.
//! Nothing below `filter` touches the SDK, a clock or ambient randomness.

pub mod config;
pub mod exchange;
#[cfg(target_os = "wasi")]
mod filter;
pub mod policy;
pub mod state;
pub mod wire;
