//! The state file, which one process has at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use fusebox::saved_state::SavedState;

pub struct StateFile {
    folder: PathBuf,
    /// What the file holds.
    saved: Option<SavedState>,
    _lock: File,
}

impl StateFile {
    pub fn lock(folder: &Path) -> Result<Self> {
        let lock = create_private(folder, "lock").with_context(|| format!("cannot write in {}", folder.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `fusebox run` uses {}", folder.display()),
            result => result.with_context(|| format!("cannot lock {}", folder.display()))?,
        }
        Ok(Self { folder: folder.to_owned(), saved: None, _lock: lock })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    /// It consumes itself, so that a file that cannot be read can never be written.
    pub fn load(self) -> Result<Self> {
        let saved = match fs::read(self.path()) {
            Ok(json) => SavedState::parse(&json).map(Some).map_err(|problem| anyhow!(problem)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        };
        Ok(Self { saved: saved.with_context(|| format!("cannot read {}", self.path().display()))?, ..self })
    }

    pub fn saved(&self) -> Option<&SavedState> {
        self.saved.as_ref()
    }

    pub fn save(&mut self, mut state: SavedState, is_incomplete: bool) -> Result<()> {
        if let Some(earlier) = &self.saved {
            state.keep_missing_from(earlier);
            if is_incomplete {
                state.keep_all_from(earlier);
            }
        }
        if self.saved.as_ref() != Some(&state) || !self.path().exists() {
            let json = serde_json::to_string_pretty(&state)? + "\n";
            self.replace(json.as_bytes()).with_context(|| format!("cannot write {}", self.path().display()))?;
            self.saved = Some(state);
        }
        Ok(())
    }

    /// After a kill or a power cut, the file is either the old one or the new one.
    fn replace(&self, content: &[u8]) -> io::Result<()> {
        const STAGED: &str = "state.json.new";
        let mut staged = create_private(&self.folder, STAGED)?;
        staged.write_all(content)?;
        staged.sync_all()?;
        fs::rename(self.folder.join(STAGED), self.path())?;
        File::open(&self.folder)?.sync_all()
    }
}

fn create_private(folder: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(folder.join(name))
}
