//! Tenants: who may call, and how much.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::collect::InsertEach;
use crate::config::document::{self, Document, Period};
use crate::config::error::{ConfigError, require};
use crate::config::routes::require_prices;
use crate::config::secrets::KeyHash;
use crate::config::values::checks::{self, positive};
use crate::config::{NanoUsd, Route, WILDCARD};

#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    pub(crate) key_env: Option<String>,
    /// From `key_sha256`. There are several while one key replaces another.
    pub(crate) key_hashes: Vec<KeyHash>,
    /// `None` allows every route.
    pub(crate) routes: Option<Vec<String>>,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) budget: Option<Budget>,
}

impl Tenant {
    pub(crate) fn unlimited(name: String) -> Self {
        Self {
            name,
            key_env: None,
            key_hashes: Vec::new(),
            routes: None,
            requests_per_minute: None,
            tokens_per_minute: None,
            budget: None,
        }
    }

    pub(crate) fn may_use(&self, route: &str) -> bool {
        self.routes.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == route))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub limit: NanoUsd,
    pub per: Period,
}

#[derive(Debug)]
pub enum TenantFrom {
    Header(String),
    Metadata(Vec<String>),
}

pub(crate) fn resolve(
    document: &Document,
    routes: &BTreeMap<String, Arc<Route>>,
) -> Result<BTreeMap<String, Arc<Tenant>>, ConfigError> {
    let named_by_filter = document.tenant_from.is_some();
    let listed = &document.tenants.0;
    require(!named_by_filter || !listed.is_empty(), "tenant_from", "needs tenants; {\"*\": {}} admits every name")?;
    let tenant = |(name, written): (&String, &document::TenantSpec)| {
        let at = format!("tenants.{name}");
        checks::name(&at, name)?;
        require(named_by_filter || name != WILDCARD, &at, "stands for unlisted names, so it needs tenant_from")?;
        let keys = usize::from(written.key_env.is_some()) + usize::from(written.key_sha256.is_some());
        if named_by_filter {
            require(keys == 0, &at, "tenant_from names the tenant in place of a key; remove the key")?;
        } else {
            require(keys == 1, &at, "needs either key_env or key_sha256; `fusebox key` makes a key")?;
        }
        let mut allowed = written.routes.iter().flatten();
        if let Some(unknown) = allowed.find(|route| !routes.contains_key(*route)) {
            return Err(ConfigError::unknown(format!("{at}.routes"), "route", unknown, routes.keys()));
        }
        let tenant = Tenant {
            name: name.clone(),
            key_env: checks::variable(&format!("{at}.key_env"), &written.key_env)?,
            key_hashes: key_hashes(&at, written.key_sha256.as_ref())?,
            routes: written.routes.clone(),
            requests_per_minute: positive(&format!("{at}.requests_per_minute"), written.requests_per_minute)?,
            tokens_per_minute: positive(&format!("{at}.tokens_per_minute"), written.tokens_per_minute)?,
            budget: written.budget.as_ref().map(|budget| Budget { limit: budget.usd.0, per: budget.per }),
        };
        for route in routes.values().filter(|route| tenant.budget.is_some() && tenant.may_use(&route.name)) {
            require_prices(&format!("{at}.budget"), &route.name, &route.targets)?;
        }
        Ok((name.clone(), Arc::new(tenant)))
    };
    listed.iter().map(tenant).try_insert_each()
}

fn key_hashes(at: &str, written: Option<&document::OneOrSeveral>) -> Result<Vec<KeyHash>, ConfigError> {
    const FORM: &str = "must be 64 hex digits, as `fusebox key` prints them";
    let Some(written) = written else { return Ok(Vec::new()) };
    let field = format!("{at}.key_sha256");
    require(!written.as_slice().is_empty(), &field, FORM)?;
    let decode = |text: &String| hex::FromHex::from_hex(text.trim()).map_err(|_| ConfigError::new(&field, FORM));
    written.as_slice().iter().map(decode).collect()
}

pub(crate) fn tenant_from(written: &document::TenantFromSpec) -> Result<TenantFrom, ConfigError> {
    match (&written.header, &written.metadata) {
        (Some(header), None) => Ok(TenantFrom::Header(checks::header_name("tenant_from.header", header)?)),
        (None, Some(path)) => {
            require(path.len() >= 2, "tenant_from.metadata", "needs a namespace and at least one key")?;
            Ok(TenantFrom::Metadata(path.clone()))
        }
        _ => Err(ConfigError::new("tenant_from", "needs either header or metadata")),
    }
}
