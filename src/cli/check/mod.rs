//! `fusebox check`: validates a configuration, shows what is known of it, and notes what is seldom meant.

mod steps;
mod targets;

use std::path::PathBuf;

use anyhow::Result;
use fusebox::catalog::catalog;
use fusebox::config::{Kind, Vendor};
use serde_json::Value;

use super::io::{print, say};
use super::models::retirement;
use super::render::clusters;
use super::source::{ConfigFile, environment};

#[derive(clap::Args)]
pub struct CheckOptions {
    /// The configuration, in JSON or YAML
    file: PathBuf,
    /// Print only the names of the environment variables that it needs, one a line
    #[arg(long)]
    variables: bool,
}

pub fn check(CheckOptions { file, variables }: &CheckOptions) -> Result<()> {
    let source = ConfigFile::read(file)?;
    if *variables {
        return print(&source.variables().iter().map(|name| format!("{name}\n")).collect::<String>());
    }
    let config = &source.config;
    clusters::of_providers(config)?;
    let mut notes = check_variables(&source)?;
    notes.extend(source.unreadable_files().chain(source.warnings()).chain(source.lacking_fallbacks()));
    notes.extend(vendors_without_kind(&source.json()?));
    notes.extend(retirement::notes(config));
    let steps = steps::of(config);
    notes.extend(steps.iter().filter_map(steps::PriceStep::note));

    print(&targets::describe(config))?;
    print(&steps::describe(&steps))?;
    print(&format!("The catalog is that of {}, from {}.\n", catalog().date, catalog().source))?;
    for note in notes {
        say(format!("note: {note}"));
    }
    let providers = config.providers.len();
    let targets = config.targets.len();
    let routes = config.routes.len();
    print(&format!("{} is valid (providers: {providers}, targets: {targets}, routes: {routes})\n", file.display()))
}

/// A value that is wrong is an error. One that is missing is only a note, since Envoy may run elsewhere.
fn check_variables(source: &ConfigFile) -> Result<Vec<String>> {
    let config = &source.config;
    let unset = config.variables().into_iter().filter(|(_, name)| environment(name).is_none());
    let notes: Vec<_> =
        unset.map(|(field, name)| format!("{field}: {name} is not set here; Envoy will need it")).collect();
    if notes.is_empty() {
        source.secrets()?;
    } else if config.alerts.webhook_url_env.as_deref().and_then(environment).is_some() {
        clusters::of_alerts(config)?;
    }
    Ok(notes)
}

/// A vendor's name implies its kind only at its public address.
fn vendors_without_kind(written: &Value) -> impl Iterator<Item = String> {
    let providers = written.get("providers").and_then(Value::as_object).into_iter().flatten();
    providers.filter_map(|(name, provider)| {
        let has = |key| provider.get(key).is_some_and(|value| !value.is_null());
        let has_own_kind = Vendor::named(name).is_some_and(|vendor| vendor.kind != Kind::Compatible);
        (has_own_kind && has("base_url") && !has("kind")).then(|| {
            format!(
                "providers.{name}: with a base_url and no kind, its kind is compatible; \
                 if it serves that vendor's own API, set kind to {name}"
            )
        })
    })
}
