//! What the module and an archive tell each other, as JSON. Each release brings its own archives, so it is free to change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::page::PageId;
use super::rows::Row;

/// Of all gateways and runs together.
pub const MOST_INCIDENTS: usize = 400;

/// Each incident's JSON. A name begins with a time, so the first is the oldest.
pub type IncidentTexts = BTreeMap<String, String>;

/// How far a gateway has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveCursor {
    /// The archive's own mark of its changes. It is 0 before the first answer.
    pub version: u64,
    /// Where the first reading of all pages goes on.
    pub next_page: PageId,
    pub has_read_all: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ArchiveRequest {
    pub gateway: String,
    pub epoch: u64,
    pub cursor: ArchiveCursor,
    pub changes: Vec<PageChange>,
    /// The gateway's own.
    pub incidents: IncidentTexts,
    /// Those of others, in case the archive has lost them.
    pub known_incidents: IncidentTexts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageChange {
    pub id: PageId,
    /// Counts this gateway's changes to the page, so that a repeat is added only once.
    pub number: u64,
    pub add: Vec<Row>,
    /// What the gateway knew of the page in an earlier epoch.
    pub at_least: Vec<Row>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ArchiveAnswer {
    /// Whether the archive has taken all that the request brought.
    pub is_taken: bool,
    /// The gateway has more to read, and should ask again at once.
    pub has_more: bool,
    pub cursor: ArchiveCursor,
    pub pages: Vec<ArchivedPage>,
    pub incidents: IncidentTexts,
    /// The pages that have a row which cannot be read.
    pub damaged: Vec<PageId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ArchivedPage {
    pub id: PageId,
    /// The number of this gateway's last change that is in it.
    pub confirmed: u64,
    pub rows: Vec<Row>,
}
