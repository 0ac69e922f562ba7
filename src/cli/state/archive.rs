//! The history's archive in the state folder: a file for each day's spend, one for its minutes, and one of incidents.
//!
//! A busy gateway has a megabyte of spend for each day, so one file for all could not be rewritten at each change.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fusebox::clock::{date_text, day_of};
use fusebox::history::{
    ArchiveAnswer, ArchiveCursor, ArchiveRequest, ArchivedPage, IncidentTexts, MOST_INCIDENTS, PageId, Row, Rows, Table,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file::replace;
use crate::cli::io::say;

pub const HISTORY: &str = "history";
const INCIDENTS: &str = "incidents.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    entries: T,
}

type DayPages = BTreeMap<PageId, Vec<Row>>;

pub struct Archive {
    folder: PathBuf,
    /// The number of the module's last change to each page. The module ends with this process, so no file needs them.
    confirmed: BTreeMap<PageId, u64>,
    /// So that each is said once.
    last_problem: Option<String>,
}

/// A day's file is known by its first page.
fn first_page(id: PageId) -> PageId {
    PageId::new(id.table(), id.day(), 0)
}

fn file_name(id: PageId) -> String {
    format!("{}-{}.json", id.table().label(), date_text(id.day()))
}

fn first_page_in(file_name: &str) -> Option<PageId> {
    let (label, date) = file_name.strip_suffix(".json")?.split_once('-')?;
    Some(PageId::new(Table::ALL.into_iter().find(|table| table.label() == label)?, day_of(date)?, 0))
}

/// One file that cannot be read must not hold up all the others.
fn or_nothing<T: Default>(read: Result<T>) -> T {
    read.inspect_err(|error| say(format!("warning: {error:#}; the history lacks it"))).unwrap_or_default()
}

impl Archive {
    pub fn new(state_folder: &Path) -> Self {
        Self { folder: state_folder.join(HISTORY), confirmed: BTreeMap::new(), last_problem: None }
    }

    /// It may not write while the gateway before this one is still draining.
    pub fn answer(&mut self, request: &ArchiveRequest, may_write: bool) -> ArchiveAnswer {
        let taken = may_write.then(|| self.take(request)).transpose();
        let is_taken = matches!(taken, Ok(Some(())));
        let problem = taken.err().map(|error| format!("{error:#}"));
        match &problem {
            _ if problem == self.last_problem => {}
            Some(problem) => say(format!("warning: the history is not being kept: {problem}")),
            None => say("the history is being kept again"),
        }
        self.last_problem = problem;
        ArchiveAnswer { is_taken, ..self.read_on(request.cursor, may_write) }
    }

    fn take(&mut self, request: &ArchiveRequest) -> Result<()> {
        let mut by_file: BTreeMap<PageId, Vec<_>> = BTreeMap::new();
        for change in request.changes.iter().filter(|change| change.number > self.confirmed_at(change.id)) {
            by_file.entry(first_page(change.id)).or_default().push(change);
        }
        for (file, changes) in by_file {
            let mut pages: DayPages = self.read(&file_name(file), true)?;
            let is_new = pages.is_empty();
            for change in &changes {
                let stored = pages.entry(change.id).or_default();
                let mut rows = Rows::whole(stored);
                rows.add_all(&change.add);
                *stored = rows.as_slice().to_vec();
            }
            self.write(&file_name(file), &pages)?;
            self.confirmed.extend(changes.iter().map(|change| (change.id, change.number)));
            if is_new {
                self.remove_oldest(file)?;
            }
        }
        self.take_incidents(&request.incidents)
    }

    fn take_incidents(&self, own: &IncidentTexts) -> Result<()> {
        if own.is_empty() {
            return Ok(());
        }
        let mut incidents: IncidentTexts = self.read(INCIDENTS, true)?;
        incidents.extend(own.clone());
        while incidents.len() > MOST_INCIDENTS {
            incidents.pop_first();
        }
        self.write(INCIDENTS, &incidents)
    }

    /// By counting back from the `newest` file, and not by their age, so that a wrong clock cannot remove them all.
    fn remove_oldest(&mut self, newest: PageId) -> Result<()> {
        let table = newest.table();
        let days = self.days()?.into_iter().rev().filter(|day| day.table() == table && *day <= newest);
        for day in days.skip(table.days_kept() as usize) {
            fs::remove_file(self.folder.join(file_name(day)))?;
            self.confirmed.retain(|id, _| first_page(*id) != day);
        }
        Ok(())
    }

    /// Gives one day's file. The module reads all again once the gateway before this one has written its last.
    fn read_on(&self, mut cursor: ArchiveCursor, may_write: bool) -> ArchiveAnswer {
        let mut answer = ArchiveAnswer::default();
        let version = 1 + u64::from(may_write);
        if cursor.version != version {
            cursor = ArchiveCursor { version, ..ArchiveCursor::default() };
            answer.incidents = or_nothing(self.read(INCIDENTS, may_write));
        }
        let days = if cursor.has_read_all { Vec::new() } else { or_nothing(self.days()) };
        let mut unread = days.into_iter().filter(|day| *day >= cursor.next_page);
        let day = unread.next();
        cursor.has_read_all = unread.next().is_none();
        if let Some(day) = day {
            let pages: DayPages = or_nothing(self.read(&file_name(day), may_write));
            let page = |(id, rows)| ArchivedPage { id, confirmed: self.confirmed_at(id), rows };
            answer.pages = pages.into_iter().map(page).collect();
            cursor.next_page = PageId(day.0 + PageId::PARTS);
        }
        ArchiveAnswer { cursor, has_more: !cursor.has_read_all, ..answer }
    }

    /// A fleet has it now, and must not be given it again at the next start.
    pub fn retire(&self) -> io::Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let aside = self.folder.with_extension("joined");
        let _ = fs::remove_dir_all(&aside);
        fs::rename(&self.folder, aside)
    }

    fn confirmed_at(&self, id: PageId) -> u64 {
        self.confirmed.get(&id).copied().unwrap_or(0)
    }

    /// The first page of each file, in order.
    fn days(&self) -> Result<Vec<PageId>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", self.folder.display()))?,
        };
        let mut days: Vec<_> = entries.flatten().filter_map(|it| first_page_in(it.file_name().to_str()?)).collect();
        days.sort();
        Ok(days)
    }

    /// A missing file is empty, and so is a damaged one, which is set aside. One of a later format is an error.
    fn read<T: DeserializeOwned + Default>(&self, name: &str, may_write: bool) -> Result<T> {
        let path = self.folder.join(name);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
            json => json.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damage = match serde_json::from_slice(&json) {
            Ok(Stored { format: FORMAT, entries }) => return Ok(entries),
            other => other.err().map_or("its format is unknown".to_owned(), |error| error.to_string()),
        };
        let format = serde_json::from_slice::<serde_json::Value>(&json).ok().and_then(|it| it.get("format")?.as_u64());
        ensure!(format <= Some(FORMAT.into()), "a later version has written {}", path.display());
        if may_write {
            fs::rename(&path, path.with_extension("damaged"))?;
            say(format!(
                "warning: cannot read {}: {damage}; it is set aside, and the history lacks it",
                path.display()
            ));
        }
        Ok(T::default())
    }

    fn write(&self, name: &str, entries: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(&Stored { format: FORMAT, entries })?;
        replace(&self.folder, name, &json)
            .with_context(|| format!("cannot write {name} in {}", self.folder.display()))?;
        // The file is in place, so an error here must not make the module send its change again.
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        Ok(())
    }
}
