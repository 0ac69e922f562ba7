//! The names of release 0.1 that have changed since. Programs written against it must keep compiling.

use super::fleet::Fleet;
use super::routing::RouteTarget;
use super::units::{Millis, NanoUsd};

#[doc(hidden)]
#[deprecated(note = "renamed to `NanoUsd`")]
pub type Nanos = NanoUsd;

#[doc(hidden)]
#[deprecated(note = "renamed to `RouteTarget`")]
pub type Stop = RouteTarget;

impl Fleet {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `disconnect_after`")]
    pub fn patience(&self) -> Millis {
        self.disconnect_after()
    }
}
