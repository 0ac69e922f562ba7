//! A whole configuration, with every default filled in and every name resolved.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::{cors, headers, mount, teams, tenants};
use super::document::Document;
use super::values::checks;
use super::{
    Alerts, ConfigError, Conversations, Endpoint, Fleet, Limits, Mount, Placement, Provider, Proxy, Rendered, Route,
    Target, Tenant, TenantFrom, WILDCARD, alerts, conversations, limits, namespace, providers, routes, targets,
};

#[derive(Debug)]
pub struct Config {
    pub providers: BTreeMap<String, Arc<Provider>>,
    /// Whether any of them takes the client's own key.
    pub(crate) takes_clients_keys: bool,
    pub targets: BTreeMap<String, Arc<Target>>,
    pub routes: BTreeMap<String, Arc<Route>>,
    /// Those whose names end in `*`, the longest first.
    prefix_routes: Vec<Arc<Route>>,
    pub tenants: BTreeMap<String, Arc<Tenant>>,
    pub(crate) teams: BTreeMap<String, Arc<Tenant>>,
    pub tenant_from: Option<TenantFrom>,
    /// In lower case.
    pub(crate) forward_headers: Vec<String>,
    pub mount: Mount,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) admin_key_env: Option<String>,
    pub alerts: Alerts,
    pub fleet: Option<Fleet>,
    /// `None` is off.
    pub(crate) conversations: Option<Conversations>,
    pub limits: Limits,
    pub proxy: Option<Proxy>,
    pub namespace: Option<String>,
    /// Where spans go.
    pub collector: Option<Endpoint>,
    /// Absent where the Envoy configuration was written by hand.
    pub(crate) rendered: Option<Rendered>,
}

impl Config {
    pub(super) fn resolve(document: &Document) -> Result<Self, ConfigError> {
        let providers = providers::resolve(document)?;
        let targets = targets::resolve(document, &providers)?;
        let routes = routes::resolve(document, &targets)?;
        let mut prefix_routes: Vec<_> = routes.values().filter(|route| route.prefix().is_some()).cloned().collect();
        prefix_routes.sort_by_key(|route| Reverse(route.name.len()));
        let teams = teams::resolve(document, &routes)?;
        Ok(Self {
            prefix_routes,
            takes_clients_keys: providers.values().any(|provider| provider.takes_clients_key()),
            tenants: tenants::resolve(document, &teams, &routes)?,
            teams,
            tenant_from: document.tenant_from.as_ref().map(tenants::tenant_from).transpose()?,
            forward_headers: headers::forward_headers(&document.forward_headers)?,
            mount: mount::resolve(&document.mount)?,
            cors_origins: cors::origins(document)?,
            admin_key_env: checks::variable("admin_key_env", &document.admin_key_env)?,
            alerts: alerts::resolve(&document.alerts)?,
            fleet: document.fleet.as_ref().map(Fleet::resolve).transpose()?,
            conversations: conversations::resolve(document)?,
            limits: limits::resolve(document)?,
            namespace: document.namespace.as_deref().map(namespace::resolve).transpose()?,
            proxy: Proxy::shared(document)?,
            collector: document.tracing.collector()?,
            rendered: document.rendered.clone(),
            providers,
            targets,
            routes,
        })
    }

    pub(crate) fn placement(&self) -> Placement {
        self.rendered.as_ref().map_or(Placement::DropIn, |rendered| rendered.placement)
    }

    /// The route that a client's `model` takes.
    pub fn route_for(&self, model: Option<&str>) -> Option<&Arc<Route>> {
        let model = model.unwrap_or_default();
        let takes = |route: &&Arc<Route>| route.prefix().is_some_and(|prefix| model.starts_with(prefix));
        self.routes.get(model).or_else(|| self.prefix_routes.iter().find(takes))
    }

    pub(crate) fn has_several_tenants(&self) -> bool {
        self.tenants.len() > 1 || self.tenants.contains_key(WILDCARD)
    }

    pub fn has_tenants(&self) -> bool {
        !self.tenants.is_empty()
    }
}
