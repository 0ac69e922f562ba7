//! One part of one day's rows. It is small enough to be rewritten at each change.

use serde::{Deserialize, Serialize};

use super::message::{ArchivedPage, PageChange};
use super::rows::{Figures, Rows};
use crate::store::{Shared, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Spend,
    Minutes,
}

impl Table {
    pub const ALL: [Self; 2] = [Self::Spend, Self::Minutes];

    pub fn label(self) -> &'static str {
        match self {
            Self::Spend => "spend",
            Self::Minutes => "minutes",
        }
    }

    /// Today is one of them.
    pub fn days_kept(self) -> u64 {
        match self {
            Self::Spend => 92,
            Self::Minutes => 2,
        }
    }
}

/// Counts the pages since 1970: each day has `PARTS` of spend, and then as many for minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageId(pub u64);

impl PageId {
    pub const PARTS: u64 = 64;

    /// `day` counts from 1970, in UTC.
    pub fn new(table: Table, day: u64, part: u64) -> Self {
        Self((2 * day + table as u64) * Self::PARTS + part % Self::PARTS)
    }

    pub fn table(self) -> Table {
        if (self.0 / Self::PARTS).is_multiple_of(2) { Table::Spend } else { Table::Minutes }
    }

    pub fn day(self) -> u64 {
        self.0 / Self::PARTS / 2
    }

    /// One page for each key.
    pub(super) fn every_place() -> impl Iterator<Item = Self> {
        let of_day = |table, day| (0..Self::PARTS).map(move |part| Self::new(table, day, part));
        Table::ALL.into_iter().flat_map(move |table| (0..table.days_kept()).flat_map(move |day| of_day(table, day)))
    }

    /// A day takes the keys of the one that is no longer kept.
    pub(super) fn key(self) -> String {
        let table = self.table();
        format!("fusebox/history/{}/{}/{}", table.label(), self.day() % table.days_kept(), self.0 % Self::PARTS)
    }
}

/// Its sums are those of its three lists together. Each step can be repeated, since two VMs may make the same one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub(super) id: PageId,
    /// What the archive has, from all gateways.
    archived: Rows,
    /// What it may or may not have got, under the number after `confirmed`.
    sent: Rows,
    unsent: Rows,
    /// The number of the last change that it has.
    confirmed: u64,
    /// That of `archived`. It moves on when Redis has lost data.
    epoch: u64,
    /// `unsent` has been given what a gateway had saved before it joined its fleet.
    has_imported: bool,
}

/// The start of a `Page`, without a copy of any name.
type PageView<'p> = (PageId, [Vec<(&'p str, Figures)>; 3]);

impl Page {
    /// The inner `None` is for a page that is no longer kept.
    pub(super) fn update<T>(
        shared: &Shared,
        id: PageId,
        mut change: impl FnMut(&mut Self) -> T,
    ) -> Result<Option<T>, StoreError> {
        shared.try_update(&id.key(), |page: &mut Self| {
            if page.id < id {
                *page = Self { id, ..Self::default() };
            }
            (page.id == id).then(|| change(page))
        })
    }

    /// A name may come more than once.
    pub(super) fn each_row(
        shared: &Shared,
        id: PageId,
        visit: &mut dyn FnMut(&str, &Figures),
    ) -> Result<(), StoreError> {
        shared.view(&id.key(), &mut |bytes| {
            let (found, lists): PageView = postcard::from_bytes(bytes).ok()?;
            lists.iter().filter(|_| found == id).flatten().for_each(|(name, figures)| visit(name, figures));
            Some(())
        })
    }

    /// These rows are of the present, so they take the place even of a later day, which only a wrong clock can have written.
    pub(super) fn add(shared: &Shared, id: PageId, rows: &Rows) -> Result<(), StoreError> {
        shared.try_update(&id.key(), |page: &mut Self| {
            if page.id != id {
                *page = Self { id, ..Self::default() };
            }
            page.unsent.add_all(rows.as_slice());
        })
    }

    pub(super) fn import(&mut self, saved: &ArchivedPage) {
        if !std::mem::replace(&mut self.has_imported, true) {
            self.unsent.add_all(&saved.rows);
        }
    }

    /// What to tell the archive. It is the same until that has confirmed it.
    pub(super) fn stage(&mut self, epoch: u64) -> PageChange {
        if self.sent.is_empty() {
            self.sent = std::mem::take(&mut self.unsent);
        }
        PageChange {
            id: self.id,
            number: self.confirmed + u64::from(!self.sent.is_empty()),
            add: self.sent.as_slice().to_vec(),
            at_least: if self.must_restore(epoch) { self.archived.as_slice().to_vec() } else { Vec::new() },
        }
    }

    /// Returns whether the archive now has all of it.
    pub(super) fn confirm(&mut self, number: u64, epoch: u64) -> bool {
        if number > self.confirmed {
            self.confirmed = number;
            self.archived.add_all(std::mem::take(&mut self.sent).as_slice());
        }
        self.epoch = epoch;
        self.sent.is_empty() && self.unsent.is_empty()
    }

    pub(super) fn receive(&mut self, copy: &ArchivedPage, epoch: u64) {
        if copy.confirmed >= self.confirmed && !self.must_restore(epoch) {
            self.confirm(copy.confirmed, epoch);
            self.archived = Rows::whole(&copy.rows);
        }
    }

    fn must_restore(&self, epoch: u64) -> bool {
        self.epoch != epoch && !self.archived.is_empty()
    }
}
