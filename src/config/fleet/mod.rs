//! The Redis through which instances share their state.

pub(super) mod redis_url;

use crate::config::document;
use crate::config::error::{ConfigError, require};
use crate::config::values::checks;
use crate::config::values::units::Millis;

#[derive(Debug)]
pub struct Fleet {
    /// Always present.
    pub redis_url_env: Option<String>,
    pub(crate) sync_interval: Millis,
    pub prefix: String,
    pub ca_file: Option<String>,
}

impl Fleet {
    /// For one call to Redis.
    pub const TIMEOUT: Millis = 2_000;

    /// How long an instance goes without a sync before it counts as being on its own.
    pub(crate) fn disconnect_after(&self) -> Millis {
        Self::TIMEOUT + 4 * self.sync_interval
    }

    pub(crate) fn resolve(written: &document::FleetSpec) -> Result<Self, ConfigError> {
        let sync_interval = written.sync_interval.map_or(250, |span| span.0);
        require((50..=10_000).contains(&sync_interval), "fleet.sync_interval", "must be from 50ms to 10s")?;
        let prefix = written.prefix.as_deref().unwrap_or("fusebox").trim().trim_end_matches(':');
        let plain = (1..=128).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_graphic());
        require(plain, "fleet.prefix", "write 1 to 128 ASCII characters with no space, such as fusebox-staging")?;
        Ok(Self {
            redis_url_env: checks::variable("fleet.redis_url_env", &Some(written.redis_url_env.clone()))?,
            sync_interval,
            prefix: prefix.to_owned(),
            ca_file: written.ca_file.clone(),
        })
    }
}
