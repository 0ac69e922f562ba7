//! The merge between instances, on a clock that the tests move and over a network that they break.
//!
//! The instances run the real background jobs. Redis is a model of `sync.lua`; tests/e2e runs the script itself.

mod alerts;
mod breakers;
mod budgets;
mod counters;
mod node;
mod redis;
mod resp;
mod rig;
mod unreadable;
