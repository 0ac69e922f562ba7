//! The fields that Envoy's own settings repeat. Editing one in the plugin JSON alone would silently do nothing.

use std::collections::BTreeMap;

use super::auth::TokenService;
use super::document::Kind;
use super::error::ConfigError;
use super::resolved::Config;
use super::units::Millis;

const RENDER_AGAIN: &str = "run `fusebox render` again";

impl Config {
    /// Recorded only when dropped in, where a route of Envoy's repeats it.
    pub const RENDERED_PREFIX: &str = "mount.prefix";

    /// Recorded where Envoy has the pipe and lanes listeners.
    pub const RENDERED_LISTENERS: (&str, &str) = ("listeners", "pipe, lanes");

    /// Recorded where `fusebox run` keeps state: the token with which the module sends it.
    pub const RENDERED_STATE_TOKEN: &str = "state.token";

    /// The state that the last run left, in JSON.
    pub const RENDERED_SAVED_STATE: &str = "state.saved";

    pub(crate) fn rendered_setting(&self, name: &str) -> Option<&str> {
        self.rendered.as_ref()?.settings.get(name).map(String::as_str)
    }

    pub(crate) fn has_pipe(&self) -> bool {
        self.rendered.as_ref().is_some_and(|rendered| rendered.settings.contains_key(Self::RENDERED_LISTENERS.0))
    }

    pub(crate) fn has_access_log(&self) -> bool {
        self.rendered.as_ref().is_none_or(|rendered| rendered.access_log != Some(false))
    }

    /// What `fusebox render` records under `rendered.settings`.
    pub fn envoy_settings(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for (name, provider) in &self.providers {
            let at = format!("providers.{name}");
            settings.insert(format!("{at}.base_url"), provider.endpoint.origin());
            settings.insert(format!("{at}.cluster"), provider.cluster.clone());
            settings.insert(format!("{at}: timeouts.connect"), format!("{}ms", provider.connect_timeout));
            settings.extend(provider.ca_file.clone().map(|file| (format!("{at}.ca_file"), file)));
        }
        settings.extend(self.variables().into_iter().map(|(field, variable)| (field, variable.to_owned())));
        settings.extend(self.settings_of_own_parts());
        let redis_ca = self.fleet.as_ref().and_then(|fleet| fleet.ca_file.clone());
        settings.extend(redis_ca.map(|file| ("fleet.ca_file".to_owned(), file)));
        settings
    }

    /// The settings for which `fusebox render` adds a listener, a filter or a cluster that nobody would write by hand.
    fn settings_of_own_parts(&self) -> Vec<(String, String)> {
        let mut settings = Vec::from_iter(self.secret_files().map(|(field, path)| (field.to_owned(), path.to_owned())));
        settings.extend(self.collector.as_ref().map(|collector| ("tracing.otlp_url".to_owned(), collector.url())));
        settings.extend(self.proxies().map(|(field, proxy)| (field, proxy.endpoint.origin())));
        for (name, provider) in &self.providers {
            let at = format!("providers.{name}");
            settings.extend((provider.kind == Kind::Bedrock).then(|| (format!("{at}.kind"), "bedrock".to_owned())));
            settings.extend(provider.aws_signing().map(|aws| (format!("{at}.auth.aws"), aws.to_string())));
            let [url_key, _] = TokenService::rendered_keys(name);
            settings.extend(provider.token_service().map(|service| (url_key, service.endpoint.url())));
        }
        settings
    }

    /// How long a client may rightly hear nothing: before the first output, or while a stalled stream is finished.
    /// Comes with the field that gives the most of it.
    pub fn longest_silence(&self) -> (String, Millis) {
        let mut waits: Vec<_> =
            self.routes.iter().map(|(name, route)| (format!("routes.{name}.deadline"), route.deadline)).collect();
        let mut stalls = Vec::new();
        for (name, target) in &self.targets {
            let field = |key| format!("targets.{name}: timeouts.{key}");
            waits.push((field("response"), target.timeouts.response));
            waits.push((field("first_token"), target.timeouts.first_token));
            stalls.push((field("idle"), target.timeouts.idle));
        }
        let longest = |all: Vec<(String, Millis)>| all.into_iter().max_by_key(|(_, span)| *span).unwrap_or_default();
        let (wait, stall) = (longest(waits), longest(stalls));
        (if wait.1 >= stall.1 { wait.0 } else { stall.0 }, wait.1.saturating_add(stall.1))
    }

    /// Refuses limits that an Envoy with these settings would cut short. `remedy` ends the message.
    pub fn check_fit(&self, buffer_bytes: u64, idle_timeout: Millis, remedy: &str) -> Result<(), ConfigError> {
        if self.limits.envoy_buffer_bytes() as u64 > buffer_bytes {
            let problem = format!("Envoy's buffers were made for less; {remedy}");
            let is_reply = self.limits.max_reply_bytes > self.limits.max_request_bytes;
            let field = if is_reply { "limits.max_reply_bytes" } else { "limits.max_request_bytes" };
            return Err(ConfigError::new(field, problem));
        }
        let (field, silence) = self.longest_silence();
        if silence >= idle_timeout {
            let (silence, most) = (silence / 1000, idle_timeout / 1000);
            let problem =
                format!("a request may now be silent for {silence}s, and Envoy ends it after {most}s; {remedy}");
            return Err(ConfigError::new(field, problem));
        }
        Ok(())
    }

    /// Refuses what cannot work in an Envoy configuration that was written by hand.
    pub(crate) fn check_unrendered(&self) -> Result<(), ConfigError> {
        let problem = "needs parts of Envoy's configuration that `fusebox render` writes; use its output";
        let first = self.settings_of_own_parts().into_iter().next().filter(|_| self.rendered.is_none());
        first.map_or(Ok(()), |(field, _)| Err(ConfigError::new(field, problem)))
    }

    pub(super) fn check_rendered(&self) -> Result<(), ConfigError> {
        let Some(rendered) = &self.rendered else { return Ok(()) };
        let or_unlimited = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        self.check_fit(or_unlimited(rendered.buffer_bytes), or_unlimited(rendered.idle_timeout_ms), RENDER_AGAIN)?;
        let mut current = self.envoy_settings();
        if rendered.settings.contains_key(Self::RENDERED_PREFIX) {
            current.insert(Self::RENDERED_PREFIX.to_owned(), self.mount.prefix.clone());
        }
        let changed = current.iter().find(|(field, value)| rendered.settings.get(*field) != Some(value));
        // Dropping a whole provider or a variable leaves Envoy with something unused, which is harmless.
        let of_provider = |name| ["ca_file", "proxy", "auth.aws"].map(|key| format!("providers.{name}.{key}"));
        let dropped =
            self.providers.keys().flat_map(of_provider).chain(["proxy", "tracing.otlp_url"].map(str::to_owned));
        let dropped = dropped.chain(self.fleet.iter().map(|_| "fleet.ca_file".to_owned()));
        let dropped = dropped.filter(|field| rendered.settings.contains_key(field) && !current.contains_key(field));
        match changed.map(|(field, _)| field.clone()).into_iter().chain(dropped).next() {
            None => Ok(()),
            Some(field) => Err(ConfigError::new(
                field,
                format!("this also shapes Envoy's own settings, which were made for another value; {RENDER_AGAIN}"),
            )),
        }
    }
}
