//! Certificates and CA bundles as Envoy's secret discovery takes them, which is the only way in which it follows them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::clusters::{self, Cluster};
use super::{RenderPlan, yaml};
use crate::cli::io::replace_file;
use crate::cli::source::ConfigFile;

/// A small file that names the PEM files of one secret. It holds nothing secret itself.
pub struct SecretFeed {
    path: PathBuf,
    text: String,
    pub pem_files: Vec<String>,
}

impl SecretFeed {
    pub fn write(&self) -> Result<()> {
        let written = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        let written = written.and_then(|()| replace_file(&self.path, self.text.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The name of the secret that holds this CA bundle.
pub fn authority_name(file: &str) -> String {
    format!("fusebox_ca_{:016x}", xxh3_64(file.as_bytes()))
}

impl RenderPlan {
    /// By name; none without `sds_dir`. Envoy reads the PEM files again after a rename in their folders, or with
    /// `is_prompted`, after one in `sds_dir`.
    pub fn secret_feeds(&self, source: &ConfigFile, is_prompted: bool) -> Result<BTreeMap<String, SecretFeed>> {
        let Some(directory) = &self.sds_dir else { return Ok(BTreeMap::new()) };
        let of_providers = clusters::of_providers(&source.config)?;
        let clusters = of_providers.values().chain(self.alerts.values()).chain(&self.redis);
        let authorities = clusters.filter_map(Cluster::ca_file).map(|file| (authority_name(file), vec![file]));
        let own = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let own = own.map(|(chain, key)| ("fusebox_certificate".to_owned(), vec![chain, key]));
        let feed = |(name, files): (String, Vec<&str>)| {
            // Envoy takes the folder to watch from the path, which must therefore have one.
            let pem_files: Vec<_> = files.iter().map(|file| Path::new(".").join(file).display().to_string()).collect();
            let watched = is_prompted.then_some(directory);
            let text = yaml::fill("secret", json!({ "name": name, "files": pem_files, "watched": watched }))?;
            Ok((name.clone(), SecretFeed { path: directory.join(format!("{name}.yaml")), text, pem_files }))
        };
        authorities.chain(own).map(feed).collect()
    }
}
