//! Tenants: who may call, and how much.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::accounts::Holder;
use crate::collect::InsertEach;
use crate::config::document::{self, Document, Period};
use crate::config::error::{ConfigError, require};
use crate::config::routes::require_prices;
use crate::config::secrets::KeyHash;
use crate::config::values::checks::{self, positive};
use crate::config::values::units::Count;
use crate::config::{NanoUsd, Route, WILDCARD};

/// A team and a target have their limits in this form too.
#[derive(Debug, Default)]
pub struct Tenant {
    /// That of its account.
    pub name: String,
    pub(crate) key_env: Option<String>,
    /// From `key_sha256`. There are several while one key replaces another.
    pub(crate) key_hashes: Vec<KeyHash>,
    pub(crate) team: Option<Arc<Tenant>>,
    /// In Unix milliseconds.
    pub expires: Option<u64>,
    /// `None` allows every route.
    pub(crate) routes: Option<Vec<String>>,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) budget: Option<Budget>,
}

impl Tenant {
    pub(crate) fn holder(&self) -> Holder<'_> {
        Holder::of(&self.name)
    }

    pub(crate) fn team_name(&self) -> Option<&str> {
        self.team.as_ref().map(|team| team.holder().name())
    }

    /// Its own limits, and then its team's.
    pub(crate) fn with_team(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.team.as_deref())
    }

    /// Whether it has a rate or a budget of its own.
    pub(crate) fn has_limits(&self) -> bool {
        self.requests_per_minute.or(self.tokens_per_minute).is_some() || self.budget.is_some()
    }

    pub(crate) fn is_under_budget(&self) -> bool {
        self.with_team().any(|limits| limits.budget.is_some())
    }

    pub(crate) fn is_under_token_rate(&self) -> bool {
        self.with_team().any(|limits| limits.tokens_per_minute.is_some())
    }

    pub(crate) fn may_use(&self, route: &str) -> bool {
        self.barred_by(route).is_none()
    }

    /// Whose list of routes lacks this one.
    pub(crate) fn barred_by(&self, route: &str) -> Option<Holder<'_>> {
        let lacks = |allowed: &Vec<String>| !allowed.iter().any(|name| name == route);
        self.with_team().find(|limits| limits.routes.as_ref().is_some_and(lacks)).map(Self::holder)
    }

    pub(super) fn allow(
        &mut self,
        written: &Option<Vec<String>>,
        routes: &BTreeMap<String, Arc<Route>>,
    ) -> Result<(), ConfigError> {
        if let Some(unknown) = written.iter().flatten().find(|route| !routes.contains_key(*route)) {
            let field = format!("{}.routes", self.holder().field());
            return Err(ConfigError::unknown(field, "route", unknown, routes.keys()));
        }
        self.routes.clone_from(written);
        Ok(())
    }
}

pub(crate) fn limits(
    holder: Holder,
    [requests, tokens]: [Option<Count>; 2],
    budget: &Option<document::BudgetSpec>,
) -> Result<Tenant, ConfigError> {
    let at = holder.field();
    Ok(Tenant {
        name: holder.account(),
        requests_per_minute: positive(&format!("{at}.requests_per_minute"), requests)?,
        tokens_per_minute: positive(&format!("{at}.tokens_per_minute"), tokens)?,
        budget: budget.as_ref().map(|budget| Budget { limit: budget.usd.0, per: budget.per }),
        ..Tenant::default()
    })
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
    teams: &BTreeMap<String, Arc<Tenant>>,
    routes: &BTreeMap<String, Arc<Route>>,
) -> Result<BTreeMap<String, Arc<Tenant>>, ConfigError> {
    let named_by_filter = document.tenant_from.is_some();
    let listed = &document.tenants.0;
    require(!named_by_filter || !listed.is_empty(), "tenant_from", "needs tenants; {\"*\": {}} admits every name")?;
    let has_members = teams.is_empty() || !listed.is_empty();
    require(has_members, "teams", "limit nobody without tenants; add some, each with a `team`")?;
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
        let team_named = |team: &String| {
            teams
                .get(team)
                .cloned()
                .ok_or_else(|| ConfigError::unknown(format!("{at}.team"), "team", team, teams.keys()))
        };
        let mut tenant = Tenant {
            key_env: checks::variable(&format!("{at}.key_env"), &written.key_env)?,
            key_hashes: key_hashes(&at, written.key_sha256.as_ref())?,
            team: written.team.as_ref().map(team_named).transpose()?,
            expires: written.expires.as_ref().map(|text| expiry(&at, text)).transpose()?,
            ..limits(Holder::Tenant(name), [written.requests_per_minute, written.tokens_per_minute], &written.budget)?
        };
        tenant.allow(&written.routes, routes)?;
        if let Some(budgeted) = tenant.with_team().find(|limits| limits.budget.is_some()) {
            let field = format!("{}.budget", budgeted.holder().field());
            for route in routes.values().filter(|route| tenant.may_use(&route.name)) {
                require_prices(&field, &route.name, &route.targets)?;
            }
        }
        Ok((name.clone(), Arc::new(tenant)))
    };
    listed.iter().map(tenant).try_insert_each()
}

/// A date is its first instant.
fn expiry(at: &str, written: &str) -> Result<u64, ConfigError> {
    let text = written.trim();
    let instant = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
    let problem = || format!("{text:?} is not a date or a time; write 2027-03-31 or 2027-03-31T17:00:00+02:00");
    let instant = instant.map_err(|_| ConfigError::new(format!("{at}.expires"), problem()))?;
    Ok(u64::try_from(instant.as_millisecond()).unwrap_or(0))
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
