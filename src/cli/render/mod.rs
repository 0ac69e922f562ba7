//! Turns a plugin configuration into Envoy's.

pub mod certificates;
pub mod clusters;
pub mod command;
mod site;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fusebox::api::headers::ORIGIN_HEADERS;
use fusebox::config::{Callers, Config, Endpoint, Millis, Placement, Rendered, RenderedRedis, RenderedState};
use serde::Serialize;
use serde_json::json;

use super::source::ConfigFile;
use super::{address, module};
use clusters::{Cluster, Clusters};
pub use site::Site;

/// All that `--admin` serves.
const ADMIN_PATHS: [&str; 3] = ["/stats", "/stats/prometheus", "/ready"];

/// The settings that hold for the life of an Envoy process.
#[derive(Serialize)]
pub struct RenderPlan {
    listen: Socket,
    admin: Socket,
    admin_paths: [&'static str; 3],
    /// Opens the rest of Envoy's admin interface to `fusebox run`.
    pub admin_key: Option<String>,
    envoy_admin: Option<Socket>,
    allow_anonymous: bool,
    /// Those of the configuration in force.
    pub callers: Callers,
    forgets_spend: bool,
    tls_cert: Option<String>,
    tls_key: Option<String>,
    /// Where the files lie through which Envoy follows certificates. Without it, they are read once.
    sds_dir: Option<PathBuf>,
    access_log: String,
    pub module: PathBuf,
    variables: BTreeSet<String>,
    /// Under `fusebox run` the listener is always there, and its list of files changes live.
    reads_files: bool,
    files: BTreeSet<String>,
    buffer_bytes: usize,
    idle_timeout: Millis,
    /// The webhook's cluster, and that of its proxy.
    alerts: Clusters,
    has_proxy: bool,
    has_proxy_login: bool,
    origin_headers: &'static [&'static str],
    redis: Option<Cluster>,
    fleet_prefix: Option<String>,
    namespace: Option<String>,
    otlp_url: Option<String>,
    collector: Option<Cluster>,
    pub state: Option<StateLink>,
}

/// How the module sends its state to `fusebox run`, and the state from which it starts.
#[derive(Clone, Serialize)]
pub struct StateLink {
    pub port: u16,
    pub token: String,
    pub saved: Option<String>,
}

#[derive(Serialize)]
struct Socket {
    host: String,
    /// Where a client on this machine reaches it.
    reached_at: String,
    port: u16,
}

impl From<SocketAddr> for Socket {
    fn from(address: SocketAddr) -> Self {
        let reached_at = address::reachable(address).ip().to_string();
        Self { host: address.ip().to_string(), reached_at, port: address.port() }
    }
}

fn has_proxy_login(config: &Config) -> bool {
    config.proxies().any(|(_, proxy)| proxy.login_env.is_some())
}

impl RenderPlan {
    pub fn new(source: &ConfigFile, site: &Site, sds_dir: Option<PathBuf>) -> Result<Self> {
        let config = &source.config;
        Ok(Self {
            listen: site.listen.into(),
            admin: site.admin.into(),
            admin_paths: ADMIN_PATHS,
            admin_key: None,
            envoy_admin: site.envoy_admin.map(Socket::from),
            allow_anonymous: site.allow_anonymous,
            callers: config.callers(),
            forgets_spend: site.forgets_spend(),
            tls_cert: site.tls_cert.clone(),
            tls_key: site.tls_key.clone(),
            sds_dir,
            access_log: site.access_log.clone(),
            module: module::locate(site.module.as_deref())?,
            variables: source.variables(),
            reads_files: config.needs_files_listener(),
            files: source.secret_files(),
            buffer_bytes: config.limits.envoy_buffer_bytes(),
            idle_timeout: config.envoy_idle_timeout(),
            alerts: clusters::of_alerts(config)?,
            has_proxy: config.proxies().next().is_some(),
            has_proxy_login: has_proxy_login(config),
            origin_headers: ORIGIN_HEADERS,
            redis: clusters::of_fleet(config)?,
            fleet_prefix: config.fleet.as_ref().map(|fleet| fleet.prefix.clone()),
            namespace: config.namespace.clone(),
            otlp_url: config.collector.as_ref().map(Endpoint::url),
            collector: clusters::of_collector(config)?,
            state: None,
        })
    }

