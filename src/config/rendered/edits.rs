//! Refuses an edit of a field that Envoy's own settings repeat. In the plugin JSON alone it would silently do nothing.
//!
//! Dropping a provider, a variable, a file, a token service, the webhook or the fleet is allowed, since that only leaves
//! Envoy with something unused.

use super::{RENDER_AGAIN, Rendered, RenderedProvider, RenderedProxy};
use crate::config::error::require;
use crate::config::{Config, ConfigError, Kind, Provider};

fn changed(field: &str) -> ConfigError {
    let problem = format!("this also shapes Envoy's own settings, which were made for another value; {RENDER_AGAIN}");
    ConfigError::new(field, problem)
}

fn unchanged(holds: bool, field: &str) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(changed(field)) }
}

impl Config {
    pub(in crate::config) fn check_rendered(&self) -> Result<(), ConfigError> {
        let Some(made) = &self.rendered else { return Ok(()) };
        self.check_fit(made.buffer_bytes, made.idle_timeout_ms, RENDER_AGAIN)?;
        self.check_callers(made.callers, &format!("if you mean that, {RENDER_AGAIN}"))?;
        let needed = Rendered::new(self, made.placement, made.listeners);
        unchanged(needed.mount_prefix == made.mount_prefix, "mount.prefix")?;
        unchanged(needed.collector == made.collector, "tracing.otlp_url")?;
        unchanged(needed.webhook_env.is_none() || needed.webhook_env == made.webhook_env, "alerts.webhook_url_env")?;
        check_proxy("proxy", needed.proxy.as_ref(), made.proxy.as_ref())?;
        for provider in self.providers.values() {
            check_provider(provider, made)?;
        }
        for (field, variable) in self.variables() {
            unchanged(made.variables.contains(variable), &field)?;
        }
        for (field, path) in self.secret_files() {
            unchanged(made.files.contains(path), field)?;
        }
        // The server is in a variable, so `RedisUrl::for_config` checks it.
        if let Some(fleet) = &self.fleet {
            let redis = made.redis.as_ref().ok_or_else(|| changed("fleet.redis_url_env"))?;
            unchanged(fleet.ca_file == redis.ca_file, "fleet.ca_file")?;
        }
        Ok(())
    }

    /// Refuses a budget that Envoy would refill at each restart.
    pub(crate) fn check_spend_is_kept(&self) -> Result<(), ConfigError> {
        if self.rendered.as_ref().is_some_and(|rendered| rendered.forgets_spend || rendered.state.is_some()) {
            return Ok(());
        }
        let remedy = format!("add a fleet, use `fusebox run`, or to accept that, {RENDER_AGAIN} with --state-dir off");
        self.check_needs_no_state(&remedy)
    }

    /// Without `rendered`, refuses the settings that need a listener, a filter or a cluster that nobody writes by hand.
    pub(crate) fn check_unrendered(&self) -> Result<(), ConfigError> {
        const PROBLEM: &str = "needs parts of Envoy's configuration that `fusebox render` writes; use its output";
        if self.rendered.is_some() {
            return Ok(());
        }
        if let Some((field, _)) = self.secret_files().next() {
            return Err(ConfigError::new(field, PROBLEM));
        }
        require(self.collector.is_none(), "tracing.otlp_url", PROBLEM)?;
        if let Some((field, _)) = self.proxies().next() {
            return Err(ConfigError::new(field, PROBLEM));
        }
        for (name, provider) in &self.providers {
            require(provider.kind != Kind::Bedrock, &format!("providers.{name}.kind"), PROBLEM)?;
            require(provider.token_service().is_none(), &format!("providers.{name}.auth: token_url"), PROBLEM)?;
        }
        Ok(())
    }
}

fn check_provider(provider: &Provider, rendered: &Rendered) -> Result<(), ConfigError> {
    let at = format!("providers.{}", provider.name);
    let made = rendered.providers.get(&provider.name).ok_or_else(|| changed(&format!("{at}.base_url")))?;
    let needed = RenderedProvider::of(provider);
    unchanged(needed.aws_signing == made.aws_signing, &format!("{at}.auth.aws"))?;
    unchanged(needed.origin == made.origin, &format!("{at}.base_url"))?;
    unchanged(needed.aws_events == made.aws_events, &format!("{at}.kind"))?;
    unchanged(needed.ca_file == made.ca_file, &format!("{at}.ca_file"))?;
    unchanged(needed.connect_ms == made.connect_ms, &format!("{at}: timeouts.connect"))?;
    // A live name takes the place of the written one.
    unchanged(made.live_cluster.is_some() || needed.cluster == made.cluster, &format!("{at}.cluster"))?;
    check_proxy(&format!("{at}.proxy"), needed.proxy.as_ref(), made.proxy.as_ref())?;
    if let Some(service) = provider.token_service() {
        let is_same = made.token_service.as_ref().is_some_and(|made| made.url == service.endpoint.url());
        unchanged(is_same, &format!("{at}.auth: token_url"))?;
    }
    Ok(())
}

fn check_proxy(field: &str, needed: Option<&RenderedProxy>, made: Option<&RenderedProxy>) -> Result<(), ConfigError> {
    unchanged(needed.map(|proxy| &proxy.origin) == made.map(|proxy| &proxy.origin), field)?;
    unchanged(needed == made, &format!("{field}_login_env"))
}
