//! `--state-dir`: keeps spend, forced breakers and the history in files, from which the next run starts.

mod archive;
mod default_folder;
mod file;
mod lock;
mod receiver;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use fusebox::config::Config;

use self::default_folder::DefaultFolder;
use self::file::{StateFile, has_state, move_state};
use self::lock::FolderLock;
pub use self::lock::Patience;
pub use self::receiver::StateReceiver;
use super::io::say;
use super::render::Site;

/// `None` if nothing is to be kept. A budget, or a folder that was asked for, is worth refusing the start.
pub fn open(site: &Site, config_file: &Path, config: &Config, patience: &Patience) -> Result<Option<StateReceiver>> {
    if site.forgets_spend() {
        return Ok(None);
    }
    let has_budget = config.budgeted_accounts().next().is_some();
    let opener = Opener { config, patience, must_wait: has_budget || config.fleet.is_some() };
    let locked = match &site.state_dir {
        Some(folder) => Ok(opener.lock_chosen(folder).context("--state-dir")?),
        None => opener.lock_default(config_file, site),
    };
    let loaded = locked.and_then(|locked| locked.map(|(folder, lock)| load(&folder, lock)).transpose());
    match loaded {
        Ok(None) => Ok(None),
        Ok(Some(file)) => {
            let path = file.path();
            say(match (&config.fleet, file.saved()) {
                (Some(_), _) => format!("adding the spend in {} to the fleet's", path.display()),
                (None, Some(_)) => format!("keeping spend and forced breakers in {}", path.display()),
                (None, None) if has_budget => {
                    format!("note: no spend has been saved in {}, so every budget starts from zero", path.display())
                }
                (None, None) => format!("keeping spend and forced breakers in {}, from zero", path.display()),
            });
            StateReceiver::start(file, config.fleet.is_some()).map(Some)
        }
        Err(problem) if has_budget => Err(problem.context("the budgets' spend cannot be kept")),
        Err(problem) => {
            say(format!("warning: spend and forced breakers will not outlive this run: {problem:#}"));
            Ok(None)
        }
    }
}

fn load(folder: &Path, lock: FolderLock) -> Result<StateFile> {
    StateFile::load(folder, lock)
        .map_err(|error| anyhow!("{error:#}; it is left as it is, so mend or remove it and restart"))
}

struct Opener<'a> {
    config: &'a Config,
    patience: &'a Patience<'a>,
    /// Otherwise the gateway serves while an earlier one drains, and adds that one's last spend afterwards.
    must_wait: bool,
}

/// `None` for a fleet that has no saved spend to take over.
type Locked = Option<(PathBuf, FolderLock)>;

impl Opener<'_> {
    fn lock(&self, folder: &Path) -> Result<FolderLock> {
        let mut lock = FolderLock::open(folder)?;
        if self.must_wait {
            lock.take(self.patience)?;
        }
        Ok(lock)
    }

    fn lock_chosen(&self, folder: &Path) -> Result<Locked> {
        if self.config.fleet.is_some() && !has_state(folder) {
            say("note: --state-dir is not used, since the fleet keeps its state in Redis");
            return Ok(None);
        }
        Ok(Some((folder.to_owned(), self.lock(folder)?)))
    }

    fn lock_default(&self, config_file: &Path, site: &Site) -> Result<Locked> {
        let advise = |error: anyhow::Error| anyhow!("{error:#}; name another folder with --state-dir");
        let has_fleet = self.config.fleet.is_some();
        let folder = match DefaultFolder::of(config_file, site.listen) {
            Err(_) if has_fleet => return Ok(None),
            folder => folder.map_err(advise)?,
        };
        let predecessor = folder.predecessor(self.config)?;
        if has_fleet && predecessor.is_none() && !has_state(&folder.path) {
            return Ok(None);
        }
        let mut lock = self.lock(&folder.path).map_err(advise)?;
        if let Some(earlier) = predecessor {
            lock.take(self.patience)?;
            let mut earlier_lock = FolderLock::open(&earlier).map_err(advise)?;
            earlier_lock.take(self.patience)?;
            move_state(&earlier, &folder.path)?;
            say(format!("the file seems to have been renamed, so its state has moved here from {}", earlier.display()));
        }
        folder.note_owner()?;
        Ok(Some((folder.path, lock)))
    }
}
