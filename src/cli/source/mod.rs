//! A configuration file: its meaning, and its text, which reaches Envoy as its author laid it out.

pub mod proxy;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use fusebox::api::registry::conversation_apis;
use fusebox::config::{Api, Config, Kind, Rendered, Secrets, Target, utf8_text};
use fusebox::fit::can_serve;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use strip_bom::StripBom;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

pub struct ConfigFile {
    text: String,
    /// As if the file had no `rendered` key.
    pub config: Config,
    /// Variables that the command itself gives to Envoy, beside those of its environment.
    pub own_variables: BTreeMap<String, String>,
}

pub fn environment(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_yaml(file: &Path) -> bool {
    file.extension().is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
}

impl ConfigFile {
    pub fn read(file: &Path) -> Result<Self> {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let parsed = if is_yaml(file) { Self::parse_yaml(&bytes) } else { Self::parse(&bytes) };
        parsed.with_context(|| file.display().to_string())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = utf8_text(bytes)?.strip_bom().replace("\r\n", "\n").replace('\r', "\n");
        let mut fresh = text.clone();
        if let Some(earlier) = span_of(&text, "rendered") {
            // Its line breaks stay, so that errors give the file's own line numbers.
            let breaks = text.get(earlier.clone()).unwrap_or_default().matches('\n').count();
            fresh.replace_range(earlier, &format!("null{}", "\n".repeat(breaks)));
        }
        Ok(Self { config: Config::parse(fresh.as_bytes())?, text, own_variables: BTreeMap::new() })
    }

    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.text)?)
    }

    /// The text with its `rendered` key set.
    pub fn plugin_json(&self, rendered: &Rendered) -> Result<String> {
        Ok(with_key(&self.text, "rendered", &in_few_lines(rendered)?))
    }

    pub fn variables(&self) -> BTreeSet<String> {
        self.config.variables().into_iter().map(|(_, name)| name.to_owned()).collect()
    }

    pub fn secret_files(&self) -> BTreeSet<String> {
        self.config.secret_files().map(|(_, path)| path.to_owned()).collect()
    }

    pub fn secrets(&self) -> Result<Secrets> {
        Ok(Secrets::read(&self.config, |name| self.own_variables.get(name).cloned().or_else(|| environment(name)))?)
    }

    /// What is valid but seldom meant. Some SDKs add `/v1` themselves, so people leave it out here too.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let bare = self.config.providers.values().filter(|provider| provider.endpoint.path.is_empty());
        let bare = bare.filter(|provider| !matches!(provider.kind, Kind::Azure | Kind::Bedrock | Kind::Deepseek)).map(
            |provider| {
                let name = &provider.name;
                let origin = provider.endpoint.origin();
                format!("providers.{name}.base_url: calls will go to {origin}/chat/completions; is /v1 missing?")
            },
        );
        let patterns = self.config.targets.values().filter(|it| it.model.contains('*') && !it.passes_model);
        let patterns = patterns.map(|it| {
            format!(
                "targets.{}.model: {:?} is sent as it stands; only \"*\" passes the client's model",
                it.name, it.model
            )
        });
        let routes = self.config.routes.keys().filter(|name| name.trim_end_matches('*').contains('*'));
        bare.chain(patterns)
            .chain(routes.map(|name| format!("routes.{name}: only a * at the end stands for other text")))
    }

    /// One message for each route of several targets on which a conversation's API has no second one to go to.
    pub fn lacking_fallbacks(&self) -> impl Iterator<Item = String> {
        self.config.routes.values().filter(|route| route.usual_targets().count() > 1).filter_map(|route| {
            let servers = |api| route.usual_targets().filter(|target| can_serve(route, target, api)).count();
            let task = route.usual_targets().next().and_then(Target::task);
            let used = task.map_or_else(|| conversation_apis().collect(), |task| vec![Api::of_task(task)]);
            let apis = used.into_iter().filter(|api| servers(*api) == 1);
            let apis = apis.map(Api::label).collect::<Vec<_>>().join(", ");
            let name = &route.name;
            let mut spaces = route.targets.iter().map(|listed| &listed.target.embedding_space);
            if spaces.next().is_some_and(|first| first.contains("embed") && spaces.all(|other| other != first)) {
                return Some(format!(
                    "routes.{name}: no fallback has the first target's embedding_space, so none is used"
                ));
            }
            (!apis.is_empty())
                .then(|| format!("routes.{name}: these APIs have only one target, and so no fallback: {apis}"))
        })
    }

    /// One message for each file that the configuration names and this process cannot read.
    pub fn unreadable_files(&self) -> impl Iterator<Item = String> {
        let providers = self.config.providers.values().map(|it| (format!("providers.{}", it.name), &it.ca_file));
        let fleet = self.config.fleet.iter().map(|fleet| ("fleet".to_owned(), &fleet.ca_file));
        let authorities = providers.chain(fleet).filter_map(|(at, file)| {
            let file = file.as_ref()?;
            match fs::read(file) {
                Ok(pem) if holds_authorities(&pem) => None,
                Ok(_) => Some(format!("{at}.ca_file: {file:?} holds no certificate in PEM, or a damaged one")),
                Err(error) => Some(format!("{at}.ca_file: cannot read {file:?}: {error}")),
            }
        });
        // The path is not repeated, since people paste the key itself here. A pipe would block the worker that reads it.
        let secrets = self.config.secret_files().filter_map(|(field, file)| match fs::metadata(file) {
            Ok(found) if !found.is_file() => Some(format!("{field}: this must be a regular file")),
            _ => fs::read(file).err().map(|error| format!("{field}: cannot read the file: {error}")),
        });
        authorities.chain(secrets)
    }
}

