//! The HTTP proxy through which the gateway connects, with CONNECT.

use crate::config::document::{Document, ProviderSpec};
use crate::config::error::{ConfigError, require};
use crate::config::resolved::Config;
use crate::config::values::checks;
use crate::config::values::endpoint::Endpoint;

#[derive(Clone, Debug)]
pub struct Proxy {
    pub endpoint: Endpoint,
    /// The variable that holds `USER:PASSWORD`.
    pub login_env: Option<String>,
}

impl Proxy {
    /// `prefix` is empty, or ends with a dot.
    fn resolve(prefix: &str, url: &Option<String>, login_env: &Option<String>) -> Result<Option<Self>, ConfigError> {
        let field = format!("{prefix}proxy");
        let login_field = format!("{prefix}proxy_login_env");
        require(url.is_some() || login_env.is_none(), &login_field, "needs a proxy beside it")?;
        let Some(url) = url else { return Ok(None) };
        let problem = "cannot hold a login; put USER:PASSWORD in a variable, and name that in proxy_login_env";
        require(!url.contains('@'), &field, problem)?;
        // People copy the value of HTTPS_PROXY, which often has no scheme.
        let whole = if url.contains("://") { url.clone() } else { format!("http://{}", url.trim()) };
        let endpoint = Endpoint::parse(&whole).ok().filter(|it| it.path.len() <= 1 && it.query.is_none());
        let form = || ConfigError::new(field, "write the URL of an HTTP proxy, such as http://proxy.example:3128");
        Ok(Some(Self { endpoint: endpoint.ok_or_else(form)?, login_env: checks::variable(&login_field, login_env)? }))
    }

    pub(crate) fn shared(document: &Document) -> Result<Option<Self>, ConfigError> {
        Self::resolve("", &document.proxy, &document.proxy_login_env)
    }

    /// A provider's own proxy never gets the login of the shared one.
    pub(crate) fn of_provider(at: &str, own: &ProviderSpec, document: &Document) -> Result<Option<Self>, ConfigError> {
        let resolved = Self::resolve(&format!("{at}."), &own.proxy.clone().flatten(), &own.proxy_login_env)?;
        if own.proxy.is_some() { Ok(resolved) } else { Self::shared(document) }
    }
}

impl Config {
    /// The shared proxy and each provider's, with the name of its field.
    pub fn proxies(&self) -> impl Iterator<Item = (String, &Proxy)> {
        let own =
            self.providers.values().map(|provider| (format!("providers.{}.proxy", provider.name), &provider.proxy));
        [("proxy".to_owned(), &self.proxy)].into_iter().chain(own).filter_map(|(field, it)| Some((field, it.as_ref()?)))
    }

    /// A provider that has the shared login does not repeat it.
    pub(crate) fn proxy_logins(&self) -> impl Iterator<Item = (String, &Option<String>)> {
        let shared = self.proxy.as_ref().map(|proxy| &proxy.login_env);
        let distinct = self.proxies().filter(move |(field, it)| field == "proxy" || shared != Some(&it.login_env));
        distinct.map(|(field, proxy)| (format!("{field}_login_env"), &proxy.login_env))
    }

    pub(crate) fn has_proxied_webhook(&self) -> bool {
        self.proxy.is_some() && self.alerts.webhook_url_env.is_some()
    }
}
