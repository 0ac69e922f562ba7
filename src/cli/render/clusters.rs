//! The Envoy clusters that a configuration needs.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use fusebox::config::{
    AwsSigning, Config, Endpoint, Fleet, Kind, Millis, Provider, Proxy, RedisUrl, RenderedTokenService,
};
use serde::Serialize;
use strip_bom::StripBom;
use xxhash_rust::xxh3::xxh3_64;

use crate::cli::source::environment;

/// The gateway's own clusters all start with this.
const RESERVED_PREFIX: &str = "fusebox_";
const CONNECT_TIMEOUT: Millis = 5_000;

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
    tunnel: Option<Tunnel>,
    /// It gets the filters that attempts need.
    is_provider: bool,
    is_token_service: bool,
    has_aws_events: bool,
    aws_signing: Option<AwsSigning>,
}

/// What the listener `fusebox_tunnel` is told about each connection.
#[derive(Clone, PartialEq, Serialize)]
struct Tunnel {
    /// The proxy's.
    cluster: String,
    to: String,
    login_env: Option<String>,
}

impl Cluster {
    fn new(endpoint: &Endpoint, ca_file: Option<&String>, connect_timeout: Millis) -> Result<Self> {
        let ca_file = endpoint.tls.then(|| ca_file.cloned().map_or_else(system_ca_file, Ok)).transpose()?;
        let address = endpoint.host.parse::<IpAddr>().ok();
        let host = address.map_or_else(|| endpoint.host.clone(), |address| address.to_string());
        Ok(Self {
            host,
            port: endpoint.port,
            numeric: address.is_some(),
            ca_file,
            connect_timeout,
            tunnel: None,
            is_provider: false,
            is_token_service: false,
            has_aws_events: false,
            aws_signing: None,
        })
    }

    /// Its name starts with `group` and follows from its settings, so that a reload never changes the cluster.
    fn add_to(self, all: &mut Clusters, group: &str) -> Result<String> {
        let name = format!("{group}_{:08x}", xxh3_64(&serde_json::to_vec(&self)?) as u32);
        all.insert(name.clone(), self);
        Ok(name)
    }

    /// Adds the proxy's own cluster to `all`.
    fn through(self, proxy: Option<&Proxy>, group: &str, all: &mut Clusters) -> Result<Self> {
        let Some(Proxy { endpoint, login_env, .. }) = proxy else { return Ok(self) };
        let cluster = Self::new(endpoint, None, self.connect_timeout)?.add_to(all, group)?;
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let to = format!("{host}:{}", self.port);
        Ok(Self { tunnel: Some(Tunnel { cluster, to, login_env: login_env.clone() }), ..self })
    }

    pub fn ca_file(&self) -> Option<&str> {
        self.ca_file.as_deref()
    }
}

fn system_ca_file() -> Result<String> {
    let file = openssl_probe::probe().cert_file;
    let file = file.context("this system has no CA bundle; install ca-certificates, or set SSL_CERT_FILE")?;
    Ok(file.to_string_lossy().into_owned())
}

/// With the clusters of their proxies and token services.
pub fn of_providers(config: &Config) -> Result<Clusters> {
    let mut clusters = Clusters::new();
    for provider in config.providers.values() {
        let at = format!("providers.{}", provider.name);
        let name = &provider.cluster;
        ensure!(
            !name.starts_with(RESERVED_PREFIX),
            "{at}.cluster: names that start with {RESERVED_PREFIX} are the gateway's own; choose another than {name:?}"
        );
        let cluster = Cluster::new(&provider.endpoint, provider.ca_file.as_ref(), provider.connect_timeout)
            .and_then(|cluster| cluster.through(provider.proxy.as_ref(), "fusebox_proxy", &mut clusters))
            .with_context(|| format!("{at}.base_url"))?;
        let cluster = Cluster {
            is_provider: true,
            has_aws_events: provider.kind == Kind::Bedrock,
            aws_signing: provider.aws_signing().cloned(),
            ..cluster
        };
        add_token_service(provider, &mut clusters)?;
        ensure!(
            *clusters.entry(name.clone()).or_insert_with(|| cluster.clone()) == cluster,
            "{at}.cluster: another provider uses {name:?} with a different address, proxy, auth, ca_file or timeouts.connect; \
             give each its own cluster"
        );
    }
    Ok(clusters)
}

/// `None` for a provider without one.
pub fn add_token_service(provider: &Provider, clusters: &mut Clusters) -> Result<Option<RenderedTokenService>> {
    let Some(service) = provider.token_service() else { return Ok(None) };
    // The file may exist only where Envoy runs. Nearly every one names Google's usual URL.
    let from_file = service.url_from_file.as_ref().and_then(|path| {
        let text = fs::read_to_string(path).ok()?;
        let account: serde_json::Value = serde_json::from_str(text.strip_bom()).ok()?;
        Endpoint::parse(account.get("token_uri")?.as_str()?).ok()
    });
    let endpoint = from_file.as_ref().unwrap_or(&service.endpoint);
    let proxy = provider.proxy.as_ref().filter(|_| !service.is_local());
    let cluster = Cluster::new(endpoint, None, CONNECT_TIMEOUT)?.through(proxy, "fusebox_proxy", clusters)?;
    let cluster = Cluster { is_token_service: true, ..cluster }.add_to(clusters, "fusebox_token")?;
    Ok(Some(RenderedTokenService { url: endpoint.url(), cluster }))
}

/// Only the URL's origin is used: its path is usually the secret.
pub fn of_alerts(config: &Config) -> Result<Clusters> {
    let clusters = |variable: &String| {
        let url = environment(variable)
            .with_context(|| format!("set {variable}: Envoy needs a cluster for the webhook's host"))?;
        let endpoint = Endpoint::parse(&url).map_err(|problem| anyhow!(problem))?;
        let mut clusters = Clusters::new();
        let cluster = Cluster::new(&endpoint, None, CONNECT_TIMEOUT)?;
        let cluster = cluster.through(config.proxy.as_ref(), "fusebox_alerts_proxy", &mut clusters)?;
        clusters.insert("fusebox_alerts".to_owned(), cluster);
        anyhow::Ok(clusters)
    };
    config.alerts.webhook_url_env.as_ref().map_or(Ok(Clusters::new()), clusters).context("alerts.webhook_url_env")
}

pub fn of_collector(config: &Config) -> Result<Option<Cluster>> {
    let cluster = config.collector.as_ref().map(|endpoint| Cluster::new(endpoint, None, CONNECT_TIMEOUT));
    cluster.transpose().context("tracing.otlp_url")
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
