//! Which models have ended, or soon will.

use std::time::{Duration, SystemTime};

use fusebox::catalog::Model;
use fusebox::config::{Config, Route, WILDCARD};

const DAYS_OF_WARNING: u64 = 90;
const SECONDS_IN_A_DAY: u64 = 86_400;

/// In UTC, and written as the catalog writes a day, so that the two compare as text.
fn day_after(days: u64) -> String {
    let time = SystemTime::now() + Duration::from_secs(days * SECONDS_IN_A_DAY);
    humantime::format_rfc3339(time).to_string().chars().take_while(|letter| *letter != 'T').collect()
}

pub fn ends_within(model: &Model, days: u64) -> bool {
    model.retires.is_some_and(|day| day <= day_after(days).as_str())
}

pub fn is_retired(model: &Model) -> bool {
    ends_within(model, 0)
}

/// One message for each model that the configuration names and that is retired, or soon will be.
pub fn notes(config: &Config) -> Vec<String> {
    let of_targets = config.targets.values().filter_map(|target| {
        Some(format!("targets.{}: {}", target.name, warning(target.known_as(), &target.catalog)?))
    });
    of_targets.chain(config.routes.values().filter_map(|route| note_on_passed_model(route))).collect()
}

/// A route with an exact name passes that one model through.
fn note_on_passed_model(route: &Route) -> Option<String> {
    if route.name.ends_with(WILDCARD) {
        return None;
    }
    let mut passing = route.targets.iter().filter(|listed| listed.target.passes_model);
    let warning = passing.find_map(|listed| warning(&route.name, &listed.target.for_model(&route.name).catalog))?;
    Some(format!("routes.{}: {warning}", route.name))
}

fn warning(name: &str, model: &Model) -> Option<String> {
    let day = model.retires.filter(|_| ends_within(model, DAYS_OF_WARNING))?;
    let verb = if is_retired(model) { "was retired" } else { "retires" };
    let advice = model.successor.map(|successor| format!("; its successor is {successor}")).unwrap_or_default();
    Some(format!("{name} {verb} on {day}{advice}"))
}
