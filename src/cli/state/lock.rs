//! A state folder belongs to one gateway at a time. The next can tell whether that one still serves, or is on its way out.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::file::create_private;
use crate::cli::io::say;

const POLL: Duration = Duration::from_millis(50);
/// A gateway that has just been sent its signal still counts as serving for a moment.
const NOTICES_A_SIGNAL_WITHIN: Duration = Duration::from_secs(2);
/// What a gateway may take to stop, beyond its drain.
const LAST_SAVE: Duration = Duration::from_secs(60);

/// How long a start may wait for another gateway to stop.
pub struct Patience<'a> {
    pub drain_timeout: Duration,
    pub interrupted: &'a dyn Fn() -> bool,
}

pub struct FolderLock {
    folder: PathBuf,
    /// Held until the process ends.
    owner: File,
    /// Held until it begins to drain.
    serving: File,
    is_held: bool,
    is_draining: bool,
}

impl FolderLock {
    /// Fails if another gateway serves from the folder. If one is draining, the lock is not held yet.
    pub fn open(folder: &Path) -> Result<Self> {
        let create =
            |name| create_private(folder, name).with_context(|| format!("cannot write in {}", folder.display()));
        let mut lock = Self {
            folder: folder.to_owned(),
            owner: create("lock")?,
            serving: create("serving")?,
            is_held: false,
            is_draining: false,
        };
        let began = Instant::now();
        while !lock.try_take()? && lock.owner_serves()? {
            ensure!(began.elapsed() < NOTICES_A_SIGNAL_WITHIN, "another `fusebox run` uses {}", folder.display());
            sleep(POLL);
        }
        Ok(lock)
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn try_take(&mut self) -> Result<bool> {
        if !self.is_held && self.try_lock(&self.owner)? {
            if !self.is_draining {
                self.serving.lock()?;
            }
            self.is_held = true;
        }
        Ok(self.is_held)
    }

    /// Waits for the gateway that is draining.
    pub fn take(&mut self, patience: &Patience) -> Result<()> {
        let folder = self.folder.display().to_string();
        if !self.is_held {
            say(format!("waiting for the gateway that uses {folder} to stop, so as to go on from its spend"));
        }
        let began = Instant::now();
        while !self.try_take()? {
            if (patience.interrupted)() || began.elapsed() > patience.drain_timeout.saturating_add(LAST_SAVE) {
                bail!("another `fusebox run` uses {folder}");
            }
            sleep(POLL);
        }
        Ok(())
    }

    pub fn begin_draining(&mut self) {
        self.is_draining = true;
        // If this fails, the next gateway is refused rather than kept waiting.
        let _ = self.serving.unlock();
    }

    fn owner_serves(&self) -> Result<bool> {
        let is_free = self.try_lock(&self.serving)?;
        self.serving.unlock()?;
        Ok(!is_free)
    }

    fn try_lock(&self, file: &File) -> Result<bool> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            result => result.map(|()| true).with_context(|| format!("cannot lock {}", self.folder.display())),
        }
    }
}
