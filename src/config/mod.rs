//! The plugin JSON, parsed and validated once, with every default filled in and every name resolved.

mod access;
mod checks;
pub mod document;
mod endpoint;
mod error;
mod fleet;
mod protobuf;
mod rendered;
mod routing;
mod secrets;
mod units;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use access::{Alerts, Budget, Limits, Mount, SpendAlert, Tenant, TenantFrom};
pub use document::{AlertFormat, Api, Fault, Kind, Params, Period, Placement, Rendered, Resume, Strategy};
pub use endpoint::Endpoint;
pub use error::ConfigError;
pub use fleet::{Fleet, RedisUrl};
pub use routing::{BreakerSettings, FailureRule, Price, Provider, Route, Stop, Target, Timeouts};
pub use secrets::{Secrets, key_hash};
pub use units::{Millis, Nanos, Share, usd_text, usd_to_nanos};

/// The route for models that name no other, and the tenant for names that are not listed.
pub const WILDCARD: &str = "*";

#[derive(Debug)]
pub struct Config {
    pub providers: BTreeMap<String, Arc<Provider>>,
    pub targets: BTreeMap<String, Arc<Target>>,
    pub routes: BTreeMap<String, Arc<Route>>,
    pub tenants: BTreeMap<String, Arc<Tenant>>,
    pub tenant_from: Option<TenantFrom>,
    /// In lower case.
    pub forward_headers: Vec<String>,
    pub mount: Mount,
    pub admin_key_env: Option<String>,
    pub alerts: Alerts,
    pub fleet: Option<Fleet>,
    pub limits: Limits,
    /// Absent where the Envoy configuration was written by hand.
    pub rendered: Option<Rendered>,
}

impl Config {
    /// What Envoy gives a plugin: JSON text, or a `Struct`.
    pub fn from_envoy(bytes: &[u8]) -> Result<Self, ConfigError> {
        protobuf::parse_struct(bytes).unwrap_or_else(|| Self::parse(bytes))
    }

    pub fn parse(json: &[u8]) -> Result<Self, ConfigError> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let text = str::from_utf8(json)
            .map_err(|error| ConfigError::new("", format!("the configuration must be saved as UTF-8: {error}")))?;
        error::require(!text.trim().is_empty(), "", "the configuration is empty")?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let document =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| ConfigError::from_serde(&error, text))?;
        reader.end().map_err(|error| ConfigError::new("", format!("not valid JSON: {error}")))?;
        let config = Self::resolve(&document)?;
        config.check_rendered()?;
        Ok(config)
    }

    fn resolve(document: &document::Document) -> Result<Self, ConfigError> {
        let providers = routing::providers(document)?;
        let targets = routing::targets(document, &providers)?;
        let routes = routing::routes(document, &targets)?;
        Ok(Self {
            tenants: access::tenants(document, &routes)?,
            tenant_from: document.tenant_from.as_ref().map(access::tenant_from).transpose()?,
            forward_headers: access::forward_headers(&document.forward_headers)?,
            mount: access::mount(&document.mount)?,
            admin_key_env: checks::variable("admin_key_env", &document.admin_key_env)?,
            alerts: access::alerts(&document.alerts)?,
            fleet: document.fleet.as_ref().map(Fleet::resolve).transpose()?,
            limits: access::limits(&document.limits)?,
            rendered: document.rendered.clone(),
            providers,
            targets,
            routes,
        })
    }

    pub fn placement(&self) -> Placement {
        self.rendered.as_ref().map_or(Placement::DropIn, |rendered| rendered.placement)
    }

    /// The route that a client's `model` takes.
    pub fn route_for(&self, model: Option<&str>) -> Option<&Arc<Route>> {
        model.and_then(|model| self.routes.get(model)).or_else(|| self.routes.get(WILDCARD))
    }

    pub fn has_tenants(&self) -> bool {
        !self.tenants.is_empty()
    }
}
