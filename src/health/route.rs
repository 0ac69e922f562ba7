//! How one route is doing in each API that its clients use, from what becomes of their requests.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::assessment::Level;
use super::causes::route_subject;
use super::target::TargetHealth;
use crate::clock::span_text;
use crate::config::{Api, Millis, Route, Target};
use crate::fit::can_serve;
use crate::gateway::RouteHandle;
use crate::routing::{RECENT, RequestCounts, RouteTraffic, Traffic, can_stand_in};

/// After this many lost requests with no output between them, a route is down whatever its targets' states.
const LOST_IN_A_ROW: u64 = 5;
/// This many requests that wait a whole minute, with no output for any, are a problem though none has failed yet.
const STUCK_REQUESTS: u64 = 3;

pub(crate) struct RouteHealth<'g> {
    pub name: &'g str,
    pub level: Level,
    pub apis: Vec<ApiHealth<'g>>,
}

pub(crate) struct ApiHealth<'g> {
    /// `None` for a route that has had no request, which is judged by all its targets.
    pub api: Option<Api>,
    pub level: Level,
    /// A sentence without its full stop. Empty if it is healthy.
    pub problem: String,
    /// The targets that can serve the API, and those of them that are not out.
    pub targets: Vec<&'g str>,
    pub usable: Vec<&'g str>,
    /// In the last minute, most answers first.
    pub answered_by: Vec<(&'g str, u64)>,
    pub recent: RequestCounts,
    pub total: RequestCounts,
    pub waiting: u64,
    /// When a request was last lost, or now if requests are stuck. `None` unless the requests themselves show a problem.
    pub last_problem: Option<Millis>,
}

impl<'g> RouteHealth<'g> {
    pub(crate) fn of(route: &'g RouteHandle, all: &BTreeMap<&str, TargetHealth<'g>>, now: Millis) -> Self {
        let config = &route.config;
        let judge = |api: Option<Api>, traffic: &Traffic| {
            let targets: Vec<_> = serving(config, api).filter_map(|target| all.get(target.name.as_str())).collect();
            (!targets.is_empty()).then(|| ApiHealth::of(api, traffic, &targets, now))
        };
        let used = route.traffic.read().filter(|(_, traffic)| traffic.has_had_requests());
        let mut apis: Vec<_> = used.filter_map(|(api, traffic)| judge(Some(api), &traffic)).collect();
        if apis.is_empty() {
            apis.extend(judge(None, &Traffic::default()));
        }
        Self::new(&config.name, apis)
    }

    pub(crate) fn without_targets(name: &'g str, traffic: &RouteTraffic, now: Millis) -> Self {
        let used = traffic.read().filter(|(_, traffic)| traffic.has_had_requests());
        Self::new(name, used.map(|(api, traffic)| ApiHealth::of(Some(api), &traffic, &[], now)).collect())
    }

    fn new(name: &'g str, apis: Vec<ApiHealth<'g>>) -> Self {
        let levels = || apis.iter().map(|api| api.level);
        let level = match (levels().min(), levels().max()) {
            (Some(Level::Down), _) => Level::Down,
            (_, worst) => worst.unwrap_or(Level::Healthy).min(Level::Degraded),
        };
        Self { name, level, apis }
    }

    /// What is wrong with its requests, in sentences. `None` unless those themselves show a problem.
    pub(crate) fn request_problems(&self) -> Option<String> {
        let affected = self.apis.iter().filter(|api| api.last_problem.is_some());
        let sentences = affected.map(|api| match api.api.filter(|_| self.apis.len() > 1) {
            Some(name) => format!("{} ({}).", api.problem, name.label()),
            None => format!("{}.", api.problem),
        });
        sentences.reduce(|text, sentence| format!("{text} {sentence}"))
    }

    /// What a report calls it.
    pub(crate) fn subject(&self) -> String {
        route_subject(self.name)
    }

