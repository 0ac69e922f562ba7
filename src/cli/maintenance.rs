//! `fusebox maintenance`: takes a provider or a target out of service, or puts it back.

use anyhow::{Context, Result};
use clap::ArgGroup;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::io::{print, printable, say};
use super::remote::Remote;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["provider", "target"])))]
pub struct MaintenanceOptions {
    #[command(flatten)]
    gateway: Remote,
    /// Every target of this provider
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// One target
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Only this model, of a target that passes the model through
    #[arg(long, value_name = "NAME", conflicts_with = "provider")]
    model: Option<String>,
    /// Why, for the status and the log
    #[arg(long, value_name = "TEXT", required_unless_present = "end")]
    reason: Option<String>,
    /// End it by itself after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "end")]
    length: Option<String>,
    /// End it now
    #[arg(long, conflicts_with = "reason")]
    end: bool,
}

#[derive(Deserialize)]
struct Outcome {
    maintenance: Option<Period>,
    out: Vec<String>,
    in_service: Vec<String>,
    routes_without_target: Vec<String>,
}

#[derive(Deserialize)]
struct Period {
    until: Option<String>,
}

pub fn change(options: &MaintenanceOptions) -> Result<()> {
    let section = if options.provider.is_some() { "providers" } else { "targets" };
    let name = options.provider.as_ref().or(options.target.as_ref()).context("name a provider or a target")?;
    let path = format!("/fusebox/{section}/{}/maintenance", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let url = options.gateway.url_of(&path)?;
    let query = [("model", &options.model), ("reason", &options.reason), ("for", &options.length)];
    let method = if options.end { Method::DELETE } else { Method::POST };
    let body = options.gateway.call(method, &url, &serde_urlencoded::to_string(query)?)?;
    let outcome: Outcome = serde_json::from_str(&body).with_context(|| format!("{url} is not a gateway's"))?;
    if !outcome.routes_without_target.is_empty() {
        say(format!("no target is left for these routes: {}", printable(&outcome.routes_without_target.join(", "))));
    }
    print(&describe(&outcome, options.model.as_deref()))
}

fn describe(outcome: &Outcome, model: Option<&str>) -> String {
    let out = match &outcome.maintenance {
        Some(Period { until: Some(until) }) => format!("Out until {until}"),
        Some(Period { until: None }) => "Out until it is ended with --end".to_owned(),
        None => "Still out for other maintenance".to_owned(),
    };
    let model = model.map(|model| format!(" (model {model})")).unwrap_or_default();
    let lists = [(out.as_str(), &outcome.out), ("In service", &outcome.in_service)];
    let line =
        |(state, names): &(&str, &Vec<String>)| printable(&format!("{state}: {}{model}", names.join(", "))) + "\n";
    lists.iter().filter(|(_, names)| !names.is_empty()).map(line).collect()
}
