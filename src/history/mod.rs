//! What has happened: spend by the day, traffic by the minute, and the incidents of other gateways and earlier runs.
//!
//! Spend and minutes are `rows` of sums, spread over small `page`s in shared data. Each worker's `log` adds to those. An
//! **archive** keeps them beyond the process: Redis in a fleet, and otherwise `fusebox run`. The `backlog` lists what it
//! has yet to get, and each `round` is one exchange of `message`s with it.

mod affected;
mod backlog;
mod log;
mod message;
mod minutes;
mod page;
mod round;
mod rows;
mod spend;

pub(crate) use self::affected::AffectedRequest;
pub use self::backlog::Backlog;
pub(crate) use self::log::HistoryLog;
pub use self::message::{ArchiveAnswer, ArchiveCursor, ArchiveRequest, ArchivedPage, IncidentTexts, MOST_INCIDENTS};
pub(crate) use self::minutes::Minute;
pub use self::page::{Page, PageId, Table};
pub use self::round::ArchiveProgress;
pub(crate) use self::round::ArchiveRound;
pub(crate) use self::rows::OTHER;
pub use self::rows::{Row, Rows};
pub(crate) use self::spend::Spend;
