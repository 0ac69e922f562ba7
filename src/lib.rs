//! Fusebox: an LLM failover gateway that runs as a proxy-wasm filter in Envoy.
//!
//! Imports point down this list only: `filter`, `runtime`, then `exchange`, `admin` and `jobs` side by side, `gateway`,
//! `state`, `policy`, `wire`, `config`. Nothing below `filter` touches the SDK, a clock or ambient randomness.
//!
//! With `--cfg command_only`, all that only the filter needs is left out, so that `make run` builds sooner.

#![cfg_attr(command_only, allow(dead_code, unused_imports))]

#[cfg(not(command_only))]
mod admin;
pub mod config;
#[cfg(not(command_only))]
pub mod exchange;
#[cfg(target_os = "wasi")]
mod filter;
#[cfg(not(command_only))]
pub mod gateway;
#[cfg(not(command_only))]
pub mod jobs;
pub mod policy;
#[cfg(not(command_only))]
pub mod runtime;
pub mod state;
pub mod wire;
