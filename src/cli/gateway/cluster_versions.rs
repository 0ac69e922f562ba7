//! The provider clusters in a running Envoy.
//!
//! Updating a cluster resets the filter's calls to it. So a changed cluster is added under a new name, and the old one
//! stays for the requests that began with it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cli::render::clusters::{Cluster, Clusters};

/// Longer than any answer takes to stream.
const KEEP_RETIRED_FOR: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone, Default)]
pub struct ClusterVersions {
    /// By name in Envoy.
    entries: BTreeMap<String, ClusterVersion>,
}

#[derive(Clone)]
struct ClusterVersion {
    configured_name: String,
    cluster: Cluster,
    retired_at: Option<Instant>,
}

impl ClusterVersions {
    /// Adds the clusters that are new or changed. Returns the names in Envoy that differ from the configured ones.
    pub fn update(&mut self, wanted: &Clusters, now: Instant) -> BTreeMap<String, String> {
        for entry in self.entries.values_mut() {
            entry.retired_at.get_or_insert(now);
        }
        let mut renamed = BTreeMap::new();
        for (configured, cluster) in wanted {
            let same =
                self.entries.iter().find(|(_, old)| old.configured_name == *configured && old.cluster == *cluster);
            let name = same.map_or_else(|| self.unused_name(configured), |(name, _)| name.clone());
            let entry =
                ClusterVersion { configured_name: configured.clone(), cluster: cluster.clone(), retired_at: None };
            self.entries.insert(name.clone(), entry);
            if name != *configured {
                renamed.insert(configured.clone(), name);
            }
        }
        renamed
    }

    fn unused_name(&self, configured: &str) -> String {
        let mut name = configured.to_owned();
        let mut version = 1;
        while self.entries.contains_key(&name) {
            version += 1;
            name = format!("{configured}-v{version}");
        }
        name
    }

    /// Returns whether any was removed.
    pub fn remove_expired(&mut self, now: Instant) -> bool {
        let before = self.entries.len();
        self.entries
            .retain(|_, entry| entry.retired_at.is_none_or(|since| now.duration_since(since) < KEEP_RETIRED_FOR));
        self.entries.len() < before
    }

    pub fn clusters(&self) -> Clusters {
        self.entries.iter().map(|(name, entry)| (name.clone(), entry.cluster.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::render::clusters::of_providers;
    use fusebox::config::Config;

    fn provider_at(port: u16) -> Clusters {
        let json = serde_json::json!({
            "providers": { "p": { "base_url": format!("http://127.0.0.1:{port}/v1") } },
            "targets": { "t": { "provider": "p" } },
            "routes": { "*": { "targets": ["t"] } },
        });
        of_providers(&Config::parse(json.to_string().as_bytes()).unwrap()).unwrap()
    }

    fn names(versions: &ClusterVersions) -> Vec<String> {
        versions.clusters().into_keys().collect()
    }

    #[test]
    fn a_changed_cluster_gets_a_new_name_and_the_old_one_goes_later() {
        let mut versions = ClusterVersions::default();
        let start = Instant::now();
        assert!(versions.update(&provider_at(1), start).is_empty());
        assert_eq!(versions.update(&provider_at(2), start)["p"], "p-v2");
        assert_eq!(versions.update(&provider_at(2), start + KEEP_RETIRED_FOR / 2)["p"], "p-v2");
        assert!(!versions.remove_expired(start + KEEP_RETIRED_FOR / 2));
        assert_eq!(names(&versions), ["p", "p-v2"]);
        assert!(versions.remove_expired(start + KEEP_RETIRED_FOR));
        assert_eq!(names(&versions), ["p-v2"]);
    }

    #[test]
    fn undoing_a_change_brings_the_old_cluster_back() {
        let mut versions = ClusterVersions::default();
        let start = Instant::now();
        versions.update(&provider_at(1), start);
        versions.update(&provider_at(2), start);
        assert!(versions.update(&provider_at(1), start).is_empty());
        versions.remove_expired(start + KEEP_RETIRED_FOR);
        assert_eq!(names(&versions), ["p"]);
    }
}
