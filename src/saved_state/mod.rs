//! What outlives a restart: the history, and without Redis also spend, forced breakers, maintenance and open alerts.

#[cfg(feature = "filter")]
mod archive_job;
#[cfg(feature = "filter")]
mod command;
mod format;
#[cfg(feature = "filter")]
mod job;
#[cfg(feature = "filter")]
mod snapshot;

#[cfg(feature = "filter")]
pub(crate) use self::archive_job::ArchiveJob;
pub use self::format::{SavedState, Totals, Unreadable};
#[cfg(feature = "filter")]
pub(crate) use self::job::SaveJob;
#[cfg(feature = "filter")]
pub(crate) use self::snapshot::restore;
