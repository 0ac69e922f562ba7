//! Released names and paths that have moved. The crate itself uses none of them.

use super::context::EventContext;
use super::lifecycle::Exchange;
use super::request_log::RequestLog;
pub use crate::gateway::{Callout, Gateway, Outbound, Reply, pair};
pub use crate::jobs::{Alerter, Job, all_jobs};
pub use crate::runtime::{Reception, receive};

#[doc(hidden)]
#[deprecated = "renamed to `EventContext`"]
pub type Turn<'w> = EventContext<'w>;

#[doc(hidden)]
#[deprecated = "renamed to `RequestLog`"]
pub type Receipt = RequestLog;

impl Exchange {
    #[doc(hidden)]
    #[deprecated = "renamed to `log`"]
    pub fn receipt(&self) -> &RequestLog {
        self.log()
    }

    #[doc(hidden)]
    #[deprecated = "renamed to `attempts_made`"]
    pub fn calls_made(&self) -> u32 {
        self.attempts_made()
    }
}

impl Gateway {
    pub fn is_dropped_in(&self) -> bool {
        self.topology().shares_listener
    }
}
