//! The gateway's assessment, as alert conditions and as entries of the timeline.

use std::collections::BTreeMap;

use super::incident::{AlertCondition, IncidentKind};
use crate::breaker::Circuit;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::Worker;
use crate::health::assessment::{Assessment, Level};
use crate::health::route::RouteHealth;
use crate::health::target::TargetHealth;
use crate::health::timeline::{ActiveCause, Cause, RouteFigures, Timeline};
use crate::provider::reason::Reason;

/// A share of the last minute outlasts its cause, so it opens an alert only while failures keep coming.
const STILL_FAILING_WITHIN: Millis = 15_000;

/// One trouble raises one alert: the most specific. The others can only keep theirs open.
pub fn conditions(assessment: &Assessment, open_for: Millis, now: Now) -> Vec<AlertCondition> {
    let is_fresh = |at: Option<Millis>| at.is_some_and(|at| now.ms < at + STILL_FAILING_WITHIN);
    let is_tripped = |target: &TargetHealth| target.breaker.circuit(now.ms) != Circuit::Closed;
    let mut found = Vec::new();
    let mut add = |kind, subject: &str, summary, opens_after| {
        found.push(AlertCondition { kind, subject: subject.to_owned(), summary, opens_after });
    };
    for (provider, reason) in &assessment.refusals {
        let (kind, summary) = match reason {
            Reason::Auth => (IncidentKind::BadKey, format!("Provider {provider} refuses the gateway's key.")),
            _ => (IncidentKind::EmptyAccount, format!("The account at provider {provider} is out of money or quota.")),
        };
        add(kind, provider, summary, Some(0));
    }
    for (name, target) in assessment.targets.iter().filter(|(_, target)| target.level >= Level::Degraded) {
        let summary = format!("Target {name}: {}", assessment.describe(target));
        if is_tripped(target) {
            add(IncidentKind::BreakerOpen, name, summary.clone(), Some(open_for));
        }
        let is_live = target.state != "unreliable" || is_fresh(target.calls.last_failure);
        let opens = target.is_serious && is_live && !is_tripped(target) && !target.is_about_keys;
        add(IncidentKind::TargetFailing, name, summary, opens.then_some(open_for));
    }
    for route in assessment.all_routes() {
        let Some(summary) = harm_text(route) else { continue };
        let is_explained = |name: &&str| assessment.targets.get(name).is_some_and(|it| it.is_serious && it.is_out);
        let opens = route.apis.iter().any(|api| {
            let is_live = is_fresh(api.last_harm) || (api.last_harm.is_some() && api.level == Level::Down);
            is_live && (api.targets.is_empty() || !api.targets.iter().all(is_explained))
        });
        add(
            IncidentKind::RouteFailing,
            route.name,
            format!("Route {}: {summary}", route.name),
            opens.then_some(open_for),
        );
    }
    found
}

pub fn update_timeline(assessment: &Assessment, worker: &Worker, now: Now) {
    let cause = |subject, text, since: Option<Millis>| {
        let started = now.unix_ms.saturating_sub(now.ms.saturating_sub(since.unwrap_or(now.ms)));
        Cause { subject, text, words: None, started, has_tripped: false }
    };
    let mut active = Vec::new();
    for (name, target) in assessment.targets.iter().filter(|(_, target)| target.is_serious) {
        let words = target.error().and_then(|error| error.message.clone());
        let has_tripped = target.breaker.circuit(now.ms) != Circuit::Closed;
        let cause = Cause {
            words,
            has_tripped,
            ..cause(format!("Target {name}"), format!("{}.", target.problem), target.since)
        };
        active.push(ActiveCause { cause, routes: assessment.routes_of(name).map(|route| route.name).collect() });
    }
    for (route, text) in assessment.all_routes().filter_map(|route| Some((route, harm_text(route)?))) {
        active
            .push(ActiveCause { cause: cause(format!("Route {}", route.name), text, None), routes: vec![route.name] });
    }
    for (_, subject, text) in &assessment.faults {
        active.push(ActiveCause { cause: cause((*subject).to_owned(), text.clone(), None), routes: Vec::new() });
    }
    let figures: BTreeMap<_, _> =
        assessment.all_routes().map(|route| (route.name, figures_of(route, assessment))).collect();
    Timeline::update(&worker.shared, |timeline| timeline.review(&active, &figures, now.unix_ms));
}

/// `None` unless the route's requests themselves show trouble.
fn harm_text(route: &RouteHealth) -> Option<String> {
    let harmed = route.apis.iter().filter(|api| api.last_harm.is_some());
    let sentences = harmed.map(|api| match api.api.filter(|_| route.apis.len() > 1) {
        Some(name) => format!("{} ({}).", api.problem, name.label()),
        None => format!("{}.", api.problem),
    });
    sentences.reduce(|text, sentence| format!("{text} {sentence}"))
}

fn figures_of<'g>(route: &RouteHealth<'g>, assessment: &Assessment) -> RouteFigures<'g> {
    let is_well = |name: &&str| assessment.targets.get(name).is_some_and(|target| !target.is_serious);
    let mut figures = RouteFigures::default();
    for api in &route.apis {
        (figures.total, figures.recent) = (figures.total.plus(api.total), figures.recent.plus(api.recent));
        figures.answered_by.extend(api.answering().into_iter().filter(is_well));
    }
    figures
}
