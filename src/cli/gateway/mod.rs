//! A running gateway: Envoy, and the watched files through which its configuration changes.

mod certificates;
mod cluster_versions;
mod envoy;
mod folder;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};

use self::certificates::Certificates;
use self::cluster_versions::ClusterVersions;
pub use self::envoy::Launch;
use self::envoy::{AdminInterface, EnvoyProcess};
use self::folder::RunFolder;
use crate::cli::io::{random_hex, replace_file, say};
use crate::cli::render::{RenderPlan, Site, clusters};
use crate::cli::source::ConfigFile;
use crate::cli::state::StateReceiver;
use crate::cli::{address, module};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const UPDATE_TIMEOUT: Duration = Duration::from_secs(60);
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a worker holds its counts back.
const COUNTING_DELAY: Duration = Duration::from_millis(300);

/// A file that Envoy watches, and the pattern of the stats that report on it.
struct ConfigFeed {
    path: PathBuf,
    stats: &'static str,
    accepted: String,
}

impl ConfigFeed {
    fn create(path: PathBuf, stats: &'static str, content: String) -> Result<Self> {
        fs::write(&path, &content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, stats, accepted: content })
    }

    /// Returns once Envoy has taken the content, or fails if it would not.
    fn publish(&mut self, envoy: &mut EnvoyProcess, content: String) -> Result<()> {
        if content == self.accepted {
            return Ok(());
        }
        let count = |envoy: &EnvoyProcess, outcome| envoy.stat(&format!(r"{}\.update_({outcome})", self.stats));
        let counts = |envoy: &EnvoyProcess| count(envoy, "success").zip(count(envoy, "rejected|failure"));
        let before = counts(envoy).context("Envoy's admin interface does not answer")?;
        replace_file(&self.path, content.as_bytes())?;
        let mut after = before;
        envoy.wait_for(UPDATE_TIMEOUT, |envoy| {
            after = counts(envoy).unwrap_or(before);
            after != before
        })?;
        if after.0 == before.0 {
            // What Envoy holds is now unknown, so the next content is published whatever it is.
            self.accepted.clear();
            bail!("Envoy did not accept the change; its log is above");
        }
        self.accepted = content;
        Ok(())
    }
}

pub struct RunningGateway {
    pub envoy: EnvoyProcess,
    certificates: Certificates,
    plan: RenderPlan,
    versions: ClusterVersions,
    edge: ConfigFeed,
    clusters: ConfigFeed,
    files: ConfigFeed,
    state: Option<StateReceiver>,
    /// Last, so that the files outlive Envoy.
    folder: RunFolder,
}

impl RunningGateway {
    /// Returns once clients can connect, or `interrupted` says so.
    pub fn start(source: &ConfigFile, site: &Site, launch: &Launch, interrupted: impl Fn() -> bool) -> Result<Self> {
        Self::start_with_state(source, site, launch, || Ok(None), interrupted)
    }

    /// `open_state` is called once the other settings have been checked.
    pub fn start_with_state(
        source: &ConfigFile,
        site: &Site,
        launch: &Launch,
        open_state: impl FnOnce() -> Result<Option<StateReceiver>>,
        interrupted: impl Fn() -> bool,
    ) -> Result<Self> {
        check_environment(source)?;
        let installed = module::locate(site.module.as_deref())?;
        let folder = RunFolder::create(&installed, module::read(&installed)?)?;
        let file = |name| folder.path().join(name);
        let site = &Site { module: Some(folder.module()), ..site.clone() };
        let mut plan = RenderPlan::new(source, site, Some(folder.path().to_owned()))?;
        check_site(site)?;
        let admin =
            AdminInterface { address: address::reachable(site.envoy_admin.unwrap_or(site.admin)), key: random_hex()? };
        plan.admin_key = Some(admin.key.clone());
        let state = open_state()?;
        plan.state = state.as_ref().map(|state| state.link.clone());

        let mut versions = ClusterVersions::default();
        let renamed = versions.update(&clusters::of_providers(&source.config)?, Instant::now());
        let mut certificates = Certificates::default();
        certificates.publish(plan.secret_feeds(source, true)?)?;
        let edge = plan.live_edge(source, &renamed)?;
        let edge = ConfigFeed::create(file("edge.yaml"), r"extension_config_discovery\.http_filter\.fusebox", edge)?;
        let clusters = plan.live_clusters(&versions.clusters())?;
        let clusters = ConfigFeed::create(file("clusters.yaml"), r"cluster_manager\.cds", clusters)?;
        let files = plan.live_files(source)?;
        let files = ConfigFeed::create(file("files.yaml"), r"http\.fusebox_files\.rds\.fusebox_files", files)?;
        fs::write(file("envoy.yaml"), plan.live_bootstrap(&edge.path, &clusters.path, &files.path)?)?;

        let mut envoy = EnvoyProcess::start(launch, &file("envoy.yaml"), admin, source)?;
        let serving = |envoy: &EnvoyProcess| envoy.stat(r"listener_manager\.workers_started") == Some(1);
        let ready = envoy.wait_for(START_TIMEOUT, |envoy| interrupted() || serving(envoy))?;
        ensure!(ready, "Envoy was not ready after {}s", START_TIMEOUT.as_secs());
        // Envoy starts even when a watched file is refused, and would then fail every request.
        let refused = envoy.stat(&format!(r"({}|{}|sds\..*)\.update_(rejected|failure)", edge.stats, clusters.stats));
        ensure!(refused.unwrap_or(0) == 0, "Envoy did not accept the configuration; its log is above");
        Ok(Self { envoy, certificates, plan, versions, edge, clusters, files, state, folder })
    }

