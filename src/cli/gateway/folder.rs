//! The temporary folder from which Envoy reads its configuration and the module, guarded against whatever cleans `/tmp`.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cli::io::{replace_file, say};

const TOUCH_EVERY: Duration = Duration::from_secs(60);

pub struct RunFolder {
    folder: TempDir,
    /// Locked, since systemd-tmpfiles passes over a locked folder.
    handle: File,
    installed_module: PathBuf,
    /// Envoy reads the module again at each change. Another one would start a second VM, which the pipe cannot reach.
    module: Vec<u8>,
    touched_at: Instant,
}

impl RunFolder {
    pub fn create(installed_module: &Path, module: Vec<u8>) -> Result<Self> {
        let folder = TempDir::with_prefix("fusebox-").context("cannot make a temporary directory")?;
        let handle = File::open(folder.path())?;
        // Some file systems cannot lock a folder, and the gateway works without.
        let _ = handle.try_lock();
        let installed_module = installed_module.to_owned();
        let created = Self { folder, handle, installed_module, module, touched_at: Instant::now() };
        created.restore()?;
        Ok(created)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn module(&self) -> PathBuf {
        self.path().join("fusebox.wasm")
    }

    /// Envoy watches the folder itself, and would not notice a new one of the same name.
    pub fn ensure_present(&self) -> Result<()> {
        let own = self.handle.metadata()?;
        let found = fs::metadata(self.path());
        ensure!(
            found.is_ok_and(|found| (found.dev(), found.ino()) == (own.dev(), own.ino())),
            "{} was removed, and changes reach Envoy only through it; restart, with TMPDIR set to a folder that stays",
            self.path().display()
        );
        Ok(())
    }

    /// Puts back the one file that Envoy reads again without its having been written.
    pub fn restore(&self) -> Result<()> {
        self.ensure_present()?;
        if !self.module().exists() {
            replace_file(&self.module(), &self.module).context("cannot copy the module to a temporary directory")?;
        }
        Ok(())
    }

    pub fn note_new_module(&self) {
        if fs::read(&self.installed_module).is_ok_and(|installed| installed != self.module) {
            say(format!(
                "note: {} has changed; the new module is used after a restart",
                self.installed_module.display()
            ));
        }
    }

    /// Keeps the folder young, since the other cleaners go by age.
    pub fn touch(&mut self) {
        if self.touched_at.elapsed() >= TOUCH_EVERY {
            self.touched_at = Instant::now();
            let now = FileTimes::new().set_accessed(SystemTime::now()).set_modified(SystemTime::now());
            let _ = self.handle.set_times(now);
            let _ = self.restore().and_then(|()| Ok(File::open(self.module())?.set_times(now)?));
        }
    }
}
