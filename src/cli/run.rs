//! `fusebox run`: starts the gateway, follows its file, and drains it on a signal.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::gateway::RunningGateway;
pub use super::gateway::{Launch, RunningGateway as Gateway};
use super::io::say;
use super::models::retirement;
use super::render::Site;
use super::source::ConfigFile;
use super::watched::Watched;
use super::{address, demo, state};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct RunOptions {
    /// The configuration, in JSON or YAML
    file: PathBuf,
    #[command(flatten)]
    site: Site,
    #[command(flatten)]
    launch: Launch,
    /// How long requests in flight may take to finish after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
    /// Also serve a demo provider at each base_url that is plain HTTP on a loopback address
    #[arg(long)]
    demo_providers: bool,
}

pub fn run(options: &RunOptions) -> Result<()> {
    let mut file = Watched::new(&options.file);
    let source = ConfigFile::read(&options.file)?.behind_proxy()?;
    let site = if options.demo_providers { options.site.clone().without_state() } else { options.site.clone() };
    site.check_exposure(&source.config)?;
    for note in retirement::notes(&source.config) {
        say(format!("note: {note}"));
    }
    let stop = flag_on(&[SIGTERM, SIGINT])?;
    let reread = flag_on(&[SIGHUP])?;
    let reopen = flag_on(&[SIGUSR1])?;
    let stopping = || stop.load(Ordering::Relaxed);
    let demo_providers = if options.demo_providers { demo::serve_providers_of(&source.config)? } else { Vec::new() };
    let patience = state::Patience { drain_timeout: options.drain_timeout, interrupted: &stopping };
    let open_state = || state::open(&site, &options.file, &source.config, &patience);
    let mut gateway = RunningGateway::start_with_state(&source, &site, &options.launch, open_state, stopping)?;
    if stopping() {
        return Ok(());
    }

    let scheme = if options.site.tls_cert.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}{}", address::reachable(options.site.listen), source.config.mount.prefix);
    say(format!("serving {url}/v1, with stats on {}", options.site.admin));
    if let Some(first) = demo_providers.first() {
        say(demo::requests_to_try(&url, *first));
    }
    let mut last_problem = None;
    while !stopping() {
        gateway.envoy.ensure_running()?;
        if file.changed() | reread.swap(false, Ordering::Relaxed) {
            match reload(options, &mut gateway) {
                Ok(()) => say(format!("applied {}", options.file.display())),
                Err(error) => say(format!("refused the change, and kept the running configuration: {error:#}")),
            }
        }
        if reopen.swap(false, Ordering::Relaxed) {
            say(gateway
                .envoy
                .reopen_logs()
                .map_or_else(|it| format!("{it:#}"), |()| "reopened the access log".to_owned()));
        }
        let problem = gateway.maintain().err().map(|error| format!("{error:#}"));
        problem.iter().filter(|_| problem != last_problem).for_each(say);
        last_problem = problem;
        sleep(POLL);
    }

    stop.store(false, Ordering::Relaxed);
    say("draining; a second signal stops at once");
    let finished = gateway.drain(options.drain_timeout, stopping)?;
    drop(gateway);
    say(if finished { "stopped" } else { "stopped with requests in flight" });
    Ok(())
}

fn reload(options: &RunOptions, gateway: &mut RunningGateway) -> Result<()> {
    gateway.apply(&ConfigFile::read(&options.file)?.behind_proxy()?)
}

fn flag_on(signals: &[i32]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in signals {
        signal_hook::flag::register(*signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}
