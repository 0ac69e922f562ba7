//! A running gateway's operator endpoints, as the commands call them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fusebox::config::Endpoint;
use http::Method;
use serde_json::Value;
use tokio_rustls::rustls::crypto::ring;
use ureq::tls::{RootCerts, TlsConfig};

use super::io::printable;
use super::source::environment;

/// A thousand targets take about one megabyte.
const LARGEST_REPORT: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Remote {
    /// The gateway, with its mount prefix if it has one
    #[arg(default_value = "http://127.0.0.1:10000")]
    url: String,
    /// The variable that holds the admin key, where the gateway needs one
    #[arg(long, value_name = "NAME", default_value = "FUSEBOX_ADMIN_KEY")]
    admin_key_env: String,
}

impl Remote {
    /// People paste a bare address, the base URL that clients use, or the page's.
    pub fn url_of(&self, endpoint_path: &str) -> Result<String> {
        let written = &self.url;
        let whole = if written.contains("://") { written.to_owned() } else { format!("http://{}", written.trim()) };
        let Ok(endpoint) = Endpoint::parse(&whole) else {
            bail!("write the gateway's URL, such as http://127.0.0.1:10000")
        };
        let path = endpoint.path.trim_end_matches('/');
        let mount =
            ["/v1", "/fusebox", "/fusebox/status"].iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path);
        Ok(format!("{}{mount}{endpoint_path}", endpoint.origin()))
    }

    /// Returns the body of a success. Messages leave the query out.
    pub fn call(&self, method: Method, url: &str, query: &str) -> Result<String> {
        let key_variable = &self.admin_key_env;
        // Neither a proxy nor the target of a redirect should see the key.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        #[expect(deprecated, reason = "the demo provider already brings ring, which is far quicker to build")]
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring::default_provider().into());
        let config = config.tls_config(tls.root_certs(RootCerts::PlatformVerifier).build());
        let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(10))).build().into();
        let mut request =
            http::Request::builder().uri(if query.is_empty() { url.to_owned() } else { format!("{url}?{query}") });
        if method == Method::POST {
            request = request.header("content-length", "0");
        }
        if let Some(key) = environment(key_variable) {
            request = request.header("x-fusebox-admin-key", key.trim());
        }
        let unreachable = || format!("cannot read {url}");
        let request = request.method(method).body(()).with_context(unreachable)?;
        let mut reply = agent.run(request).with_context(unreachable)?;
        let body = reply.body_mut().with_config().limit(LARGEST_REPORT).read_to_string().with_context(unreachable)?;
        ensure!(reply.status() != 401, "{url} needs the admin key, and {key_variable} does not hold it");
        if !reply.status().is_success() {
            let error: Value = serde_json::from_str(&body).unwrap_or_default();
            let message = error.pointer("/error/message").and_then(Value::as_str).unwrap_or("is that the gateway?");
            bail!("{url} answered {}: {}", reply.status(), printable(message));
        }
        Ok(body)
    }
}
