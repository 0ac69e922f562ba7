//! A file whose changes are followed.

use std::fs;
use std::path::{Path, PathBuf};

/// Compares content, so it makes no difference whether an editor rewrites, renames or swaps a symbolic link.
pub struct Watched {
    path: PathBuf,
    latest: Option<Vec<u8>>,
    reported: Option<Vec<u8>>,
}

impl Watched {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let content = Self::read(&path);
        Self { path, latest: content.clone(), reported: content }
    }

    /// A pipe can be read only once, so it is not watched.
    fn read(path: &Path) -> Option<Vec<u8>> {
        path.is_file().then(|| fs::read(path).ok())?
    }

    /// True once for each new content that two calls in a row have seen, which passes over a save in progress.
    pub fn changed(&mut self) -> bool {
        let content = Self::read(&self.path);
        let settled = content == self.latest && content != self.reported;
        if settled {
            self.reported.clone_from(&content);
        }
        self.latest = content;
        settled
    }
}
