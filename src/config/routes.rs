//! Routes: the names that clients ask for, and the targets behind each.

use std::sync::Arc;

use super::document::{Document, Strategy, Translate};
use super::error::{ConfigError, require};
use super::shorthand::WrittenRoute;
use super::values::checks::{count, positive, positive_span};
use super::values::names::{ByName, each};
use super::{Api, Millis, NanoUsd, Share, Target, Timeouts};

const MOST_TARGETS_IN_A_ROUTE: usize = 64;
const LONGEST_QUEUE: u64 = 10_000;

#[derive(Clone, Debug)]
pub struct Route {
    pub name: String,
    pub targets: Vec<RouteTarget>,
    pub(crate) strategy: Strategy,
    pub(crate) affinity: bool,
    pub max_targets: usize,
    pub deadline: Millis,
    pub(crate) resume: bool,
    pub(crate) hold_tool_calls: bool,
    pub(crate) retry_rejected: bool,
    pub translate: Translate,
    pub(crate) spill_after: Millis,
    pub(crate) hedge_after: Option<Millis>,
    pub(crate) hedge_share: Share,
    pub(crate) max_cost: Option<NanoUsd>,
    pub queue_size: usize,
    pub queue_timeout: Millis,
    pub(crate) fallback_message: Option<String>,
}

impl Route {
    /// Without those for a full context window.
    pub fn usual_targets(&self) -> impl Iterator<Item = &Target> + Clone {
        self.targets.iter().filter(|listed| !listed.is_for_full_window).map(|listed| &*listed.target)
    }

    /// In a task's API, a model that is known to be for other work is passed over, unless the route has no other.
    pub(crate) fn serves_at(&self, target: &Target, api: Api) -> bool {
        let suits = |target: &Target| target.serves(api) && !target.is_for_other_work(api);
        suits(target) || (target.serves(api) && !self.usual_targets().any(suits))
    }
}

/// A target's place in one route.
#[derive(Clone, Debug)]
pub struct RouteTarget {
    pub target: Arc<Target>,
    /// 0 for a target that comes after all the weighted ones.
    pub weight: f64,
    /// It gets only the requests that are too long for another target.
    pub is_for_full_window: bool,
}

pub(super) fn resolve(document: &Document, targets: &ByName<Target>) -> Result<ByName<Route>, ConfigError> {
    each("routes", &document.routes.0, |at, name, route| {
        let written = &route.spec;
        let listed = route_targets(at, route, targets)?;
        let weighted = written.strategy == Strategy::Weighted;
        require(weighted || !written.affinity, &format!("{at}.affinity"), "needs the strategy weighted")?;
        let hedged = written.hedge_after.is_some();
        require(hedged || written.hedge_share.is_none(), &format!("{at}.hedge_share"), "needs hedge_after")?;
        if written.max_cost_usd.is_some() {
            require_prices(&format!("{at}.max_cost_usd"), name, &listed)?;
        }
        let most = positive(&format!("{at}.max_targets"), written.max_targets)?.unwrap_or(u64::MAX);
        let queue_size = count(&format!("{at}.queue.size"), written.queue.size, 0..=LONGEST_QUEUE)?;
        Ok(Route {
            name: name.to_owned(),
            strategy: written.strategy,
            affinity: written.affinity,
            max_targets: most.min(listed.len() as u64) as usize,
            deadline: positive_span(&format!("{at}.deadline"), written.deadline)?.unwrap_or(Timeouts::OF_SDKS),
            resume: written.resume.unwrap_or(true),
            hold_tool_calls: written.hold_tool_calls.unwrap_or(true),
            retry_rejected: written.retry_rejected,
            translate: written.translate,
            spill_after: written.spill_after.map_or(0, |span| span.0),
            hedge_after: positive_span(&format!("{at}.hedge_after"), written.hedge_after)?,
            hedge_share: written.hedge_share.unwrap_or(Share(100_000)),
            max_cost: written.max_cost_usd.map(|usd| usd.0),
            queue_size: queue_size.unwrap_or(1000) as usize,
            queue_timeout: written.queue.timeout.map_or(10_000, |span| span.0),
            fallback_message: written.fallback_message.clone(),
            targets: listed,
        })
    })
}

pub(super) fn require_prices(field: &str, route: &str, listed: &[RouteTarget]) -> Result<(), ConfigError> {
    match listed.iter().find(|entry| !entry.target.has_prices()) {
        None => Ok(()),
        Some(RouteTarget { target, .. }) => Err(ConfigError::new(
            field,
            format!("target {:?} of route {route:?} has no price; give it one, or set default_price", target.name),
        )),
    }
}

fn route_targets(at: &str, written: &WrittenRoute, targets: &ByName<Target>) -> Result<Vec<RouteTarget>, ConfigError> {
    let route = &written.spec;
    let listed = &route.targets;
    let targets_field = written.targets_field(at);
    let all = written.all_targets(at);
    require(!listed.is_empty() && all.len() <= MOST_TARGETS_IN_A_ROUTE, &targets_field, "needs 1 to 64 targets")?;
    if let Some(weights) = &route.weights {
        let field = format!("{at}.weights");
        let uses_weights = matches!(route.strategy, Strategy::Weighted | Strategy::LeastBusy);
        require(uses_weights, &field, "needs the strategy weighted or least_busy")?;
        if let Some(name) = weights.0.keys().find(|name| !listed.contains(name)) {
            return Err(ConfigError::unknown(format!("{field}.{name}"), "target in this route", name, listed.iter()));
        }
        require(weights.0.values().any(|weight| weight.0 > 0.0), &field, "needs a weight above 0")?;
    }
    let entry = |(position, (field, name)): (usize, &(String, &String))| {
        let repeated = all.iter().take(position).any(|(_, earlier)| earlier == name);
        require(!repeated, field, &format!("{name:?} is listed twice; to try it again, set its retries"))?;
        let target =
            targets.get(*name).ok_or_else(|| ConfigError::unknown(field.clone(), "target", name, targets.keys()))?;
        Ok(RouteTarget {
            target: Arc::clone(target),
            weight: route.weights.as_ref().map_or(1.0, |weights| weights.0.get(*name).map_or(0.0, |weight| weight.0)),
            is_for_full_window: position >= listed.len(),
        })
    };
    all.iter().enumerate().map(entry).collect()
}
