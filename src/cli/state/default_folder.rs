//! The default state folder, which is named after the configuration's path, and follows the file when that is renamed.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use fusebox::config::Config;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{create_private, has_state, peek};

const OWNER: &str = "owner.json";

/// The gateway that last used a folder.
#[derive(Serialize, Deserialize)]
struct Owner {
    file: PathBuf,
    listen: SocketAddr,
}

pub struct DefaultFolder {
    pub path: PathBuf,
    owner: Owner,
}

impl DefaultFolder {
    /// Links are not resolved, since a deployment swaps them to change the same configuration.
    pub fn of(config_file: &Path, listen: SocketAddr) -> Result<Self> {
        ensure!(config_file.is_file(), "the configuration is not a regular file");
        let parent = dirs::state_dir().or_else(dirs::data_local_dir).context("there is no home directory")?;
        let file = std::path::absolute(config_file)?;
        let hash = xxh3_64(file.as_os_str().as_encoded_bytes());
        let name = config_file.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self { path: parent.join("fusebox").join(format!("{name}-{hash:016x}")), owner: Owner { file, listen } })
    }

    pub fn note_owner(&self) -> Result<()> {
        Ok(serde_json::to_writer(create_private(&self.path, OWNER)?, &self.owner)?)
    }

    /// For a folder without a state: the one that this gateway had before its file was renamed. An error says that some
    /// folder has spend for one of its budgets, and may or may not be this gateway's.
    pub fn predecessor(&self, config: &Config) -> Result<Option<PathBuf>> {
        if has_state(&self.path) {
            return Ok(None);
        }
        let siblings = self.path.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = siblings.map(|entry| entry.path()).filter(|folder| has_state(folder)).collect();
        folders.sort_by_cached_key(|folder| std::cmp::Reverse(fs::metadata(folder).and_then(|it| it.modified()).ok()));
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
        let real_path = self.owner.file.canonicalize().ok();
        let mut doubtful = None;
        for folder in folders {
            let owner = fs::read(folder.join(OWNER)).ok().and_then(|json| serde_json::from_slice::<Owner>(&json).ok());
            let state = peek(&folder);
            let has_spend = state.as_ref().is_some_and(|state| state.has_spend_under(config, now));
            let is_foreign = state.is_some_and(|state| state.is_foreign_to(config));
            let has_same_address = owner.as_ref().map(|owner| owner.listen == self.owner.listen);
            let is_gone = owner.as_ref().is_some_and(|owner| !owner.file.exists());
            if is_gone && (has_spend || (has_same_address == Some(true) && !is_foreign)) {
                return Ok(Some(folder));
            }
            let is_same_file = owner.is_some_and(|owner| owner.file.canonicalize().ok() == real_path);
            if has_spend && (is_same_file || has_same_address != Some(false)) {
                doubtful.get_or_insert(folder);
            }
        }
        let Some(folder) = doubtful else { return Ok(None) };
        bail!(
            "{} has spend under this file's budgets, saved under another path; pass it as --state-dir to go on from \
             that spend, or name a new folder to start from zero",
            folder.display()
        )
    }
}
