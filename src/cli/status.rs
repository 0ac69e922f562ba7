//! `fusebox status`: the status page, in a terminal.

mod report;
mod text;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fusebox::config::Endpoint;
use serde_json::Value;
use tokio_rustls::rustls::crypto::ring;
use ureq::tls::{RootCerts, TlsConfig};

use self::report::StatusView;
use self::text::{describe, printable};
use super::source::environment;

/// A thousand targets take about one megabyte.
const LARGEST_REPORT: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct StatusOptions {
    /// The gateway, with its mount prefix if it has one
    #[arg(default_value = "http://127.0.0.1:10000")]
    url: String,
    /// The variable that holds the admin key, where the gateway needs one
    #[arg(long, value_name = "NAME", default_value = "FUSEBOX_ADMIN_KEY")]
    admin_key_env: String,
    /// Print the gateway's JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn show(options: &StatusOptions) -> Result<()> {
    let url = status_url(&options.url)?;
    let body = fetch(&url, &options.admin_key_env)?;
    let status: StatusView = serde_json::from_str(&body).with_context(|| format!("{url} is not a gateway's status"))?;
    super::io::print(&if options.json { body } else { describe(&status) })
}

/// People paste a bare address, the base URL that clients use, or the page's.
fn status_url(written: &str) -> Result<String> {
    let whole = if written.contains("://") { written.to_owned() } else { format!("http://{}", written.trim()) };
    let Ok(endpoint) = Endpoint::parse(&whole) else {
        bail!("write the gateway's URL, such as http://127.0.0.1:10000")
    };
    let path = endpoint.path.trim_end_matches('/');
    let mount = ["/v1", "/fusebox", "/fusebox/status"].iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path);
    Ok(format!("{}{mount}/fusebox/status", endpoint.origin()))
}

fn fetch(url: &str, key_variable: &str) -> Result<String> {
    // Neither a proxy nor the target of a redirect should see the key.
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    #[expect(deprecated, reason = "the demo provider already brings ring, which is far quicker to build")]
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring::default_provider().into());
    let config = config.tls_config(tls.root_certs(RootCerts::PlatformVerifier).build());
    let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(10))).build().into();
    let mut request = agent.get(url);
    if let Some(key) = environment(key_variable) {
        request = request.header("x-fusebox-admin-key", key.trim());
    }
    let mut reply = request.call().with_context(|| format!("cannot read {url}"))?;
    let body = reply
        .body_mut()
        .with_config()
        .limit(LARGEST_REPORT)
        .read_to_string()
        .with_context(|| format!("cannot read {url}"))?;
    ensure!(reply.status() != 401, "{url} needs the admin key, and {key_variable} does not hold it");
    if !reply.status().is_success() {
        let error: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = error.pointer("/error/message").and_then(Value::as_str).unwrap_or("is that the gateway?");
        bail!("{url} answered {}: {}", reply.status(), printable(message));
    }
    Ok(body)
}
