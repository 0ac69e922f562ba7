//! Tells a running Envoy when a certificate or a CA bundle has changed.
//!
//! By itself Envoy notices only a rename in the file's own folder. Comparing content also notices a write in place, and
//! a change behind a symbolic link.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cli::io::say;
use crate::cli::render::certificates::SecretFeed;
use crate::cli::watched::Watched;

const CHECK_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Certificates {
    /// One that a reload drops stays, like the cluster that uses it.
    followed: BTreeMap<String, (SecretFeed, Vec<Watched>)>,
    checked_at: Option<Instant>,
}

impl Certificates {
    /// Writes every feed, which also makes Envoy read the PEM files again.
    pub fn publish(&mut self, feeds: BTreeMap<String, SecretFeed>) -> Result<()> {
        for (name, feed) in feeds {
            let files = feed.pem_files.iter().map(Watched::new).collect();
            feed.write()?;
            self.followed.insert(name, (feed, files));
        }
        Ok(())
    }

    pub fn follow(&mut self) -> Result<()> {
        if self.checked_at.is_some_and(|at| at.elapsed() < CHECK_EVERY) {
            return Ok(());
        }
        self.checked_at = Some(Instant::now());
        for (feed, files) in self.followed.values_mut() {
            if files.iter_mut().map(Watched::changed).filter(|has_changed| *has_changed).count() > 0 {
                say(format!("{} changed; Envoy will use it, or log why not", feed.pem_files.join(" or ")));
                feed.write()?;
            }
        }
        Ok(())
    }
}
