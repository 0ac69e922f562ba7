//! The hosts and paths on which the filter acts.

use crate::config::error::{ConfigError, require};
use crate::config::{WILDCARD, document};

#[derive(Debug)]
pub struct Mount {
    /// In lower case; empty for all.
    pub(crate) hosts: Vec<String>,
    /// Empty, or with a leading slash and no trailing one.
    pub prefix: String,
}

pub(crate) fn resolve(written: &document::MountSpec) -> Result<Mount, ConfigError> {
    let prefix = written.prefix.as_deref().unwrap_or_default().trim().trim_matches('/');
    let plain = prefix.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.~/".contains(letter));
    require(plain, "mount.prefix", "write a plain path, such as /llm")?;
    let hosts: Vec<String> = written.hosts.iter().map(|host| host.trim().to_ascii_lowercase()).collect();
    for host in hosts.iter().filter(|host| *host != WILDCARD) {
        let name = host.strip_prefix("*.").unwrap_or(host);
        let valid = !name.contains('*') && name.parse::<http::uri::Authority>().is_ok();
        require(
            valid,
            "mount.hosts",
            &format!("{host:?} is not a host name such as llm.example.com or *.example.com"),
        )?;
    }
    Ok(Mount { hosts, prefix: if prefix.is_empty() { String::new() } else { format!("/{prefix}") } })
}
