//! One round with the archive. All that it remembers is in shared data, so any VM can carry on where another stopped.

use serde::{Deserialize, Serialize};

use super::backlog::INCIDENTS;
use super::log::HistoryLog;
use super::message::{ArchiveAnswer, ArchiveCursor, ArchiveRequest, IncidentTexts, MOST_INCIDENTS};
use super::page::{Page, PageId};
use crate::clock::{DAY, Now};
use crate::collect::InsertEach;
use crate::store::StoreError;

const PROGRESS: &str = "fusebox/history/progress";
const OTHER_INCIDENTS: &str = "fusebox/history/incidents";
/// These keep one round short, both for the archive and for the worker.
const MOST_PAGES: usize = 96;
const MOST_ROWS: usize = 4_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ArchiveProgress {
    /// Random, and new for each process.
    gateway: String,
    epoch: u64,
    cursor: ArchiveCursor,
    /// The archive has been told of the incidents that were known when this epoch began.
    has_restored_incidents: bool,
    /// Every page has been read once.
    is_loaded: bool,
    /// For a gateway that joins a fleet: how far it has read what it had saved, and the backlog's last change from that.
    import: ArchiveCursor,
    imported_at: u64,
}

pub(crate) struct ArchiveRound {
    pub request: ArchiveRequest,
    is_import: bool,
    /// The backlog's last change when the request was made, and the pages that the request was to carry.
    began_at: u64,
    pages: Vec<PageId>,
    has_left_some: bool,
}

impl HistoryLog {
    /// Whether it has all that its archive had when the process began.
    pub(crate) fn is_loaded(&self) -> bool {
        !self.is_archived || self.progress().is_loaded
    }

    pub(crate) fn has_imported(&self) -> bool {
        self.progress().import.has_read_all
    }

    /// Whether the fleet has all that was imported.
    pub(crate) fn has_handed_over(&self) -> bool {
        let progress = self.progress();
        let is_sent = !self.backlog().has_any_up_to(progress.imported_at);
        progress.import.has_read_all && progress.has_restored_incidents && is_sent
    }

    /// Those of other gateways and of earlier runs.
    pub(crate) fn other_incidents(&self) -> IncidentTexts {
        self.shared.read(OTHER_INCIDENTS)
    }

    fn progress(&self) -> ArchiveProgress {
        self.shared.read(PROGRESS)
    }

    /// Reads what the gateway had saved before it joined its fleet.
    pub(crate) fn begin_import(&self) -> ArchiveRound {
        let request = ArchiveRequest { cursor: self.progress().import, ..ArchiveRequest::default() };
        ArchiveRound { request, is_import: true, began_at: 0, pages: Vec::new(), has_left_some: false }
    }

    /// `own_incidents` gives each one's time and its JSON. `None` if shared data is too contended just now.
    pub(crate) fn begin_round(
        &self,
        epoch: u64,
        own_incidents: &dyn Fn() -> Vec<(u64, String)>,
    ) -> Option<ArchiveRound> {
        let progress = self.enter_epoch(epoch)?;
        let backlog = self.backlog();
        let mut request =
            ArchiveRequest { gateway: progress.gateway, epoch, cursor: progress.cursor, ..ArchiveRequest::default() };
        if !progress.has_restored_incidents {
            request.known_incidents = self.other_incidents();
        }
        let mut pages = Vec::new();
        let mut rows = 0;
        for id in backlog.in_order().take(MOST_PAGES) {
            if rows >= MOST_ROWS {
                break;
            }
            pages.push(id);
            if id == INCIDENTS {
                let named = |(time, text)| (format!("{time:013}:{}", request.gateway), text);
                request.incidents = own_incidents().into_iter().map(named).insert_each();
                continue;
            }
            match Page::update(&self.shared, id, |page| page.stage(epoch)) {
                Ok(Some(change)) => {
                    rows += change.add.len() + change.at_least.len();
                    request.changes.push(change);
                }
                // One such page must not hold up all the others.
                Ok(None) | Err(StoreError::Unreadable) => {}
                Err(StoreError::Contended) => return None,
            }
        }
        let has_left_some = pages.len() < backlog.len();
        Some(ArchiveRound { request, is_import: false, began_at: backlog.changes, pages, has_left_some })
    }

