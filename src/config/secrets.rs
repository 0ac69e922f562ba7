//! The keys that a configuration names, read from the environment. Nothing here implements `Debug`.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Provider;
use super::Tenant;
use super::error::{ConfigError, require};
use super::fleet::redis_url::RedisUrl;
use super::providers::keys::SecretSource;
use super::resolved::Config;
use super::values::endpoint::Endpoint;
use crate::collect::InsertEach;

pub(crate) type KeyHash = [u8; 32];

pub fn key_hash(key: &[u8]) -> KeyHash {
    Sha256::digest(key).into()
}

pub struct Secrets {
    values: BTreeMap<String, String>,
    tenants: BTreeMap<KeyHash, Arc<Tenant>>,
    admin: Option<KeyHash>,
    pub(crate) webhook: Option<Endpoint>,
    pub(crate) redis: Option<RedisUrl>,
}

impl Config {
    /// Every environment variable that the configuration names, with the field that names it.
    pub fn variables(&self) -> Vec<(String, &str)> {
        let providers = self
            .providers
            .iter()
            .map(|(name, provider)| (format!("providers.{name}.api_key_env"), &provider.api_key_env));
        let headers = self.providers.values().flat_map(|provider| {
            let field = |name| format!("providers.{}.headers.{name}", provider.name);
            provider.headers.secret.iter().map(move |(name, variable)| (field(name), variable))
        });
        let tenants = self.tenants.iter().map(|(name, tenant)| (format!("tenants.{name}.key_env"), &tenant.key_env));
        let others = [
            ("admin_key_env", &self.admin_key_env),
            ("alerts.webhook_url_env", &self.alerts.webhook_url_env),
            ("alerts.routing_key_env", &self.alerts.routing_key_env),
        ];
        let fleet = self.fleet.iter().map(|fleet| ("fleet.redis_url_env".to_owned(), &fleet.redis_url_env));
        let all = providers
            .chain(headers)
            .chain(tenants)
            .chain(fleet)
            .chain(others.map(|(field, variable)| (field.to_owned(), variable)));
        let of_secrets = self.secret_fields().filter_map(|secret| match &secret.source {
            SecretSource::Variable(variable) => Some((secret.field.clone(), variable.as_str())),
            SecretSource::File(_) => None,
        });
        all.chain(self.proxy_logins())
            .filter_map(|(field, variable)| Some((field, variable.as_deref()?)))
            .chain(of_secrets)
            .collect()
    }
}

impl Secrets {
    pub fn read(config: &Config, environment: impl Fn(&str) -> Option<String>) -> Result<Self, ConfigError> {
        let mut values = BTreeMap::new();
        for (field, variable) in config.variables() {
            let value = environment(variable).unwrap_or_default().trim().to_owned();
            require(
                !value.is_empty(),
                &field,
                &format!("the environment variable {variable} is not set, or is empty"),
            )?;
            let printable = value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
            require(printable, &field, &format!("{variable} holds a line break or a character that is not ASCII"))?;
            values.insert(variable.to_owned(), value);
        }
        let value = |variable: &Option<String>| values.get(variable.as_ref()?);
        for (field, variable) in config.proxy_logins() {
            require(
                value(variable).is_none_or(|login| login.contains(':')),
                &field,
                "its value must be USER:PASSWORD",
            )?;
        }
        let admin = value(&config.admin_key_env).map(|key| key_hash(key.as_bytes()));
        let mut owners: BTreeMap<KeyHash, &str> = admin.map(|hash| (hash, "the admin")).into_iter().insert_each();
        let mut tenants = BTreeMap::new();
        for (name, tenant) in &config.tenants {
            let from_variable = value(&tenant.key_env).map(|key| key_hash(key.as_bytes()));
            for hash in tenant.key_hashes.iter().copied().chain(from_variable) {
                if let Some(other) = owners.insert(hash, name) {
                    return Err(ConfigError::new(format!("tenants.{name}"), format!("has the same key as {other}")));
                }
                tenants.insert(hash, Arc::clone(tenant));
            }
        }
        let webhook = value(&config.alerts.webhook_url_env).map(|url| Endpoint::parse(url)).transpose();
        let webhook = webhook.map_err(|problem| ConfigError::new("alerts.webhook_url_env", problem))?;
        let problem = "would send PagerDuty's key in clear to a public host; its URL must start with https://";
        let exposes_key = config.alerts.routing_key_env.is_some() && webhook.as_ref().is_some_and(Endpoint::is_exposed);
        require(!exposes_key, "alerts.webhook_url_env", problem)?;
        let redis = config.fleet.as_ref().and_then(|fleet| value(&fleet.redis_url_env));
        let redis = redis.map(|url| RedisUrl::for_config(url, config)).transpose()?;
        Ok(Self { values, tenants, admin, webhook, redis })
    }

    pub(crate) fn value(&self, variable: &Option<String>) -> Option<&str> {
        self.variable(variable.as_ref()?)
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub(crate) fn all_values(&self) -> impl Iterator<Item = &str> {
        self.values.values().map(String::as_str)
    }

    pub fn provider_key(&self, provider: &Provider) -> Option<&str> {
        self.value(&provider.api_key_env)
    }

    /// The names and values of the provider's headers that come from variables.
    pub(crate) fn headers_of<'s>(&'s self, provider: &'s Provider) -> impl Iterator<Item = (&'s str, &'s str)> {
        provider.headers.secret.iter().filter_map(|(name, variable)| Some((name.as_str(), self.value(variable)?)))
    }

    /// The time taken can only tell of the keys' hashes, from which no key can be worked out.
    pub fn tenant_with_key(&self, key: &[u8]) -> Option<&Arc<Tenant>> {
        self.tenants.get(&key_hash(key))
    }

    pub(crate) fn is_admin_key(&self, key: &[u8]) -> bool {
        self.admin.is_some_and(|hash| hash.ct_eq(&key_hash(key)).into())
    }
}
