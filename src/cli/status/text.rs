//! The status as text, trouble first.

use std::time::Duration;

use super::report::{ApiView, BudgetView, CostsView, FindingView, IncidentView, StatusView, TargetView};
use crate::cli::io::{figures_table, printable};

const RECENT_CHANGES: usize = 10;
const RECENT_INCIDENTS: usize = 5;

pub fn describe(status: &StatusView) -> String {
    let costs = &status.costs;
    let mut targets: Vec<_> = status.targets.iter().collect();
    targets.sort_by_key(|target| target.health);
    let mut routes: Vec<_> = status.routes.iter().flat_map(|it| it.apis.iter().map(|api| (&it.name, api))).collect();
    routes.sort_by_key(|(_, api)| api.health);
    let alerts = status
        .incidents
        .iter()
        .map(|alert| [alert.since.clone(), span(alert.age_ms), alert.severity.clone(), alert.summary.clone()]);
    let errors = targets.iter().filter_map(|target| {
        let error = target.last_error.as_ref()?;
        let cause = error.status.map_or(error.reason.clone(), |status| format!("{} {status}", error.reason));
        let [id, message] = [&error.request_id, &error.message].map(|text| text.as_deref().unwrap_or("-").to_owned());
        Some([error.time.clone(), target.name.clone(), cause, id, message])
    });
    let keys = targets.iter().flat_map(|target| {
        target.keys.iter().map(|key| {
            [target.name.clone(), key.position.to_string(), key.state.clone(), key.problem.clone().unwrap_or_default()]
        })
    });
    let models = targets.iter().flat_map(|target| {
        target.models.iter().map(|it| {
            [
                target.name.clone(),
                it.name.clone(),
                it.state.clone(),
                next_try(it.next_probe_ms),
                last_heard(it.last_heard_ms_ago),
            ]
        })
    });
    let teams =
        costs.by_team.iter().map(|(name, it)| [name.clone(), left(&it.budget), total(it.spent_this_month_usd, costs)]);
    let tenants =
        costs.by_tenant.iter().map(|(name, it)| [name.clone(), left(&it.budget), total(it.total_cost_usd, costs)]);
    let changes = status.changes.iter().map(|each| [&each.time, &each.target, &each.change].map(String::clone));
    let target_heads =
        ["TARGET", "STATE", "NEXT TRY", "LAST HEARD", "CALLS", "ERRORS", "LATENCY", "IN FLIGHT", "SPEND"];
    #[rustfmt::skip]
    let route_heads = [
        "ROUTE", "API", "USABLE TARGETS", "IN THE LAST MINUTE, ANSWERED BY", "FAILED OVER", "UNANSWERED", "REFUSED",
        "ABANDONED", "WAITING",
    ];
    [
        summary(status),
        status.incident_history.iter().take(RECENT_INCIDENTS).map(incident).collect(),
        figures_table(["ALERT SINCE", "AGE", "SEVERITY", "SUMMARY"], 4, alerts),
        figures_table(target_heads, 2, targets.iter().map(|target| target_row(target, costs))),
        figures_table(["TARGET", "MODEL", "STATE", "NEXT TRY", "LAST HEARD"], 3, models),
        figures_table(["LAST ERROR", "TARGET", "CAUSE", "PROVIDER'S ID", "PROVIDER'S WORDS"], 5, errors),
        figures_table(["TARGET", "KEY", "STATE", "PROBLEM"], 4, keys),
        figures_table(route_heads, 4, routes.into_iter().map(|(name, api)| route_row(name, api))),
        figures_table(["TEAM", "BUDGET", "THIS MONTH"], 2, teams),
        figures_table(["TENANT", "BUDGET", "SPEND"], 2, tenants),
        figures_table(["TIME", "TARGET", "CHANGE"], 3, changes.take(RECENT_CHANGES)),
    ]
    .concat()
}

fn left(budget: &Option<BudgetView>) -> String {
    let Some(BudgetView { usd, per, spent_usd }) = budget else { return "-".to_owned() };
    format!("{} left of {} a {per}", dollars((usd - spent_usd).max(0.0)), dollars(*usd))
}