    /// For this command's own requests: on a free loopback port, which is returned, and with no log but of errors.
    pub fn start_private(source: &ConfigFile, launch: &Launch, module: Option<PathBuf>) -> Result<(Self, SocketAddr)> {
        let ports = (address::any_port()?, address::any_port()?);
        let listen = ports.0.local_addr()?;
        let admin = ports.1.local_addr()?;
        drop(ports);
        let site = Site::private(listen, admin, module);
        let launch = Launch { log_level: launch.log_level.clone().or(Some("error".to_owned())), ..launch.clone() };
        Ok((Self::start(source, &site, &launch, || false)?, listen))
    }

    /// On an error the earlier configuration keeps serving.
    pub fn apply(&mut self, source: &ConfigFile) -> Result<()> {
        self.plan.check_reload(&source.config)?;
        check_environment(source)?;
        self.folder.restore()?;
        self.folder.note_new_module();
        let mut versions = self.versions.clone();
        let renamed = versions.update(&clusters::of_providers(&source.config)?, Instant::now());
        self.certificates.publish(self.plan.secret_feeds(source, true)?)?;
        // Clusters go first, and are resolved, so that the filter never names one that cannot take a call.
        self.clusters.publish(&mut self.envoy, self.plan.live_clusters(&versions.clusters())?)?;
        let warm = |envoy: &EnvoyProcess| envoy.stat(r"cluster_manager\.warming_clusters") == Some(0);
        ensure!(self.envoy.wait_for(UPDATE_TIMEOUT, warm)?, "a provider's name is still being looked up");
        self.files.publish(&mut self.envoy, self.plan.live_files(source)?)?;
        self.edge.publish(&mut self.envoy, self.plan.live_edge(source, &renamed)?)?;
        self.versions = versions;
        self.plan.callers = source.config.callers();
        Ok(())
    }

    /// The work between changes of the configuration.
    pub fn maintain(&mut self) -> Result<()> {
        self.folder.touch();
        self.folder.ensure_present()?;
        self.certificates.follow().context("cannot pass a new certificate on")?;
        self.remove_old_clusters().context("cannot remove an unused cluster")
    }

    fn remove_old_clusters(&mut self) -> Result<()> {
        if self.versions.remove_expired(Instant::now()) {
            self.clusters.publish(&mut self.envoy, self.plan.live_clusters(&self.versions.clusters())?)?;
        }
        Ok(())
    }

    /// Returns whether every request finished, and was sent, before the time was up or `interrupted` said so.
    pub fn drain(&mut self, timeout: Duration, interrupted: impl Fn() -> bool) -> Result<bool> {
        self.state.iter().for_each(StateReceiver::begin_draining);
        self.envoy.begin_drain()?;
        // A lane may be waiting for the usage of a client that has left.
        let busy =
            r"http\.fusebox\.downstream_(rq_active|cx_tx_bytes_buffered)|http\.fusebox_lanes\.downstream_rq_active";
        let idle = |envoy: &EnvoyProcess| envoy.stat(busy) == Some(0);
        self.envoy.wait_for(timeout, |envoy| interrupted() || idle(envoy))?;
        let finished = idle(&self.envoy);
        self.wait_for_save(timeout, &interrupted)?;
        self.wait_for_fleet(&interrupted)?;
        self.wait_for_archive(interrupted)?;
        Ok(finished)
    }

