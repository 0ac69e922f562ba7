//! `fusebox status`: the status page, in a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use comfy_table::{CellAlignment, Table, presets};
use fusebox::config::Endpoint;
use serde::Deserialize;
use serde_json::Value;
use tokio_rustls::rustls::crypto::ring;
use ureq::tls::{RootCerts, TlsConfig};

use super::source::environment;

const RECENT_CHANGES: usize = 10;

#[derive(clap::Args)]
pub struct StatusOptions {
    /// The gateway, with its mount prefix if it has one
    #[arg(default_value = "http://127.0.0.1:10000")]
    url: String,
    /// The variable that holds the admin key, where the gateway needs one
    #[arg(long, value_name = "NAME", default_value = "FUSEBOX_ADMIN_KEY")]
    admin_key_env: String,
    /// Print the gateway's JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct StatusView {
    status: String,
    uptime_seconds: u64,
    total_requests: u64,
    total_errors: u64,
    waiting: u64,
    targets: Vec<TargetView>,
    routes: Vec<RouteView>,
    costs: CostsView,
    changes: Vec<ChangeView>,
    incidents: Vec<IncidentView>,
    fleet: Option<FleetView>,
    fleet_error: Option<String>,
}

#[derive(Deserialize)]
struct FleetView {
    state: String,
    instances: u64,
}

#[derive(Deserialize)]
struct TargetView {
    name: String,
    circuit_state: String,
    usable: bool,
    forced: Option<String>,
    resting: Option<String>,
    next_probe_ms: Option<u64>,
    requests: u64,
    errors: u64,
    avg_latency_ms: f64,
    in_flight: u64,
    limit_reached: Option<String>,
    #[serde(default)]
    keys: Vec<KeyView>,
}

#[derive(Deserialize)]
struct KeyView {
    position: usize,
    state: String,
    problem: Option<String>,
}

#[derive(Deserialize)]
struct RouteView {
    name: String,
    targets: Vec<String>,
    requests: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
struct CostsView {
    total_cost_usd: f64,
    savings_usd: f64,
    by_model: BTreeMap<String, ModelCostView>,
    by_tenant: BTreeMap<String, TenantView>,
}

#[derive(Deserialize)]
struct ModelCostView {
    total_cost_usd: Option<f64>,
}

#[derive(Deserialize)]
struct TenantView {
    total_cost_usd: f64,
    budget: Option<BudgetView>,
}

#[derive(Deserialize)]
struct BudgetView {
    usd: f64,
    per: String,
    spent_usd: f64,
}

#[derive(Deserialize)]
struct ChangeView {
    time: String,
    target: String,
    change: String,
}

#[derive(Deserialize)]
struct IncidentView {
    since: String,
    severity: String,
    summary: String,
}

pub fn show(options: &StatusOptions) -> Result<()> {
    let url = status_url(&options.url)?;
    let body = fetch(&url, &options.admin_key_env)?;
    let status: StatusView = serde_json::from_str(&body).with_context(|| format!("{url} is not a gateway's status"))?;
    super::io::print(&if options.json { body } else { describe(&status) })
}

/// People paste a bare address, the base URL that clients use, or the page's.
fn status_url(written: &str) -> Result<String> {
    let whole = if written.contains("://") { written.to_owned() } else { format!("http://{}", written.trim()) };
    let Ok(endpoint) = Endpoint::parse(&whole) else {
        bail!("write the gateway's URL, such as http://127.0.0.1:10000")
    };
    let path = endpoint.path.trim_end_matches('/');
    let mount = ["/v1", "/fusebox", "/fusebox/status"].iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path);
    Ok(format!("{}{mount}/fusebox/status", endpoint.origin()))
}

fn fetch(url: &str, key_variable: &str) -> Result<String> {
    // Neither a proxy nor the target of a redirect should see the key.
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    #[expect(deprecated, reason = "the demo provider already brings ring, which is far quicker to build")]
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring::default_provider().into());
    let config = config.tls_config(tls.root_certs(RootCerts::PlatformVerifier).build());
    let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(10))).build().into();
    let mut request = agent.get(url);
    if let Some(key) = environment(key_variable) {
        request = request.header("x-fusebox-admin-key", key.trim());
    }
    let mut reply = request.call().with_context(|| format!("cannot read {url}"))?;
    let body = reply.body_mut().read_to_string().with_context(|| format!("cannot read {url}"))?;
    ensure!(reply.status() != 401, "{url} needs the admin key, and {key_variable} does not hold it");
    if !reply.status().is_success() {
        let error: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = error.pointer("/error/message").and_then(Value::as_str).unwrap_or("is that the gateway?");
        bail!("{url} answered {}: {}", reply.status(), printable(message));
    }
    Ok(body)
}

