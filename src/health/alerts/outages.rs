//! The alert conditions that follow from the gateway's assessment.

use super::incident::{AlertCondition, IncidentKind};
use crate::clock::Now;
use crate::config::Millis;
use crate::health::assessment::{Assessment, Level};
use crate::health::route::ApiHealth;
use crate::provider::reason::Reason;

/// A share of the last minute outlasts its cause, so it opens an alert only while failures keep coming.
const STILL_FAILING_WITHIN: Millis = 15_000;

/// One problem raises one alert: the most specific. The others can only keep theirs open.
pub(crate) fn conditions(assessment: &Assessment, open_for: Millis, now: Now) -> Vec<AlertCondition> {
    let is_fresh = |at: Option<Millis>| at.is_some_and(|at| now.ms < at + STILL_FAILING_WITHIN);
    let mut found = Vec::new();
    let mut add = |kind, subject: &str, summary, opens_after| {
        found.push(AlertCondition { kind, subject: subject.to_owned(), summary, opens_after });
    };
    for (provider, reason) in assessment.refusals.iter().filter(|(name, _)| !assessment.is_in_maintenance(name)) {
        let summary = match reason {
            Reason::Auth => format!("Provider {provider} refuses the gateway's key."),
            _ => format!("The account at provider {provider} is out of money or quota."),
        };
        add(IncidentKind::of_key(*reason), provider, summary, Some(0));
    }
    for target in assessment.targets.values().filter(|target| target.level >= Level::Degraded) {
        let summary = format!("{}: {}", target.subject(), assessment.describe(target));
        if target.is_tripped() {
            add(IncidentKind::BreakerOpen, target.name(), summary.clone(), Some(open_for));
        }
        let is_live = !target.is_only_unreliable() || is_fresh(target.calls.last_failure);
        let opens = target.is_serious && is_live && !target.is_tripped() && !target.is_about_keys;
        add(IncidentKind::TargetFailing, target.name(), summary, opens.then_some(open_for));
    }
    let is_live =
        |api: &ApiHealth| is_fresh(api.last_problem) || (api.last_problem.is_some() && api.level == Level::Down);
    let is_accounted_for = |name: &&str| {
        assessment.targets.get(name).is_some_and(|it| (it.is_serious && it.is_out()) || it.maintenance.is_some())
    };
    let is_explained = |api: &ApiHealth| !api.targets.is_empty() && api.targets.iter().all(is_accounted_for);
    for route in assessment.all_routes() {
        let Some(problems) = route.request_problems() else { continue };
        let opens = route.apis.iter().any(|api| is_live(api) && !is_explained(api));
        let summary = format!("{}: {problems}", route.subject());
        add(IncidentKind::RouteFailing, route.name, summary, opens.then_some(open_for));
    }
    found
}
