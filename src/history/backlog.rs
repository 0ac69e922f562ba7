//! The pages that have changed since the archive last got them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::page::PageId;

/// Stands for the gateway's own incidents.
pub(super) const INCIDENTS: PageId = PageId(u64::MAX);
/// More than are kept, so only a page that is gone can drop out.
const MOST_PAGES: usize = 16_384;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// Counts the changes, and so is their clock.
    pub(super) changes: u64,
    /// Each page's first and last change that the archive lacks.
    pages: BTreeMap<PageId, (u64, u64)>,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn add(&mut self, ids: &[PageId]) {
        self.changes += 1;
        for id in ids {
            self.pages.entry(*id).or_insert((self.changes, 0)).1 = self.changes;
        }
        while self.pages.len() > MOST_PAGES {
            self.pages.pop_first();
        }
    }

    pub(super) fn has_any_up_to(&self, change: u64) -> bool {
        self.pages.values().any(|(first, _)| *first <= change)
    }

    /// The one that has waited longest comes first.
    pub(super) fn in_order(&self) -> impl Iterator<Item = PageId> + use<> {
        let mut by_age = BTreeMap::new();
        for (id, (first, _)) in &self.pages {
            by_age.insert((*first, *id), *id);
        }
        by_age.into_values()
    }

    /// The archive has the page as it was at this change.
    pub(super) fn settle(&mut self, id: PageId, change: u64) {
        match self.pages.get_mut(&id) {
            Some((first, last)) if *last > change => *first = change + 1,
            _ => drop(self.pages.remove(&id)),
        }
    }
}
