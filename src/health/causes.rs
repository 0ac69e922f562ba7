//! Brings the timeline up to date with the gateway's assessment.

use std::collections::BTreeMap;

use super::assessment::Assessment;
use super::route::RouteHealth;
use super::timeline::{ActiveCause, Cause, RouteFigures, Timeline};
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::store::Shared;

pub(crate) fn update_timeline(assessment: &Assessment, shared: &Shared, now: Now) {
    let active = active_causes(assessment, now);
    let figures: BTreeMap<_, _> =
        assessment.all_routes().map(|route| (route.name, figures_of(route, assessment))).insert_each();
    Timeline::update(shared, |timeline| timeline.review(&active, &figures, now.unix_ms));
}

fn active_causes<'a>(assessment: &'a Assessment, now: Now) -> Vec<ActiveCause<'a>> {
    let new_cause = |subject, text| Cause { subject, text, words: None, started: now.unix_ms, has_tripped: false };
    let mut active = Vec::new();
    for target in assessment.targets.values().filter(|target| target.is_serious) {
        let age = target.since.map_or(0, |since| now.ms.saturating_sub(since));
        let cause = Cause {
            subject: target.subject(),
            text: format!("{}.", target.problem),
            words: target.words().map(str::to_owned),
            started: now.unix_ms.saturating_sub(age),
            has_tripped: target.has_tripped_itself(),
        };
        let routes = assessment.routes_of(target.name()).map(|route| route.name).collect();
        active.push(ActiveCause { cause, routes });
    }
    for route in assessment.all_routes() {
        if let Some(problems) = route.request_problems() {
            active.push(ActiveCause { cause: new_cause(route.subject(), problems), routes: vec![route.name] });
        }
    }
    for fault in &assessment.faults {
        active.push(ActiveCause { cause: new_cause(fault.subject.to_owned(), fault.text.clone()), routes: Vec::new() });
    }
    active
}

fn figures_of<'g>(route: &RouteHealth<'g>, assessment: &Assessment) -> RouteFigures<'g> {
    let is_well = |name: &&str| assessment.targets.get(name).is_some_and(|target| !target.is_serious);
    let mut figures = RouteFigures::default();
    for api in &route.apis {
        figures.total = figures.total.plus(api.total);
        figures.recent = figures.recent.plus(api.recent);
        figures.answered_by.extend(api.answering().into_iter().filter(is_well));
    }
    figures
}
