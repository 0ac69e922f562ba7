//! Fusebox: an LLM failover gateway that runs as a proxy-wasm filter in Envoy.
//!
//! Imports point down this list only: `filter`, `runtime`, then `exchange`, `admin` and `jobs` side by side, `gateway`,
//! `state`, `policy`, `wire`, `config`. Nothing below `filter` touches the SDK, a clock or ambient randomness.

mod admin;
pub mod config;
pub mod exchange;
#[cfg(target_os = "wasi")]
mod filter;
mod gateway;
mod jobs;
pub mod policy;
#[doc(hidden)]
pub mod runtime;
pub mod state;
pub mod wire;