    /// A new archive, or one that has lost data, is offered every page, and is read again from its start.
    fn enter_epoch(&self, epoch: u64) -> Option<ArchiveProgress> {
        let progress = self.progress();
        if progress.epoch == epoch {
            return Some(progress);
        }
        let found = PageId::every_place().map(|place| self.shared.read::<Page>(&place.key()).id);
        let ids: Vec<_> = found.filter(|id| *id != PageId::default()).chain([INCIDENTS]).collect();
        self.change_backlog(|backlog| backlog.add(&ids))?;
        self.shared.update(PROGRESS, |progress: &mut ArchiveProgress| {
            if progress.gateway.is_empty() {
                progress.gateway = format!("{:016x}", self.shared.worker);
            }
            progress.epoch = epoch;
            progress.cursor = ArchiveCursor::default();
            progress.has_restored_incidents = false;
            progress.clone()
        })
    }

    /// Returns whether the next round should follow at once.
    pub(crate) fn end_round(&self, round: &ArchiveRound, mut answer: ArchiveAnswer, now: Now) -> Option<bool> {
        // A page from a clock that was far ahead would take the place of a real one.
        answer.pages.retain(|page| page.id.day() <= now.unix_ms / DAY + 1);
        let answer = &answer;
        let request = &round.request;
        self.keep_incidents(answer, &request.gateway);
        for id in &answer.damaged {
            self.shared.report_unreadable("the history's archive", &format!("page:{}", id.0));
        }
        if round.is_import {
            return self.end_import(answer).map(|()| true);
        }
        if answer.is_taken {
            self.confirm(round)?;
        }
        for copy in &answer.pages {
            self.change_page(copy.id, &mut |page| page.receive(copy, request.epoch))?;
        }
        self.shared.update(PROGRESS, |progress: &mut ArchiveProgress| {
            if progress.epoch == request.epoch {
                progress.cursor = answer.cursor;
                progress.has_restored_incidents |= answer.is_taken;
                progress.is_loaded |= answer.cursor.has_read_all;
            }
        })?;
        Some(answer.has_more || (answer.is_taken && round.has_left_some))
    }

    fn confirm(&self, round: &ArchiveRound) -> Option<()> {
        let mut unfinished = Vec::new();
        for change in &round.request.changes {
            let mut is_whole = true;
            self.change_page(change.id, &mut |page| is_whole = page.confirm(change.number, round.request.epoch))?;
            unfinished.extend((!is_whole).then_some(change.id));
        }
        if round.pages.is_empty() {
            return Some(());
        }
        self.change_backlog(|backlog| {
            round.pages.iter().for_each(|id| backlog.settle(*id, round.began_at));
            backlog.add(&unfinished);
        })
    }

    fn end_import(&self, answer: &ArchiveAnswer) -> Option<()> {
        for saved in &answer.pages {
            self.change_page(saved.id, &mut |page| page.import(saved))?;
        }
        let ids: Vec<_> = answer.pages.iter().map(|saved| saved.id).collect();
        self.change_backlog(|backlog| backlog.add(&ids))?;
        let imported_at = self.backlog().changes;
        self.shared.update(PROGRESS, |progress: &mut ArchiveProgress| {
            progress.import = answer.cursor;
            progress.imported_at = imported_at;
        })
    }

    /// `None` if it is worth trying again.
    fn change_page(&self, id: PageId, change: &mut dyn FnMut(&mut Page)) -> Option<()> {
        (Page::update(&self.shared, id, change) != Err(StoreError::Contended)).then_some(())
    }

    fn keep_incidents(&self, answer: &ArchiveAnswer, gateway: &str) {
        let is_others = |name: &str| name.split_once(':').is_some_and(|(_, owner)| owner != gateway);
        let others = || answer.incidents.iter().filter(|(name, _)| is_others(name));
        if others().next().is_none() {
            return;
        }
        self.shared.update(OTHER_INCIDENTS, |known: &mut IncidentTexts| {
            known.extend(others().map(|(name, text)| (name.clone(), text.clone())));
            while known.len() > MOST_INCIDENTS {
                known.pop_first();
            }
        });
    }
}
