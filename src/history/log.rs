//! One worker's side of the history. A request touches only memory, and `flush` writes.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::affected::AffectedRequest;
use super::backlog::{Backlog, INCIDENTS};
use super::page::{Page, PageId};
use super::rows::{Figures, Rows};
use crate::store::{Shared, Stat, StatKind, StoreError};

const BACKLOG: &str = "fusebox/history/backlog";
/// While requests keep ending, so that thousands of tenants cost no more than a few.
const PAGES_PER_FLUSH: usize = 8;
/// They are taken away ten times a second.
const MOST_AFFECTED: usize = 16_384;

pub(crate) struct HistoryLog {
    pub(super) shared: Rc<Shared>,
    /// Whether the configuration in force has an archive.
    pub is_archived: bool,
    unwritten: BTreeMap<PageId, Rows>,
    /// Written, but not yet in the backlog.
    unlisted: Vec<PageId>,
    is_busy: bool,
    last_written: PageId,
    affected: Vec<AffectedRequest>,
    backlog_size: Stat,
}

impl HistoryLog {
    pub(crate) fn new(shared: &Rc<Shared>) -> Self {
        Self {
            shared: Rc::clone(shared),
            is_archived: false,
            unwritten: BTreeMap::new(),
            unlisted: Vec::new(),
            is_busy: false,
            last_written: PageId::default(),
            affected: Vec::new(),
            backlog_size: Stat::define(&shared.meter, StatKind::Gauge, "history_backlog", &[]),
        }
    }

    pub(super) fn add(&mut self, id: PageId, name: &str, figures: &Figures) {
        self.unwritten.entry(id).or_default().add(name, figures);
        self.is_busy = true;
    }

    pub(crate) fn add_affected(&mut self, request: AffectedRequest) {
        if self.affected.len() < MOST_AFFECTED {
            self.affected.push(request);
        }
    }

    pub(crate) fn take_affected(&mut self) -> Vec<AffectedRequest> {
        std::mem::take(&mut self.affected)
    }

    pub(crate) fn flush(&mut self) {
        let most = if std::mem::take(&mut self.is_busy) { PAGES_PER_FLUSH } else { usize::MAX };
        let ids = || self.unwritten.keys().copied();
        let in_turn = ids().filter(|id| *id > self.last_written).chain(ids().filter(|id| *id <= self.last_written));
        for id in in_turn.take(most).collect::<Vec<_>>() {
            self.write(id);
        }
        if !self.is_archived || self.unlisted.is_empty() || self.change_backlog(|it| it.add(&self.unlisted)).is_some() {
            self.unlisted.clear();
        }
    }

    fn write(&mut self, id: PageId) {
        self.last_written = id;
        let Some(rows) = self.unwritten.get(&id) else { return };
        if Page::add(&self.shared, id, rows) != Err(StoreError::Contended) {
            self.unwritten.remove(&id);
            self.unlisted.retain(|other| *other != id);
            self.unlisted.push(id);
        }
    }

    pub(crate) fn note_incidents_changed(&self) {
        if self.is_archived {
            self.change_backlog(|backlog| backlog.add(&[INCIDENTS]));
        }
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.backlog().len() > 0
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.shared.read(BACKLOG)
    }

    pub(super) fn change_backlog(&self, change: impl Fn(&mut Backlog)) -> Option<()> {
        let growth = self.shared.update(BACKLOG, |backlog: &mut Backlog| {
            let before = backlog.len();
            change(backlog);
            backlog.len() as i64 - before as i64
        })?;
        self.backlog_size.shift(growth);
        Some(())
    }
}