fn summary(status: &StatusView) -> String {
    let StatusView { total_requests, total_errors, waiting, costs, .. } = status;
    let mut text = format!(
        "{}, up {}: {total_requests} requests, {total_errors} unanswered, {waiting} queued; spent {}, saved {}\n",
        printable(&status.status),
        span(status.uptime_seconds.saturating_mul(1000)),
        total(costs.total_cost_usd, costs),
        total(costs.savings_usd, costs),
    );
    text.extend(status.fleet.as_ref().map(|fleet| match fleet.state.as_str() {
        "connected" => format!("fleet: one of {} instances; spend and savings cover all\n", fleet.instances),
        state => format!("fleet: {}\n", printable(state)),
    }));
    if !status.findings.is_empty() {
        text += &format!("\n{}\n{}", printable(&status.headline), findings(&status.findings, status.findings_left_out));
    }
    text
}

fn incident(incident: &IncidentView) -> String {
    let end = incident.ended.as_ref().map_or("now".to_owned(), |ended| printable(ended));
    let started = printable(&incident.started);
    let length = span(incident.duration_ms);
    let causes = findings(&incident.causes, incident.causes_left_out);
    let mut effect = incident.effect.clone();
    if !incident.tenants.is_empty() {
        let names: Vec<_> = incident.tenants.iter().map(|tenant| tenant.name.as_str()).collect();
        effect += &format!(" Tenants: {}.", names.join(", "));
    }
    if let Some(extra) = incident.extra_cost_usd.filter(|extra| *extra != 0.0) {
        let sense = if extra < 0.0 { "less" } else { "more" };
        effect += &format!(" The fallbacks cost {} {sense} than usual.", dollars(extra.abs()));
    }
    format!("\nIncident from {started} to {end} ({length})\n{causes}  {}\n", printable(&effect))
}

fn findings(all: &[FindingView], left_out: u64) -> String {
    let line = |FindingView { subject, text, words }: &FindingView| {
        let words = words.as_ref().map(|words| format!(" It said: {words}")).unwrap_or_default();
        format!("  {}\n", printable(&format!("{subject}: {text}{words}")))
    };
    all.iter().map(line).chain((left_out > 0).then(|| format!("  And {left_out} more.\n"))).collect()
}

fn target_row(target: &TargetView, costs: &CostsView) -> [String; 9] {
    [
        target.name.clone(),
        target.state.clone(),
        next_try(target.next_probe_ms),
        last_heard(target.last_heard_ms_ago),
        target.requests.to_string(),
        target.errors.to_string(),
        format!("{:.0}ms", target.avg_latency_ms),
        target.in_flight.to_string(),
        costs.by_model.get(&target.name).and_then(|model| model.total_cost_usd).map_or("unknown".to_owned(), dollars),
    ]
}

fn next_try(wait: Option<u64>) -> String {
    wait.map_or("-".to_owned(), |wait| format!("{}s", wait.div_ceil(1000)))
}

fn last_heard(age: Option<u64>) -> String {
    age.map_or("never".to_owned(), |age| format!("{} ago", span(age)))
}

fn route_row(name: &str, api: &ApiView) -> [String; 9] {
    let answerers: Vec<_> = api.answered_by.iter().map(|(target, count)| format!("{target} ({count})")).collect();
    let counts = &api.last_minute;
    [
        name.to_owned(),
        api.api.as_deref().unwrap_or("-").to_owned(),
        if api.usable.is_empty() { "NONE".to_owned() } else { api.usable.join(", ") },
        if counts.answered == 0 { "-".to_owned() } else { answerers.join(", ") },
        counts.failed_over.to_string(),
        counts.unanswered.to_string(),
        counts.refused.to_string(),
        counts.abandoned.to_string(),
        api.awaiting_output.to_string(),
    ]
}

fn span(ms: u64) -> String {
    humantime::format_duration(Duration::from_secs(ms / 1000)).to_string()
}

fn total(amount: f64, costs: &CostsView) -> String {
    if costs.is_known { dollars(amount) } else { "unknown".to_owned() }
}

fn dollars(amount: f64) -> String {
    let decimals = if amount != 0.0 && amount.abs() < 1.0 { 6 } else { 2 };
    format!("{}${:.decimals$}", if amount < 0.0 { "-" } else { "" }, amount.abs())
}
