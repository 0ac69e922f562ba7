//! The proxy that `HTTPS_PROXY` and `NO_PROXY` name, which Envoy does not read by itself.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fusebox::config::Endpoint;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde_json::{Map, Value, json};

use super::{ConfigFile, environment};

/// Takes the login in the proxy's URL to Envoy, which keeps it out of every file.
const LOGIN_VARIABLE: &str = "FUSEBOX_PROXY_LOGIN";

fn in_either_case(name: &str) -> Option<String> {
    environment(&name.to_ascii_lowercase()).or_else(|| environment(name))
}

pub fn of_environment() -> Option<String> {
    in_either_case("HTTPS_PROXY")
}

impl ConfigFile {
    /// Writes the environment's proxy in wherever an `https` URL has none. A `proxy` in the file wins.
    pub fn behind_proxy(self) -> Result<Self> {
        let Some(url) = of_environment().filter(|_| self.config.proxy.is_none()) else { return Ok(self) };
        let find = |exceptions: &str, url: &str| Matcher::builder().https(url).no(exceptions).build();
        let proxy = find("", &url).intercept(&http::Uri::from_static("https://any.invalid"));
        let proxy = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https")));
        let proxy = proxy.context("HTTPS_PROXY must be the URL of an HTTP proxy, such as http://proxy.example:3128")?;
        let login = login_of(&proxy)?;
        let mut settings = Map::from_iter([("proxy".to_owned(), json!(proxy.uri().to_string()))]);
        settings.extend(login.as_ref().map(|_| ("proxy_login_env".to_owned(), json!(LOGIN_VARIABLE))));

        let no_proxy = in_either_case("NO_PROXY").unwrap_or_default();
        let is_proxied = |to: &Endpoint| {
            let matcher = find(&exceptions_at(to.port, &no_proxy), &url);
            to.origin().parse().is_ok_and(|uri| matcher.intercept(&uri).is_some())
        };
        let mut document: Map<String, Value> = serde_json::from_str(&self.text)?;
        let webhook = self.config.alerts.webhook_url_env.as_deref().and_then(environment);
        let has_proxied_webhook = webhook.and_then(|url| Endpoint::parse(&url).ok()).is_some_and(|to| is_proxied(&to));
        if has_proxied_webhook {
            document.extend(settings.clone());
        }
        for (name, provider) in &self.config.providers {
            let entry = object_at(&mut document, "providers").and_then(|providers| object_at(providers, name));
            match entry.filter(|entry| !entry.contains_key("proxy")) {
                Some(entry) if is_proxied(&provider.endpoint) => entry.extend(settings.clone()),
                Some(entry) => drop(entry.insert("proxy".to_owned(), Value::Null)),
                None => {}
            }
        }
        let mut proxied = Self::parse(&serde_json::to_vec_pretty(&document)?).context("HTTPS_PROXY")?;
        proxied.own_variables.extend(login.map(|login| (LOGIN_VARIABLE.to_owned(), login)));
        Ok(proxied)
    }
}

/// The entries that hold for this port, as the matcher reads them. It knows no ports, and its `*` is only for names.
fn exceptions_at(port: u16, no_proxy: &str) -> String {
    let port = format!(":{port}");
    let entries = no_proxy.split([',', ' ']).map(|entry| match entry.strip_suffix(&port).unwrap_or(entry) {
        "*" => "*,0.0.0.0/0,::/0",
        host => host.trim_start_matches("*.").trim_matches(['[', ']']),
    });
    entries.collect::<Vec<_>>().join(",").to_ascii_lowercase()
}

/// As `USER:PASSWORD`.
fn login_of(proxy: &Intercept) -> Result<Option<String>> {
    let Some(encoded) = proxy.basic_auth().and_then(|header| header.as_bytes().strip_prefix(b"Basic ")) else {
        return Ok(None);
    };
    Ok(Some(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?))
}

fn object_at<'o>(object: &'o mut Map<String, Value>, key: &str) -> Option<&'o mut Map<String, Value>> {
    object.entry(key).or_insert_with(|| json!({})).as_object_mut()
}
