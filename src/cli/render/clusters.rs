//! The Envoy clusters that a configuration needs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use fusebox::config::{Config, Endpoint, Fleet, Millis, RedisUrl};
use serde::Serialize;

use crate::cli::source::environment;

/// The gateway's own clusters all start with this.
const RESERVED_PREFIX: &str = "fusebox_";
const WEBHOOK_CONNECT_TIMEOUT: Millis = 5_000;

/// By name.
pub type Clusters = BTreeMap<String, Cluster>;

#[derive(Clone, PartialEq, Serialize)]
pub struct Cluster {
    host: String,
    port: u16,
    /// The host is an IP address, so it needs no DNS and cannot be sent as SNI.
    numeric: bool,
    /// Present exactly where TLS is used.
    ca_file: Option<String>,
    connect_timeout: Millis,
}

impl Cluster {
    fn new(endpoint: &Endpoint, ca_file: Option<&String>, connect_timeout: Millis) -> Result<Self> {
        let ca_file = endpoint.tls.then(|| ca_file.cloned().map_or_else(system_ca_file, Ok)).transpose()?;
        let address = endpoint.host.parse::<IpAddr>().ok();
        let host = address.map_or_else(|| endpoint.host.clone(), |address| address.to_string());
        Ok(Self { host, port: endpoint.port, numeric: address.is_some(), ca_file, connect_timeout })
    }
}

fn system_ca_file() -> Result<String> {
    let file = openssl_probe::probe().cert_file;
    let file = file.context("this system has no CA bundle; install ca-certificates, or set SSL_CERT_FILE")?;
    Ok(file.to_string_lossy().into_owned())
}

pub fn of_providers(config: &Config) -> Result<Clusters> {
    let mut clusters = Clusters::new();
    for provider in config.providers.values() {
        let (at, name) = (format!("providers.{}", provider.name), &provider.cluster);
        ensure!(
            !name.starts_with(RESERVED_PREFIX),
            "{at}.cluster: names that start with {RESERVED_PREFIX} are the gateway's own; choose another than {name:?}"
        );
        let cluster = Cluster::new(&provider.endpoint, provider.ca_file.as_ref(), provider.connect_timeout)
            .with_context(|| format!("{at}.base_url"))?;
        ensure!(
            *clusters.entry(name.clone()).or_insert_with(|| cluster.clone()) == cluster,
            "{at}.cluster: another provider uses {name:?} with a different address, ca_file or timeouts.connect; \
             give each its own cluster"
        );
    }
    Ok(clusters)
}

/// Only the URL's origin is used: its path is usually the secret.
pub fn of_alerts(config: &Config) -> Result<Option<Cluster>> {
    let cluster = |variable: &String| {
        let url = environment(variable)
            .with_context(|| format!("set {variable}: Envoy needs a cluster for the webhook's host"))?;
        Cluster::new(&Endpoint::parse(&url).map_err(|problem| anyhow!(problem))?, None, WEBHOOK_CONNECT_TIMEOUT)
    };
    config.alerts.webhook_url_env.as_ref().map(cluster).transpose().context("alerts.webhook_url_env")
}

pub fn redis_url(config: &Config) -> Result<Option<RedisUrl>> {
    let Some(variable) = config.fleet.as_ref().and_then(|fleet| fleet.redis_url_env.as_ref()) else { return Ok(None) };
    let url = environment(variable).with_context(|| {
        format!(
            "fleet.redis_url_env: set {variable}: Envoy needs a cluster for the server; the password can be left out"
        )
    })?;
    Ok(Some(RedisUrl::for_config(&url, config)?))
}

pub fn of_fleet(config: &Config) -> Result<Option<Cluster>> {
    let ca_file = config.fleet.as_ref().and_then(|fleet| fleet.ca_file.as_ref());
    let cluster = redis_url(config)?.map(|url| Cluster::new(&url.endpoint, ca_file, Fleet::TIMEOUT));
    cluster.transpose().context("fleet.redis_url_env")
}
