//! The short forms: a route as a plain list, a target as `PROVIDER/MODEL`, and a vendor by its name alone.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::document::{Document, ProviderSpec, RouteSpec, TargetSpec};
use super::error::{ConfigError, require};
use super::providers::vendors::{VENDORS, Vendor};
use super::values::checks;
use crate::collect::InsertEach;

/// A route, which may have been written as the list of its targets.
#[derive(Clone, Debug)]
pub(crate) struct WrittenRoute {
    pub spec: RouteSpec,
    is_list: bool,
}

impl WrittenRoute {
    /// The field that holds its targets, given the route's own.
    pub(super) fn targets_field(&self, at: &str) -> String {
        if self.is_list { at.to_owned() } else { format!("{at}.targets") }
    }

    /// Each with its field. Those for a full context window come last.
    pub(super) fn all_targets(&self, at: &str) -> Vec<(String, &String)> {
        let lists = [
            (self.targets_field(at), &self.spec.targets),
            (format!("{at}.context_window_fallbacks"), &self.spec.context_window_fallbacks),
        ];
        let mut all = Vec::new();
        for (field, names) in lists {
            all.extend(names.iter().enumerate().map(|(position, name)| (format!("{field}[{position}]"), name)));
        }
        all
    }
}

/// Not an untagged enum, which would hide the field and the cause of an error inside a route.
impl<'de> Deserialize<'de> for WrittenRoute {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = WrittenRoute;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a list of targets, or an object")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<WrittenRoute, A::Error> {
                let targets = Vec::deserialize(SeqAccessDeserializer::new(items))?;
                Ok(WrittenRoute { spec: RouteSpec { targets, ..RouteSpec::default() }, is_list: true })
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<WrittenRoute, A::Error> {
                Ok(WrittenRoute { spec: RouteSpec::deserialize(MapAccessDeserializer::new(entries))?, is_list: false })
            }
        }

        input.deserialize_any(Either)
    }
}

#[cfg(not(target_family = "wasm"))]
impl schemars::JsonSchema for WrittenRoute {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "RouteOrTargets".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let forms = [generator.subschema_for::<Vec<String>>(), generator.subschema_for::<RouteSpec>()];
        schemars::json_schema!({ "anyOf": forms })
    }
}

impl Document {
    /// Declares the targets and the providers that are only named. A declared name wins.
    pub(super) fn expand(&mut self) -> Result<(), ConfigError> {
        require(!self.routes.0.is_empty(), "routes", "needs at least one entry")?;
        self.declare_targets()?;
        for target in self.targets.0.values().filter(|target| Vendor::named(&target.provider).is_some()) {
            self.providers.0.entry(target.provider.clone()).or_default();
        }
        for (name, provider) in &mut self.providers.0 {
            provider.take_vendors_defaults(name);
        }
        Ok(())
    }

    fn declare_targets(&mut self) -> Result<(), ConfigError> {
        let vendors = VENDORS.iter().map(|vendor| vendor.name.to_owned());
        let providers: BTreeSet<String> = self.providers.0.keys().cloned().chain(vendors).insert_each();
        for (route_name, route) in &self.routes.0 {
            for (field, name) in route.all_targets(&format!("routes.{route_name}")) {
                if self.targets.0.contains_key(name) {
                    continue;
                }
                let Some((provider, model)) = name.split_once('/') else {
                    return Err(self.unknown_target(field, name));
                };
                if !providers.contains(provider) {
                    return Err(ConfigError::unknown(field, "provider", provider, providers.iter()));
                }
                checks::name(&field, name)?;
                require(!model.trim().is_empty(), &field, "needs a model after the /, or * for the client's own")?;
                let provider = provider.to_owned();
                let target = TargetSpec { provider, model: Some(model.to_owned()), ..TargetSpec::default() };
                self.targets.0.insert(name.clone(), target);
            }
        }
        Ok(())
    }

    fn unknown_target(&self, field: String, name: &str) -> ConfigError {
        let mut declared = self.targets.0.keys().filter(|name| !name.contains('/')).peekable();
        if declared.peek().is_some() {
            return ConfigError::unknown(field, "target", name, declared);
        }
        ConfigError::new(field, format!("there is no target {name:?}; write PROVIDER/MODEL, such as openai/gpt-5.6"))
    }
}

impl ProviderSpec {
    /// A vendor's usual key goes only to its public address, so a provider with a `base_url` gets nothing.
    fn take_vendors_defaults(&mut self, name: &str) {
        let named = Vendor::named(name).filter(|vendor| self.kind.is_none_or(|kind| kind == vendor.kind));
        let vendor = named.or(self.kind.and_then(Vendor::of_kind));
        let Some(vendor) = vendor.filter(|_| self.base_url.is_none()) else { return };
        self.kind = Some(vendor.kind);
        self.base_url = Some(vendor.base_url.to_owned());
        self.apis = self.apis.take().or(vendor.only_apis.map(<[_]>::to_vec));
        if !self.has_key() && self.auth.is_none() {
            self.api_key_env = Some(vendor.key_variable.to_owned());
        }
    }

    pub(super) fn has_key(&self) -> bool {
        self.api_key_env.is_some() || self.api_key_file.is_some() || self.api_keys.is_some()
    }
}
