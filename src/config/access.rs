//! Who may call, where the filter acts, what it may hold, and whom it tells.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checks::{self, count, positive, positive_span};
use super::document::{self, AlertFormat, Document, Period};
use super::error::{ConfigError, require};
use super::routing::{Route, WILDCARD, require_prices};
use super::secrets::KeyHash;
use super::units::{Millis, NanoUsd};

const MIB: u64 = 1 << 20;
const LONGEST_NAMESPACE: usize = 64;

#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    pub key_env: Option<String>,
    /// From `key_sha256`. There are several while one key replaces another.
    pub key_hashes: Vec<KeyHash>,
    /// `None` allows every route.
    pub routes: Option<Vec<String>>,
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub budget: Option<Budget>,
}

impl Tenant {
    pub(super) fn unlimited(name: String) -> Self {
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

    pub fn may_use(&self, route: &str) -> bool {
        self.routes.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == route))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limit: NanoUsd,
    pub per: Period,
}

#[derive(Debug)]
pub enum TenantFrom {
    Header(String),
    Metadata(Vec<String>),
}

#[derive(Debug)]
pub struct Mount {
    /// In lower case; empty for all.
    pub hosts: Vec<String>,
    /// Empty, or with a leading slash and no trailing one.
    pub prefix: String,
}

#[derive(Debug)]
pub struct Alerts {
    pub webhook_url_env: Option<String>,
    pub format: AlertFormat,
    pub routing_key_env: Option<String>,
    pub open_for: Millis,
    pub spend: Option<SpendAlert>,
}

#[derive(Clone, Copy, Debug)]
pub struct SpendAlert {
    pub cost: Option<NanoUsd>,
    pub tokens: Option<u64>,
    pub window: Millis,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_request_bytes: usize,
    pub max_reply_bytes: usize,
    pub max_buffered_bytes: usize,
    /// `timeouts.upload`
    pub upload_timeout: Millis,
}

impl Limits {
    /// The largest reply that every rendered configuration has room for. Envoy turns a larger one to a callout into a reset.
    pub const MAX_REPLY_BYTES: usize = 32 << 20;
    /// Envoy's buffers are this much larger than the limits, so that the filter, and not Envoy, is the one to refuse.
    pub(crate) const BUFFER_MARGIN: usize = 4 << 20;

    /// Envoy's `request_body_buffer_limit`, which bounds paused responses too.
    pub fn envoy_buffer_bytes(&self) -> usize {
        self.max_request_bytes.max(self.max_reply_bytes).max(Self::MAX_REPLY_BYTES) + Self::BUFFER_MARGIN
    }
}

pub(super) fn tenants(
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
    listed.iter().map(tenant).collect()
}

fn key_hashes(at: &str, written: Option<&document::OneOrSeveral>) -> Result<Vec<KeyHash>, ConfigError> {
    const FORM: &str = "must be 64 hex digits, as `fusebox key` prints them";
    let Some(written) = written else { return Ok(Vec::new()) };
    let field = format!("{at}.key_sha256");
    require(!written.as_slice().is_empty(), &field, FORM)?;
    let decode = |text: &String| hex::FromHex::from_hex(text.trim()).map_err(|_| ConfigError::new(&field, FORM));
    written.as_slice().iter().map(decode).collect()
}

pub(super) fn tenant_from(written: &document::TenantFromSpec) -> Result<TenantFrom, ConfigError> {
    match (&written.header, &written.metadata) {
        (Some(header), None) => Ok(TenantFrom::Header(checks::header_name("tenant_from.header", header)?)),
        (None, Some(path)) => {
            require(path.len() >= 2, "tenant_from.metadata", "needs a namespace and at least one key")?;
            Ok(TenantFrom::Metadata(path.clone()))
        }
        _ => Err(ConfigError::new("tenant_from", "needs either header or metadata")),
    }
}

pub(super) fn forward_headers(written: &[String]) -> Result<Vec<String>, ConfigError> {
    const CREDENTIALS: [&str; 6] =
        ["authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"];
    let header = |(position, name): (usize, &String)| {
        let field = format!("forward_headers[{position}]");
        let name = checks::upstream_header_name(&field, name)?;
        require(!CREDENTIALS.contains(&name.as_str()), &field, "a client's credentials never go to a provider")?;
        Ok(name)
    };
    written.iter().enumerate().map(header).collect()
}

pub(super) fn mount(written: &document::MountSpec) -> Result<Mount, ConfigError> {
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

pub(super) fn alerts(written: &document::AlertsSpec) -> Result<Alerts, ConfigError> {
    let pagerduty = written.format == AlertFormat::Pagerduty;
    let problem = "goes with the format pagerduty: set both or neither";
    require(pagerduty == written.routing_key_env.is_some(), "alerts.routing_key_env", problem)?;
    let deliverable = written.format == AlertFormat::Json || written.webhook_url_env.is_some();
    require(deliverable, "alerts.webhook_url_env", "is needed for this format")?;
    let spend = |spend: &document::SpendAlertSpec| {
        require(spend.usd.is_some() || spend.tokens.is_some(), "alerts.spend", "needs usd, tokens or both")?;
        Ok(SpendAlert {
            cost: spend.usd.map(|usd| usd.0),
            tokens: positive("alerts.spend.tokens", spend.tokens)?,
            window: positive_span("alerts.spend.window", spend.window)?.unwrap_or(900_000),
        })
    };
    Ok(Alerts {
        webhook_url_env: checks::variable("alerts.webhook_url_env", &written.webhook_url_env)?,
        format: written.format,
        routing_key_env: checks::variable("alerts.routing_key_env", &written.routing_key_env)?,
        open_for: written.open_for.map_or(30_000, |span| span.0),
        spend: written.spend.as_ref().map(spend).transpose()?,
    })
}

/// A VM has 1 GiB, which must hold the requests and three copies of one reply.
pub(super) fn limits(document: &Document) -> Result<Limits, ConfigError> {
    let written = &document.limits;
    let held = count("limits.max_buffered_bytes", written.max_buffered_bytes, 1..=384 * MIB)?.unwrap_or(256 * MIB);
    let request = count("limits.max_request_bytes", written.max_request_bytes, 1..=128 * MIB)?;
    let request = request.unwrap_or(held.min(32 * MIB));
    require(request <= held, "limits.max_buffered_bytes", "cannot be less than max_request_bytes")?;
    let reply = count("limits.max_reply_bytes", written.max_reply_bytes, 1..=160 * MIB)?.unwrap_or(128 * MIB);
    Ok(Limits {
        max_request_bytes: request as usize,
        max_reply_bytes: reply as usize,
        max_buffered_bytes: held as usize,
        upload_timeout: positive_span("timeouts.upload", document.timeouts.upload)?.unwrap_or(60_000),
    })
}

/// A namespace ends up in keys and in stat names.
pub(super) fn namespace(written: &str) -> Result<String, ConfigError> {
    let is_plain = written.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    let problem = "write 1 to 64 letters, digits, `-`, `_` or `.`";
    require(is_plain && (1..=LONGEST_NAMESPACE).contains(&written.len()), "namespace", problem)?;
    Ok(written.to_owned())
}
