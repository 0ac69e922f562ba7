//! The state that outlives a restart without Redis: spend, forced breakers, maintenance and open alerts.

mod format;
#[cfg(feature = "filter")]
mod job;
#[cfg(feature = "filter")]
mod snapshot;

pub use self::format::{SavedState, Totals, Unreadable};
#[cfg(feature = "filter")]
pub(crate) use self::job::SaveJob;
#[cfg(feature = "filter")]
pub(crate) use self::snapshot::restore;