    /// Its name, with the API unless it is used for chat alone.
    pub(crate) fn label(&self, api: &ApiHealth) -> String {
        match api.api.filter(|api| *api != Api::Chat || self.apis.len() > 1) {
            Some(api) => format!("{} ({})", self.name, api.label()),
            None => self.name.to_owned(),
        }
    }
}

impl<'g> ApiHealth<'g> {
    fn of(api: Option<Api>, traffic: &Traffic, targets: &[&TargetHealth<'g>], now: Millis) -> Self {
        let name = |target: &&TargetHealth<'g>| target.name();
        let usable: Vec<_> = targets.iter().filter(|target| !target.is_out()).map(name).collect();
        let ended = traffic.recent(now);
        let (waiting, waited) = traffic.waiting(now);
        let named =
            |(tag, count): &(_, u64)| Some((name(targets.iter().find(|it| it.handle.state.tag == *tag)?), *count));
        let mut answered_by: Vec<_> = ended.answerers.iter().filter_map(named).collect();
        answered_by.sort_by_key(|(_, count)| Reverse(*count));
        // Losses are over once a target has come back, or, when they are old, once one has answered anyone.
        let is_over = |at: Millis| {
            let has_answered = |target: &TargetHealth| now >= at + RECENT && target.breaker.gave_output_since(at);
            targets.iter().any(|target| target.calls.recovered_at >= Some(at) || has_answered(target))
        };
        let last_loss = traffic.last_loss.filter(|at| !is_over(*at));
        let recent = ended.counts;
        let in_a_row = traffic.lost_in_a_row;
        let is_losing = last_loss.is_some() && recent.loses_too_many();
        let loses_all = last_loss.is_some() && in_a_row >= LOST_IN_A_ROW;
        let is_stuck = waiting >= STUCK_REQUESTS && waited >= RECENT;
        let has_no_target = usable.is_empty() && !targets.is_empty();
        let problems = [
            has_no_target.then(|| "No target that can answer it is left".to_owned()),
            (loses_all && !is_losing).then(|| format!("Its last {in_a_row} requests got no answer")),
            is_losing.then(|| losses_text(recent)),
            is_stuck.then(|| {
                format!(
                    "{waiting} requests are waiting, and none has had output for {}",
                    span_text(waited - waited % 1000)
                )
            }),
        ];
        let level = match (has_no_target || loses_all, is_losing || is_stuck) {
            (true, _) => Level::Down,
            (_, true) => Level::Degraded,
            _ => Level::Healthy,
        };
        Self {
            problem: problems.into_iter().flatten().collect::<Vec<_>>().join(". "),
            targets: targets.iter().map(name).collect(),
            total: traffic.total,
            last_problem: is_stuck.then_some(now).or(last_loss.filter(|_| is_losing || loses_all)),
            api,
            level,
            usable,
            answered_by,
            recent,
            waiting,
        }
    }

    /// The targets that have answered lately, and still can.
    pub(crate) fn answering(&self) -> Vec<&'g str> {
        self.answered_by.iter().map(|(name, _)| *name).filter(|name| self.usable.contains(name)).collect()
    }
}

fn losses_text(counts: RequestCounts) -> String {
    let kinds = [
        (counts.unanswered, "got no answer from any target"),
        (counts.refused, "were refused for lack of room"),
        (counts.abandoned, "were given up by their clients"),
    ];
    let parts: Vec<_> =
        kinds.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    format!("Of {} requests in the last minute, {}", counts.all(), parts.join(" and "))
}

/// The targets that could answer a route's requests in one API. With `None`, all of them.
fn serving(route: &Route, api: Option<Api>) -> impl Iterator<Item = &Target> {
    let serving = route.usual_targets().filter(move |target| api.is_none_or(|api| can_serve(route, target, api)));
    let primary = serving.clone().next();
    serving.filter(move |target| api.zip(primary).is_none_or(|(api, primary)| can_stand_in(target, primary, api)))
}
