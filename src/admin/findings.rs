//! The headline and the findings under it, which the status page and `fusebox status` both print as they come.

use std::cmp::Reverse;

use serde::Serialize;

use crate::health::{Assessment, Incident, IncidentKind, Level};

const MOST_FINDINGS: usize = 50;

#[derive(Serialize)]
pub(crate) struct Findings<'a> {
    headline: String,
    /// Worst first.
    findings: Vec<Finding<'a>>,
    findings_left_out: usize,
}

#[derive(Serialize)]
struct Finding<'a> {
    level: Level,
    subject: String,
    text: String,
    /// The target that it is about.
    target: Option<&'a str>,
    /// The provider's.
    words: Option<&'a str>,
}

impl<'a> Findings<'a> {
    pub(crate) fn of(assessment: &'a Assessment, alerts: &[Incident], is_admin: bool) -> Self {
        let plain = |level, subject, text| Finding { level, subject, text, target: None, words: None };
        let faults =
            assessment.faults.iter().map(|fault| plain(fault.level, fault.subject.to_owned(), fault.text.clone()));
        let routes = assessment.all_routes().flat_map(|route| {
            let troubled = route.apis.iter().filter(|api| api.level > Level::Healthy);
            troubled.map(|api| plain(api.level, format!("Route {}", route.label(api)), format!("{}.", api.problem)))
        });
        let targets = assessment.targets.iter().filter(|(_, target)| target.is_worth_a_finding());
        let targets = targets.map(|(name, target)| Finding {
            target: Some(name),
            words: target.words().filter(|_| is_admin),
            ..plain(target.level, target.subject(), assessment.describe(target))
        });
        // A target that is at its limit has a finding of its own.
        let is_cut_off =
            |it: &&Incident| it.kind == IncidentKind::BudgetExhausted && !it.subject.starts_with("target/");
        let cut_off =
            alerts.iter().filter(is_cut_off).map(|it| plain(Level::Notice, "Cut off".to_owned(), it.summary.clone()));
        let mut findings: Vec<_> = faults.chain(routes).chain(cut_off).chain(targets).collect();
        findings.sort_by_key(|finding| Reverse(finding.level));
        let findings_left_out = findings.len().saturating_sub(MOST_FINDINGS);
        findings.truncate(MOST_FINDINGS);
        Self { headline: headline(assessment), findings, findings_left_out }
    }
}

fn headline(assessment: &Assessment) -> String {
    let routes = assessment.routes.len();
    let targets = assessment.targets.len();
    let routes_at = |level| assessment.routes.iter().filter(|it| it.apis.iter().any(|api| api.level == level)).count();
    let troubled = assessment.targets.values().filter(|target| target.level >= Level::Degraded).count();
    match (assessment.level, routes_at(Level::Down), routes_at(Level::Degraded)) {
        (Level::Down, ..) => "Down: no route is being answered".to_owned(),
        (Level::Healthy | Level::Notice, ..) => "Healthy".to_owned(),
        (_, down @ 1.., _) => format!("Degraded: no answers on {down} of {routes} routes"),
        (_, _, losing @ 1..) => format!("Degraded: requests go unanswered on {losing} of {routes} routes"),
        _ if assessment.unrouted.level > Level::Healthy => "Degraded: the gateway is refusing requests".to_owned(),
        _ if troubled > 0 => format!("Degraded: trouble at {troubled} of {targets} targets"),
        _ => "Degraded: trouble around the gateway".to_owned(),
    }
}