fn describe(status: &StatusView) -> String {
    let StatusView { total_requests, total_errors, waiting, costs, .. } = status;
    let headline = format!(
        "{}, up {}: {total_requests} requests, {total_errors} unanswered, {waiting} queued; spent {}, saved {}\n",
        printable(&status.status),
        humantime::format_duration(Duration::from_secs(status.uptime_seconds)),
        dollars(costs.total_cost_usd),
        dollars(costs.savings_usd),
    );
    let fleet = |fleet: &FleetView| match (fleet.state.as_str(), &status.fleet_error) {
        ("connected", _) => format!("fleet: one of {} instances; spend and savings cover all\n", fleet.instances),
        (state, error) => {
            format!("fleet: {} ({})\n", printable(state), printable(error.as_deref().unwrap_or("no answer yet")))
        }
    };
    let incidents = status.incidents.iter().map(|each| [&each.since, &each.severity, &each.summary].map(String::clone));
    let tenants = costs.by_tenant.iter().map(|(name, tenant)| {
        let used =
            |budget: &BudgetView| format!("{} of {} a {}", dollars(budget.spent_usd), dollars(budget.usd), budget.per);
        [name.clone(), tenant.budget.as_ref().map_or("-".to_owned(), used), dollars(tenant.total_cost_usd)]
    });
    let changes = status.changes.iter().map(|each| [&each.time, &each.target, &each.change].map(String::clone));
    let keys = status.targets.iter().flat_map(|target| {
        target.keys.iter().map(|key| {
            [target.name.clone(), key.position.to_string(), key.state.clone(), key.problem.clone().unwrap_or_default()]
        })
    });
    let target_heads = ["TARGET", "STATE", "NEXT TRY", "CALLS", "ERRORS", "LATENCY", "IN FLIGHT", "SPEND"];
    let route_heads = ["ROUTE", "USABLE TARGETS", "REQUESTS", "FAILED OVER", "UNANSWERED"];
    [
        headline,
        status.fleet.as_ref().map(fleet).unwrap_or_default(),
        table(["ALERT SINCE", "SEVERITY", "SUMMARY"], 3, incidents),
        table(target_heads, 2, status.targets.iter().map(|target| target_row(target, costs))),
        table(["TARGET", "KEY", "STATE", "PROBLEM"], 4, keys),
        table(route_heads, 2, status.routes.iter().map(|route| route_row(route, &status.targets))),
        table(["TENANT", "BUDGET", "SPEND"], 2, tenants),
        table(["TIME", "TARGET", "CHANGE"], 3, changes.take(RECENT_CHANGES)),
    ]
    .concat()
}

fn target_row(target: &TargetView, costs: &CostsView) -> [String; 8] {
    let state = match (&target.forced, &target.resting) {
        (Some(forced), _) => format!("forced {forced}"),
        (None, Some(cause)) if target.circuit_state != "open" => format!("resting ({cause})"),
        (None, _) if target.usable && target.limit_reached.is_some() => "at its limit".to_owned(),
        (None, _) => target.circuit_state.replace('_', "-"),
    };
    [
        target.name.clone(),
        state,
        target.next_probe_ms.map_or("-".to_owned(), |wait| format!("{}s", wait.div_ceil(1000))),
        target.requests.to_string(),
        target.errors.to_string(),
        format!("{:.0}ms", target.avg_latency_ms),
        target.in_flight.to_string(),
        costs.by_model.get(&target.name).and_then(|model| model.total_cost_usd).map_or("unknown".to_owned(), dollars),
    ]
}

fn route_row(route: &RouteView, targets: &[TargetView]) -> [String; 5] {
    let is_usable = |name: &&str| targets.iter().any(|target| target.name == *name && target.usable);
    let usable: Vec<_> = route.targets.iter().map(String::as_str).filter(is_usable).collect();
    let count = |outcomes: [&str; 2]| outcomes.iter().filter_map(|name| route.requests.get(*name)).sum::<u64>();
    [
        route.name.clone(),
        if usable.is_empty() { "NONE".to_owned() } else { usable.join(", ") },
        route.requests.values().sum::<u64>().to_string(),
        count(["failed_over", "resumed"]).to_string(),
        count(["failed", "fallback"]).to_string(),
    ]
}

/// Empty without rows. The columns after the first `text_columns` hold figures.
fn table<const N: usize>(heads: [&str; N], text_columns: usize, rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(heads).add_rows(rows.map(|row| row.map(|text| printable(&text))));
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 1));
        column.set_cell_alignment(if position < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    if table.is_empty() { String::new() } else { format!("\n{}\n", table.trim_fmt()) }
}

fn dollars(amount: f64) -> String {
    let decimals = if amount != 0.0 && amount.abs() < 1.0 { 6 } else { 2 };
    format!("{}${:.decimals$}", if amount < 0.0 { "-" } else { "" }, amount.abs())
}

/// Whatever answers at the URL must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
