//! How well a gateway knows who calls it. No change to a running gateway may lower that.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::config::error::{ConfigError, require};

/// From the least guarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Callers {
    /// Whoever can connect, as `--allow-anonymous` says.
    Anyone,
    /// The programs of this machine.
    Local,
    /// Tenants that something in front of the gateway names.
    Named,
    /// Tenants with keys.
    Keyed,
}

impl Config {
    pub fn callers(&self) -> Callers {
        match (self.has_tenants(), &self.tenant_from) {
            (false, _) => Callers::Local,
            (true, Some(_)) => Callers::Named,
            (true, None) => Callers::Keyed,
        }
    }

    /// Refuses a configuration that lets in more callers than `before`. `remedy` ends the message.
    pub fn check_callers(&self, before: Callers, remedy: &str) -> Result<(), ConfigError> {
        let (field, change) =
            if self.has_tenants() { ("tenant_from", "in place of keys") } else { ("tenants", "without any") };
        let problem = format!("{change}, anyone who can connect would spend your money; {remedy}");
        require(self.callers() >= before, field, &problem)
    }
}
