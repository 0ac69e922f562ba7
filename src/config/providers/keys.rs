//! Where a provider's keys come from, where that is more than one variable.

use std::sync::Arc;

use serde::Deserialize;

use super::auth::Grant;
use crate::config::Provider;
use crate::config::document::ProviderSpec;
use crate::config::error::{ConfigError, require};
use crate::config::resolved::Config;
use crate::config::values::checks;

const MOST_KEYS: usize = 32;

/// One key of a pool.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(rename = "Key", deny_unknown_fields, expecting = "an object with env or file")]
pub(crate) struct KeySpec {
    /// The variable that holds it.
    env: Option<String>,
    /// The file that holds it, which is followed live.
    file: Option<String>,
}

/// Where one secret is read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SecretSource {
    Variable(String),
    File(String),
}

/// A secret's source, and the field that names it.
#[derive(Clone, Debug)]
pub(crate) struct SecretField {
    pub field: String,
    pub source: SecretSource,
}

impl SecretField {
    pub(crate) fn file(field: String, path: &str) -> Result<Self, ConfigError> {
        let is_path = !path.trim().is_empty() && !path.contains(char::is_control);
        require(is_path, &field, "write the path of a file")?;
        Ok(Self { field, source: SecretSource::File(path.trim().to_owned()) })
    }

    /// From a pair of fields, of which exactly one must be set.
    pub(crate) fn either(
        at: &str,
        (env_field, variable): (&str, &Option<String>),
        (file_field, file): (&str, &Option<String>),
    ) -> Result<Self, ConfigError> {
        let field = format!("{at}.{env_field}");
        match (checks::variable(&field, variable)?, file) {
            (Some(variable), None) => Ok(Self { field, source: SecretSource::Variable(variable) }),
            (None, Some(path)) => Self::file(format!("{at}.{file_field}"), path),
            _ => Err(ConfigError::new(at, format!("needs either {env_field} or {file_field}"))),
        }
    }
}

/// Empty for a provider with `api_key_env`, or with no key.
pub(crate) fn resolve(at: &str, written: &ProviderSpec) -> Result<Vec<SecretField>, ConfigError> {
    let ways = [written.api_key_env.is_some(), written.api_key_file.is_some(), written.api_keys.is_some()];
    let problem = "takes only one of api_key_env, api_key_file and api_keys";
    require(ways.into_iter().filter(|is_set| *is_set).count() <= 1, at, problem)?;
    let Some(pool) = &written.api_keys else {
        return written.api_key_file.iter().map(|path| SecretField::file(format!("{at}.api_key_file"), path)).collect();
    };
    require((1..=MOST_KEYS).contains(&pool.len()), &format!("{at}.api_keys"), "needs 1 to 32 keys")?;
    let mut keys: Vec<SecretField> = Vec::new();
    for (position, key) in pool.iter().enumerate() {
        let key = SecretField::either(&format!("{at}.api_keys[{position}]"), ("env", &key.env), ("file", &key.file))?;
        require(keys.iter().all(|earlier| earlier.source != key.source), &key.field, "is listed twice")?;
        keys.push(key);
    }
    Ok(keys)
}

impl Config {
    pub(crate) fn secret_fields(&self) -> impl Iterator<Item = &SecretField> {
        self.providers
            .values()
            .flat_map(|it| it.keys.iter().chain(it.token_service().and_then(|it| it.secret.as_ref())))
    }

    pub(crate) fn is_service_account_file(&self, path: &str) -> bool {
        let services = self.providers.values().filter_map(|provider| provider.token_service());
        let mut files = services.filter(|it| matches!(it.grant, Grant::ServiceAccount)).flat_map(|it| &it.secret);
        files.any(|file| matches!(&file.source, SecretSource::File(named) if named == path))
    }

    /// Every file of secrets that the configuration names, with the field that names it.
    pub fn secret_files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.secret_fields().filter_map(|secret| match &secret.source {
            SecretSource::File(path) => Some((secret.field.as_str(), path.as_str())),
            SecretSource::Variable(_) => None,
        })
    }

    /// Whether Envoy must have the listener `fusebox_files`. An answer from it also tells a VM that it is a worker's.
    pub fn needs_files_listener(&self) -> bool {
        let needs_worker = |provider: &Arc<Provider>| provider.token_service().is_some() || provider.proxy.is_some();
        self.secret_files().next().is_some() || self.providers.values().any(needs_worker) || self.has_proxied_webhook()
    }
}
