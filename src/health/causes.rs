//! Brings the timeline up to date with the gateway's assessment.

use super::assessment::{Assessment, Level};
use super::summary::Cause;
use super::timeline::{ActiveCause, Timeline};
use crate::clock::Now;
use crate::gateway::Worker;

pub(super) fn target_subject(name: &str) -> String {
    format!("Target {name}")
}

pub(super) fn route_subject(name: &str) -> String {
    format!("Route {name}")
}

pub(super) fn update_timeline(assessment: &Assessment, worker: &Worker, now: Now) {
    let active = active_causes(assessment, now);
    Timeline::update(worker, |timeline| timeline.review(&active, now.unix_ms));
}

fn active_causes(assessment: &Assessment, now: Now) -> Vec<ActiveCause> {
    let new_cause = |subject, text| Cause { subject, text, started: now.unix_ms, ..Cause::default() };
    let mut active = Vec::new();
    for target in assessment.targets.values().filter(|target| target.is_serious) {
        let age = target.since.map_or(0, |since| now.ms.saturating_sub(since));
        let cause = Cause {
            reason: target.kind_of_failure().map(str::to_owned),
            words: target.words().map(str::to_owned),
            gravity: target.gravity(),
            started: now.unix_ms.saturating_sub(age),
            ..new_cause(target.subject(), format!("{}.", target.problem))
        };
        active.push(ActiveCause { cause, is_from_figures: target.since.is_none() });
    }
    for route in assessment.all_routes() {
        if let Some(problems) = route.request_problems() {
            let cause = Cause { gravity: (route.level == Level::Down).into(), ..new_cause(route.subject(), problems) };
            active.push(ActiveCause { cause, is_from_figures: true });
        }
    }
    for fault in &assessment.faults {
        let cause = new_cause(fault.subject.to_owned(), fault.text.clone());
        active.push(ActiveCause { cause, is_from_figures: false });
    }
    active
}