    /// Lets the last requests' spend reach the state file, which the gateway before this one may still hold.
    fn wait_for_save(&mut self, drain_timeout: Duration, interrupted: impl Fn() -> bool) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        self.envoy.wait_for(drain_timeout, |_| interrupted() || state.may_write())?;
        let counted_by = (SystemTime::now() + COUNTING_DELAY).duration_since(UNIX_EPOCH)?.as_millis() as u64;
        if !self.envoy.wait_for(SAVE_TIMEOUT, |_| state.has_saved_since(counted_by))? {
            say(state.what_is_unsaved());
        }
        Ok(())
    }

    /// Lets the last requests reach the history's archive, unless that is a Redis which is away.
    fn wait_for_archive(&mut self, interrupted: impl Fn() -> bool) -> Result<()> {
        let is_archived = |envoy: &EnvoyProcess| envoy.stat(r"wasmcustom\.fusebox_history_backlog") == Some(0);
        let is_alone = |envoy: &EnvoyProcess| envoy.stat(r"wasmcustom\.fusebox_fleet_instances") == Some(0);
        let is_connected = |envoy: &EnvoyProcess| envoy.stat(r"wasmcustom\.fusebox_fleet_connected") == Some(1);
        let is_cut_off = |envoy: &EnvoyProcess| !is_alone(envoy) && !is_connected(envoy);
        if !self.envoy.wait_for(SAVE_TIMEOUT, |envoy| is_archived(envoy) || interrupted() || is_cut_off(envoy))? {
            say("the latest requests are missing from the history");
        }
        Ok(())
    }

    /// Lets the last requests' spend reach Redis. The first syncs to end may have begun before it was counted.
    fn wait_for_fleet(&mut self, interrupted: impl Fn() -> bool) -> Result<()> {
        const LONGEST_THREE_SYNCS: Duration = Duration::from_secs(35);
        let syncs =
            |envoy: &EnvoyProcess| envoy.stat(r"wasmcustom\.fusebox_fleet_syncs_total;outcome=ok;").unwrap_or(0);
        let connected = |envoy: &EnvoyProcess| envoy.stat(r"wasmcustom\.fusebox_fleet_connected") == Some(1);
        let enough = syncs(&self.envoy) + 3;
        self.envoy
            .wait_for(LONGEST_THREE_SYNCS, |envoy| interrupted() || !connected(envoy) || syncs(envoy) >= enough)?;
        let cause = if interrupted() { "stopped before a last sync" } else { "Redis was not reached" };
        let has_fleet = self.envoy.stat(r"wasmcustom\.fusebox_fleet_instances") > Some(0);
        if has_fleet && syncs(&self.envoy) < enough {
            say(format!("{cause}: the fleet will not learn of the latest spend"));
        }
        Ok(())
    }
}

fn check_environment(source: &ConfigFile) -> Result<()> {
    source.secrets()?;
    source.warnings().for_each(|warning| say(format!("note: {warning}")));
    source.unreadable_files().next().map_or(Ok(()), |problem| bail!(problem))
}

fn check_site(site: &Site) -> Result<()> {
    for (flag, file) in [("--tls-cert", &site.tls_cert), ("--tls-key", &site.tls_key)] {
        if let Some(file) = file {
            fs::read(file).with_context(|| format!("{flag}: cannot read {file}"))?;
        }
    }
    let has_ports = [site.listen, site.admin].iter().chain(&site.envoy_admin).all(|address| address.port() != 0);
    ensure!(has_ports, "--listen, --admin and --envoy-admin need a port other than 0");
    // Envoy binds with SO_REUSEPORT, so it would share a port with another Envoy and say nothing.
    let _both = (address::bind(site.listen, "--listen")?, address::bind(site.admin, "--admin")?);
    let _third = site.envoy_admin.map(|address| address::bind(address, "--envoy-admin")).transpose()?;
    Ok(())
}