    /// Says why a running Envoy cannot take this configuration, if it cannot.
    pub fn check_reload(&self, config: &Config) -> Result<()> {
        if !self.allow_anonymous {
            config.check_callers(self.callers, "if you mean that, restart, with --allow-anonymous beyond loopback")?;
        }
        // A fleet's spend is not in the state file.
        if !self.forgets_spend && (self.state.is_none() || self.redis.is_some()) {
            config.check_needs_no_state("restart, with a --state-dir that this user can write")?;
        }
        for (field, variable) in config.variables() {
            ensure!(self.variables.contains(variable), "{field}: the new variable {variable} needs a restart");
        }
        config.check_fit(self.buffer_bytes as u64, self.idle_timeout, "this needs a restart")?;
        let alerts = clusters::of_alerts(config)?;
        ensure!(
            alerts.is_empty() || alerts == self.alerts,
            "alerts.webhook_url_env: another host needs a restart, as does another proxy"
        );
        ensure!(self.has_proxy_login || !has_proxy_login(config), "proxy_login_env: the first one needs a restart");
        let otlp_url = config.collector.as_ref().map(Endpoint::url);
        ensure!(otlp_url == self.otlp_url, "tracing.otlp_url: a change needs a restart");
        let redis = clusters::of_fleet(config)?;
        ensure!(redis.is_none() || redis == self.redis, "fleet: another server or ca_file needs a restart");
        // The instance would take the other fleet for its own after a loss of data, and fill it with its totals.
        let keeps_prefix = config.fleet.as_ref().is_none_or(|fleet| Some(&fleet.prefix) == self.fleet_prefix.as_ref());
        ensure!(keeps_prefix, "fleet.prefix: joining another fleet needs a restart");
        ensure!(
            config.namespace == self.namespace,
            "namespace: another one starts with no spend, so it needs a restart"
        );
        Ok(())
    }

    /// One file with everything in it.
    pub fn whole(&self, source: &ConfigFile) -> Result<String> {
        let plugin = self.plugin_json(source, Placement::Full, true, &BTreeMap::new())?;
        let clusters = clusters::of_providers(&source.config)?;
        yaml::fill("envoy", json!({ "plan": self, "plugin": plugin, "clusters": clusters, "live": null }))
    }

    pub fn drop_in(&self, source: &ConfigFile, with_listeners: bool) -> Result<String> {
        ensure!(
            with_listeners || self.otlp_url.is_none(),
            "tracing.otlp_url: an attempt's span needs the listeners; leave out --with-listeners=false"
        );
        let plugin = self.plugin_json(source, Placement::DropIn, with_listeners, &BTreeMap::new())?;
        let clusters = clusters::of_providers(&source.config)?;
        let prefix = &source.config.mount.prefix;
        let values = json!({
            "plan": self, "plugin": plugin, "clusters": clusters, "prefix": prefix, "with_listeners": with_listeners,
        });
        yaml::fill("drop-in", values)
    }

    /// A bootstrap that watches three files for the rest.
    pub fn live_bootstrap(&self, edge: &Path, clusters: &Path, files: &Path) -> Result<String> {
        let [edge, clusters, files] = [edge, clusters, files].map(Path::to_string_lossy);
        let live = json!({ "edge": edge, "clusters": clusters, "files": files });
        yaml::fill("envoy", json!({ "plan": self, "live": live }))
    }

    /// `renamed` maps a cluster's name in the configuration to its name in Envoy, where they differ.
    pub fn live_edge(&self, source: &ConfigFile, renamed: &BTreeMap<String, String>) -> Result<String> {
        let plugin = self.plugin_json(source, Placement::Full, true, renamed)?;
        yaml::fill("live-edge", json!({ "plan": self, "plugin": plugin }))
    }

    pub fn live_files(&self, source: &ConfigFile) -> Result<String> {
        yaml::fill("live-files", json!({ "files": source.secret_files() }))
    }

    pub fn live_clusters(&self, clusters: &Clusters) -> Result<String> {
        yaml::fill("live-clusters", json!({ "plan": self, "clusters": clusters }))
    }

    fn plugin_json(
        &self,
        source: &ConfigFile,
        placement: Placement,
        with_listeners: bool,
        renamed: &BTreeMap<String, String>,
    ) -> Result<String> {
        let config = &source.config;
        let mut rendered = Rendered::new(config, placement, with_listeners);
        // After a reload, Envoy still has the limits with which it started.
        rendered.buffer_bytes = self.buffer_bytes as u64;
        rendered.idle_timeout_ms = self.idle_timeout;
        rendered.forgets_spend = self.forgets_spend;
        if self.allow_anonymous {
            rendered.callers = Callers::Anyone;
        }
        rendered.access_log_off = self.access_log == "off";
        for (name, provider) in &config.providers {
            let Some(record) = rendered.providers.get_mut(name) else { continue };
            record.token_service = clusters::add_token_service(provider, &mut Clusters::new())?;
            record.live_cluster = renamed.get(&provider.cluster).cloned();
        }
        if let Some(url) = clusters::redis_url(config)? {
            let ca_file = config.fleet.as_ref().and_then(|fleet| fleet.ca_file.clone());
            rendered.redis = Some(RenderedRedis { server: url.server(), ca_file });
        }
        if let Some(StateLink { token, saved, .. }) = self.state.clone() {
            rendered.state = Some(RenderedState { token, saved });
        }
        source.plugin_json(&rendered)
    }
}
