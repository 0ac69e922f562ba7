//! `fusebox render`: prints the Envoy configuration for a file.

use std::path::PathBuf;

use anyhow::Result;

use super::certificates::SecretFeed;
use super::{RenderPlan, Site};
use crate::cli::io::{print, say};
use crate::cli::source::{ConfigFile, proxy};

#[derive(clap::Args)]
pub struct RenderOptions {
    /// The configuration, in JSON or YAML
    file: PathBuf,
    /// Print only the parts to paste into an existing Envoy configuration
    #[arg(long, conflicts_with_all = ["listen", "admin", "envoy_admin", "tls_cert"])]
    drop_in: bool,
    /// With `=false`, leave out the internal listeners, without which fewer faults are rescued
    #[arg(long, requires = "drop_in", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    with_listeners: Option<bool>,
    /// Write small files here, through which Envoy follows renewed certificates and CA bundles
    #[arg(long, value_name = "DIR")]
    sds_dir: Option<PathBuf>,
    #[command(flatten)]
    site: Site,
}

pub fn render(options: &RenderOptions) -> Result<()> {
    let site = &options.site;
    let source = ConfigFile::read(&options.file)?;
    site.check_exposure(&source.config)?;
    if !site.forgets_spend() {
        let remedy = "a rendered Envoy has no state file, so add a fleet, use `fusebox run`, \
                      or accept that with --state-dir off";
        source.config.check_needs_no_state(remedy)?;
    }
    let plan = RenderPlan::new(&source, site, options.sds_dir.as_ref().map(std::path::absolute).transpose()?)?;
    plan.secret_feeds(&source, false)?.values().try_for_each(SecretFeed::write)?;
    let with_listeners = options.with_listeners.unwrap_or(true);
    let text = if options.drop_in { plan.drop_in(&source, with_listeners)? } else { plan.whole(&source)? };
    notes(options, &source).for_each(|note| say(format!("note: {note}")));
    print(&text)
}

fn notes(options: &RenderOptions, source: &ConfigFile) -> impl Iterator<Item = &'static str> {
    let site = &options.site;
    let notes = [
        (
            options.drop_in && !site.allow_anonymous && !source.config.has_tenants(),
            "with no tenants, the gateway will answer only on loopback; \
             if a filter of yours checks callers, pass --allow-anonymous",
        ),
        (site.state_dir.is_some() && !site.forgets_spend(), "only `fusebox run` keeps state in --state-dir"),
        (
            proxy::of_environment().is_some() && source.config.proxies().next().is_none(),
            "HTTPS_PROXY is set, but a rendered Envoy ignores it; to use a proxy, set \"proxy\"",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}
