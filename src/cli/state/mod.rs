//! `--state-dir`: keeps spend and forced breakers in a file, from which the next run starts.

mod file;
mod receiver;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use self::file::StateFile;
pub use self::receiver::StateReceiver;
use super::io::say;
use super::source::ConfigFile;

const NOT_KEPT: &str = "spend and forced breakers will not outlive this run";

/// `None` if nothing is to be kept. Only a folder that was asked for and cannot be used stops the gateway from starting.
pub fn open(chosen: Option<&Path>, config_file: &Path, source: &ConfigFile) -> Result<Option<StateReceiver>> {
    if chosen == Some(Path::new("off")) {
        return Ok(None);
    }
    // Spend from both places would be counted twice.
    if source.config.fleet.is_some() {
        if chosen.is_some() {
            say("note: --state-dir is not used, since the fleet keeps its state in Redis");
        }
        return Ok(None);
    }
    let locked = match chosen {
        Some(folder) => Ok(StateFile::lock(folder).context("--state-dir")?),
        None => default_folder(config_file).and_then(|folder| StateFile::lock(&folder)),
    };
    let loaded = locked.map_err(|error| format!("{error:#}; choose another --state-dir")).and_then(|file| {
        file.load().map_err(|error| format!("{error:#}; it is left as it is, so mend or remove it and restart"))
    });
    match loaded {
        Ok(file) => {
            say(format!("keeping spend and forced breakers in {}", file.path().display()));
            StateReceiver::start(file).map(Some)
        }
        Err(problem) => {
            say(format!("warning: {NOT_KEPT}: {problem}"));
            Ok(None)
        }
    }
}

/// Links are not resolved, since a deployment swaps them to change the same configuration.
fn default_folder(config_file: &Path) -> Result<PathBuf> {
    anyhow::ensure!(config_file.is_file(), "the configuration is not a regular file");
    let parent = dirs::state_dir().or_else(dirs::data_local_dir).context("there is no home directory")?;
    let hash = xxh3_64(std::path::absolute(config_file)?.as_os_str().as_encoded_bytes());
    let name = config_file.file_stem().unwrap_or_default().to_string_lossy();
    Ok(parent.join("fusebox").join(format!("{name}-{hash:016x}")))
}