/// Envoy loads a bundle after it has accepted the change that names it. It also reads labels that rustls skips.
fn holds_authorities(pem: &[u8]) -> bool {
    let Ok(read) = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() else { return false };
    let (sound, damaged) = RootCertStore::empty().add_parsable_certificates(read);
    let has_other_label = ["-----BEGIN TRUSTED CERTIFICATE-----", "-----BEGIN X509 CERTIFICATE-----"]
        .iter()
        .any(|label| memchr::memmem::find(pem, label.as_bytes()).is_some());
    sound > 0 || (damaged == 0 && has_other_label)
}

/// One line for all the plain values, one for each other field, and one for each provider.
fn in_few_lines(rendered: &Rendered) -> Result<String> {
    let member = |(key, value): (&String, &Value)| format!("{}: {value}", Value::from(key.as_str()));
    let fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(rendered)?)?;
    let mut plain = Vec::new();
    let mut lines = Vec::new();
    for (key, value) in &fields {
        match value {
            Value::Object(providers) if key == "providers" => {
                let providers: Vec<_> = providers.iter().map(member).collect();
                lines.push(format!("\"providers\": {{\n      {} }}", providers.join(",\n      ")));
            }
            Value::Object(_) | Value::Array(_) => lines.push(member((key, value))),
            _ => plain.push(member((key, value))),
        }
    }
    lines.insert(0, plain.join(", "));
    Ok(format!("{{ {} }}", lines.join(",\n    ")))
}

/// Sets a top-level key, and leaves the rest as it is laid out.
fn with_key(text: &str, key: &str, value: &str) -> String {
    let mut text = text.trim().to_owned();
    match span_of(&text, key) {
        Some(earlier) => text.replace_range(earlier, value),
        None => text = format!("{},\n  \"{key}\": {value}\n}}", text.strip_suffix('}').unwrap_or(&text).trim_end()),
    }
    text
}

fn span_of(text: &str, key: &str) -> Option<Range<usize>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let value = fields.get(key)?.get();
    let start = value.as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + value.len())
}
