//! A running gateway: Envoy, and the two watched files through which its configuration changes.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::envoy::{Envoy, Launch};
use super::roster::Roster;
use crate::cli::render::{Plan, Site, clusters};
use crate::cli::source::Source;
use crate::cli::{address, module, replace_file, say};

const START_PATIENCE: Duration = Duration::from_secs(120);
const UPDATE_PATIENCE: Duration = Duration::from_secs(60);

/// A file that Envoy watches, and the pattern of the stats that report on it.
struct Feed {
    path: PathBuf,
    stats: &'static str,
    accepted: String,
}

impl Feed {
    fn create(path: PathBuf, stats: &'static str, content: String) -> Result<Self> {
        fs::write(&path, &content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, stats, accepted: content })
    }

    /// Returns once Envoy has taken the content, or fails if it would not.
    fn publish(&mut self, envoy: &mut Envoy, content: String) -> Result<()> {
        if content == self.accepted {
            return Ok(());
        }
        let count = |envoy: &Envoy, outcome| envoy.stat(&format!(r"{}\.update_({outcome})", self.stats));
        let counts = |envoy: &Envoy| count(envoy, "success").zip(count(envoy, "rejected|failure"));
        let before = counts(envoy).context("Envoy's admin interface does not answer")?;
        replace_file(&self.path, content.as_bytes())?;
        let mut after = before;
        envoy.wait_for(UPDATE_PATIENCE, |envoy| {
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

pub struct Gateway {
    pub envoy: Envoy,
    plan: Plan,
    roster: Roster,
    edge: Feed,
    clusters: Feed,
    /// Last, so that the files outlive Envoy.
    _directory: TempDir,
}

impl Gateway {
    /// Returns once clients can connect, or `interrupted` says so.
    pub fn start(source: &Source, site: &Site, launch: &Launch, interrupted: impl Fn() -> bool) -> Result<Self> {
        check_environment(source)?;
        let plan = Plan::new(source, site)?;
        module::verify(&plan.module)?;
        check_site(site)?;

        let mut roster = Roster::default();
        let renamed = roster.enlist(&clusters::of_providers(&source.config)?, Instant::now());
        let directory = TempDir::with_prefix("fusebox-").context("cannot make a temporary directory")?;
        let file = |name| directory.path().join(name);
        let edge = plan.live_edge(source, &renamed)?;
        let edge = Feed::create(file("edge.yaml"), r"extension_config_discovery\.http_filter\.fusebox", edge)?;
        let clusters = plan.live_clusters(&roster.clusters())?;
        let clusters = Feed::create(file("clusters.yaml"), r"cluster_manager\.cds", clusters)?;
        fs::write(file("envoy.yaml"), plan.live_bootstrap(&edge.path, &clusters.path)?)?;

        let mut envoy = Envoy::start(launch, &file("envoy.yaml"), site.admin)?;
        let serving = |envoy: &Envoy| envoy.stat(r"listener_manager\.workers_started") == Some(1);
        let ready = envoy.wait_for(START_PATIENCE, |envoy| interrupted() || serving(envoy))?;
        ensure!(ready, "Envoy was not ready after {}s", START_PATIENCE.as_secs());
        // Envoy starts even when a watched file is refused, and would then fail every request.
        let refused = envoy.stat(&format!(r"({}|{})\.update_(rejected|failure)", edge.stats, clusters.stats));
        ensure!(refused.unwrap_or(0) == 0, "Envoy did not accept the configuration; its log is above");
        Ok(Self { envoy, plan, roster, edge, clusters, _directory: directory })
    }

    /// On an error the earlier configuration keeps serving.
    pub fn apply(&mut self, source: &Source) -> Result<()> {
        self.plan.admit(&source.config)?;
        check_environment(source)?;
        let mut roster = self.roster.clone();
        let renamed = roster.enlist(&clusters::of_providers(&source.config)?, Instant::now());
        // Clusters go first, and are resolved, so that the filter never names one that cannot take a call.
        self.clusters.publish(&mut self.envoy, self.plan.live_clusters(&roster.clusters())?)?;
        let warm = |envoy: &Envoy| envoy.stat(r"cluster_manager\.warming_clusters") == Some(0);
        ensure!(self.envoy.wait_for(UPDATE_PATIENCE, warm)?, "a provider's name is still being looked up");
        self.edge.publish(&mut self.envoy, self.plan.live_edge(source, &renamed)?)?;
        self.roster = roster;
        Ok(())
    }

    pub fn remove_old_clusters(&mut self) -> Result<()> {
        if self.roster.remove_expired(Instant::now()) {
            self.clusters.publish(&mut self.envoy, self.plan.live_clusters(&self.roster.clusters())?)?;
        }
        Ok(())
    }

    /// Returns whether every request finished, and was sent, before the time was up or `interrupted` said so.
    pub fn drain(&mut self, patience: Duration, interrupted: impl Fn() -> bool) -> Result<bool> {
        self.envoy.begin_drain()?;
        let idle = |envoy: &Envoy| envoy.stat(r"http\.fusebox\.downstream_(rq_active|cx_tx_bytes_buffered)") == Some(0);
        self.envoy.wait_for(patience, |envoy| interrupted() || idle(envoy))?;
        let finished = idle(&self.envoy);
        self.wait_for_fleet(interrupted)?;
        Ok(finished)
    }

    /// Lets the last requests' spend reach Redis. The first syncs to end may have begun before it was counted.
    fn wait_for_fleet(&mut self, interrupted: impl Fn() -> bool) -> Result<()> {
        const LONGEST_THREE_SYNCS: Duration = Duration::from_secs(35);
        let syncs = |envoy: &Envoy| envoy.stat(r"wasmcustom\.fusebox_fleet_syncs_total;outcome=ok;").unwrap_or(0);
        let connected = |envoy: &Envoy| envoy.stat(r"wasmcustom\.fusebox_fleet_connected") == Some(1);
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

fn check_environment(source: &Source) -> Result<()> {
    source.secrets()?;
    source.doubts().for_each(|doubt| say(format!("note: {doubt}")));
    source.unreadable_files().next().map_or(Ok(()), |problem| bail!(problem))
}

fn check_site(site: &Site) -> Result<()> {
    for (flag, file) in [("--tls-cert", &site.tls_cert), ("--tls-key", &site.tls_key)] {
        if let Some(file) = file {
            fs::read(file).with_context(|| format!("{flag}: cannot read {file}"))?;
        }
    }
    ensure!(site.listen.port() != 0 && site.admin.port() != 0, "--listen and --admin need a port other than 0");
    // Envoy binds with SO_REUSEPORT, so it would share a port with another Envoy and say nothing.
    let _both = (address::bind(site.listen, "--listen")?, address::bind(site.admin, "--admin")?);
    Ok(())
}
