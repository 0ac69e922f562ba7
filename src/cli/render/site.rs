//! The flags that `fusebox run` and `fusebox render` share.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fusebox::config::{Callers, Config};

use crate::cli::address;

const OFF: &str = "off";

/// What the command line adds to the configuration.
#[derive(Clone, clap::Args)]
pub struct Site {
    /// Where clients connect
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:10000", value_parser = address::parse)]
    pub listen: SocketAddr,
    /// Where /stats, /stats/prometheus and /ready are served, without a key
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9901", value_parser = address::parse)]
    pub admin: SocketAddr,
    /// Open Envoy's whole admin interface here. It asks for no key, and can stop Envoy or make it log keys
    #[arg(long, value_name = "HOST:PORT", value_parser = address::parse)]
    pub envoy_admin: Option<SocketAddr>,
    /// Serve clients over TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<String>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<String>,
    /// Where each request's JSON line goes: a file, `-` for standard output, or `off`
    #[arg(long, value_name = "PATH", default_value = "-")]
    pub access_log: String,
    /// The path that Envoy loads fusebox.wasm from [default: the one that came with this command]
    #[arg(long, value_name = "PATH", env = "FUSEBOX_MODULE")]
    pub module: Option<PathBuf>,
    /// Serve beyond loopback without tenants, so that anyone who can connect spends your providers' keys
    #[arg(long)]
    pub allow_anonymous: bool,
    /// Where `run` keeps spend and forced breakers across a restart. With `off`, each restart refills every budget
    /// [default: a folder for this file under ~/.local/state/fusebox]
    #[arg(long, value_name = "DIR", env = "FUSEBOX_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
}

impl Site {
    /// For the command's own requests: with no log, and no state.
    pub fn private(listen: SocketAddr, admin: SocketAddr, module: Option<PathBuf>) -> Self {
        Self {
            listen,
            admin,
            envoy_admin: None,
            tls_cert: None,
            tls_key: None,
            access_log: OFF.to_owned(),
            module,
            allow_anonymous: false,
            state_dir: None,
        }
        .without_state()
    }

    /// Keeps no state, unless a folder was named.
    pub fn without_state(self) -> Self {
        Self { state_dir: self.state_dir.or(Some(OFF.into())), ..self }
    }

    pub fn forgets_spend(&self) -> bool {
        self.state_dir.as_deref() == Some(Path::new(OFF))
    }

    /// Refuses to serve the network without tenants' keys, unless that was asked for.
    pub fn check_exposure(&self, config: &Config) -> Result<()> {
        let listen = self.listen;
        let is_meant = listen.ip().to_canonical().is_loopback() || self.allow_anonymous;
        ensure!(
            is_meant || config.callers() != Callers::Named,
            "with tenant_from, anyone who can reach {listen} can name any tenant, since this Envoy has no filter \
             that checks the name; give the tenants keys, or pass --allow-anonymous if only your proxy can connect"
        );
        ensure!(
            is_meant || config.has_tenants(),
            "with no tenants, anyone who can reach {listen} would spend your money; \
             add tenants (`fusebox key` makes a key), or pass --allow-anonymous"
        );
        Ok(())
    }
}
