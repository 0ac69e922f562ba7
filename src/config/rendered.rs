//! The fields that Envoy's own settings repeat. Editing one in the plugin JSON alone would silently do nothing.

use std::collections::BTreeMap;

use super::{Config, ConfigError};

impl Config {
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
        settings.insert("limits.max_request_bytes".to_owned(), self.limits.max_request_bytes.to_string());
        settings
    }

    pub(super) fn check_rendered(&self) -> Result<(), ConfigError> {
        let Some(rendered) = &self.rendered else { return Ok(()) };
        let current = self.envoy_settings();
        let changed = current.iter().find(|(field, value)| rendered.settings.get(*field) != Some(value));
        // Dropping a whole provider or a variable leaves Envoy with something unused, which is harmless.
        let dropped_ca = self.providers.keys().map(|name| format!("providers.{name}.ca_file"));
        let dropped_ca =
            dropped_ca.filter(|field| rendered.settings.contains_key(field) && !current.contains_key(field));
        match changed.map(|(field, _)| field.clone()).into_iter().chain(dropped_ca).next() {
            None => Ok(()),
            Some(field) => Err(ConfigError::new(
                field,
                "this also shapes Envoy's own settings, which were made for another value; run `fusebox render` again",
            )),
        }
    }
}
