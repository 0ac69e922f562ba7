//! What every background job looks like: ticks and replies go in, callouts come out.
//!
//! Every VM runs every job, with or without traffic, and a `LeaderLease` picks the one that acts. That includes the VM on
//! Envoy's main thread, which reaches ordinary clusters but no internal listener. Nothing in the ABI tells it from a
//! worker, so a job that needs such a listener takes its lease only once it has had an answer through it.

use super::Gateway;
use super::worker::Worker;
use crate::clock::Now;
use crate::config::Millis;
use crate::syntax::message::{Callout, Reply};

/// A job lives as long as its VM, and is given the newest configuration each time.
pub trait Job {
    /// When it next wants `tick`.
    fn wake_at(&self) -> Millis;

    /// The callout gets exactly one `callout_ended`. Ticks go on meanwhile, and must return no other.
    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout>;

    /// Without a reply, the callout may or may not have arrived. Envoy reports most failures as a 503 or 504 of its own.
    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now);

    /// Takes the place of `callout_ended` where Envoy has dropped the callout with its configuration.
    fn callout_dropped(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) {
        self.callout_ended(None, gateway, worker, now);
    }
}
