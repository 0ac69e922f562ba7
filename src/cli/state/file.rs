//! The state file, and the copy that takes its place if it is damaged.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fusebox::saved_state::{SavedState, Unreadable};

use super::archive::HISTORY;
use super::lock::FolderLock;
use crate::cli::io::say;

const STATE: &str = "state.json";
const COPY: &str = "state.previous.json";
const DAMAGED: &str = "state.damaged.json";
const IN_FLEET: &str = "state.joined.json";

pub struct StateFile {
    pub folder: PathBuf,
    pub lock: FolderLock,
    /// What the file holds.
    saved: Option<SavedState>,
    /// Where another gateway was draining at the start: the state that this one began from, and the other's last.
    overlap: Option<(SavedState, SavedState)>,
}

pub fn has_state(folder: &Path) -> bool {
    folder.join(STATE).exists()
}

/// Without changing anything. `None` if there is none, or neither file can be read.
pub fn peek(folder: &Path) -> Option<SavedState> {
    read(&folder.join(STATE)).or_else(|_| read(&folder.join(COPY))).ok()?
}

/// Both folders must be locked.
pub fn move_state(from: &Path, to: &Path) -> Result<()> {
    let history = Some(HISTORY).filter(|name| !to.join(name).exists());
    for name in history.into_iter().chain([COPY, STATE]).filter(|name| from.join(name).exists()) {
        fs::rename(from.join(name), to.join(name))
            .with_context(|| format!("cannot move {name} to {}", to.display()))?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Option<SavedState>> {
    let state = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json.map_err(anyhow::Error::from).and_then(|json| Ok(SavedState::parse(&json)?)),
    };
    state.map(Some).with_context(|| format!("cannot read {}", path.display()))
}

impl StateFile {
    /// A file that cannot be read gives no `StateFile`, and so is never written over.
    pub fn load(folder: &Path, lock: FolderLock) -> Result<Self> {
        let mut file = Self { folder: folder.to_owned(), lock, saved: None, overlap: None };
        file.saved = match read(&file.path()) {
            Err(error) if matches!(error.downcast_ref(), Some(Unreadable::Damaged(_))) && file.lock.is_held() => {
                Some(file.recover(error)?)
            }
            saved => saved?,
        };
        Ok(file)
    }

    fn recover(&self, damage: anyhow::Error) -> Result<SavedState> {
        let Ok(Some(copy)) = read(&self.folder.join(COPY)) else { return Err(damage) };
        fs::copy(self.path(), self.folder.join(DAMAGED))?;
        self.write(&copy)?;
        say(format!("warning: {damage:#}; it is now {DAMAGED}, and the good copy in {COPY} has taken its place"));
        Ok(copy)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(STATE)
    }

    pub fn saved(&self) -> Option<&SavedState> {
        self.saved.as_ref()
    }

    /// False while the gateway before this one is still draining.
    pub fn save(&mut self, mut state: SavedState, is_incomplete: bool) -> Result<bool> {
        if !self.take_over()? {
            return Ok(false);
        }
        if let Some((began_from, last)) = &self.overlap {
            state.add_growth(began_from, last);
        }
        if let Some(earlier) = &self.saved {
            state.keep_missing_from(earlier);
            if is_incomplete {
                state.keep_all_from(earlier);
            }
        }
        if self.saved.as_ref() != Some(&state) || ![STATE, COPY].iter().all(|name| self.folder.join(name).exists()) {
            self.write(&state)?;
            self.saved = Some(state);
        }
        Ok(true)
    }

    fn take_over(&mut self) -> Result<bool> {
        if !self.lock.is_held()
            && self.lock.try_take()?
            && let Some(last) = peek(&self.folder)
        {
            self.overlap = Some((self.saved.replace(last.clone()).unwrap_or_default(), last));
        }
        Ok(self.lock.is_held())
    }

    /// A fleet has the spend now, and must not be given it again at the next start.
    pub fn retire(&mut self) -> Result<()> {
        if self.saved.is_some() {
            fs::rename(self.path(), self.folder.join(IN_FLEET))
                .with_context(|| format!("cannot rename {}", self.path().display()))?;
            File::open(&self.folder)?.sync_all()?;
            self.saved = None;
            say(format!("the fleet has the saved spend, so its file is now {IN_FLEET}"));
        }
        Ok(())
    }

    fn write(&self, state: &SavedState) -> Result<()> {
        let json = serde_json::to_string_pretty(state)? + "\n";
        let written = [STATE, COPY].into_iter().try_for_each(|name| replace(&self.folder, name, json.as_bytes()));
        written
            .and_then(|()| File::open(&self.folder)?.sync_all())
            .with_context(|| format!("cannot write {}", self.path().display()))
    }
}

/// After a kill or a power cut, the file is either the old one or the new one.
pub fn replace(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    const STAGED: &str = "state.json.new";
    let mut staged = create_private(folder, STAGED)?;
    staged.write_all(content)?;
    staged.sync_all()?;
    fs::rename(folder.join(STAGED), folder.join(name))
}

pub fn create_private(folder: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(folder.join(name))
}
