//! Which of a route's targets may take a request, and in what order.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::api::request::Request;
use crate::billing::{Quote, cost};
use crate::config::{Api, NanoUsd, Route, RouteTarget, Strategy, Target, Translate};
use crate::provider::usage::Usage;

/// The share of requests that `fastest` gives to the other targets, to keep their figures fresh.
const EXPLORED_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoTarget {
    ServesTheApi,
    WithinTheCost,
}

/// Every target that can take the request. `draw` is random, or with affinity the conversation's key.
/// `load` is a target's calls in flight, or for the strategy `fastest` its usual time to first output.
pub(crate) fn arrange<'r>(
    route: &'r Route,
    request: &Request,
    max_cost: Option<NanoUsd>,
    draw: u64,
    load: impl Fn(&Target) -> u64,
) -> Result<Vec<&'r RouteTarget>, NoTarget> {
    let fit = |entry: &&RouteTarget| request.fit(route, &entry.target).ok();
    let mut entries: Vec<_> = route.targets.iter().filter(|entry| fit(entry).is_some()).collect();
    let is_named = |entry: &RouteTarget| route.is_asked_for(&entry.target, request.model());
    let is_usual = |entry: &RouteTarget| route.is_usual(entry, request.model());
    let first = entries.first().filter(|entry| is_usual(entry));
    let primary = &entries.iter().find(|entry| is_named(entry)).or(first).ok_or(NoTarget::ServesTheApi)?.target;
    entries.retain(|entry| can_stand_in(&entry.target, primary, request.api()));
    if let Some(most) = max_cost {
        entries.retain(|entry| is_within(most, request, &entry.target));
    }
    // The bits of a float that is not negative sort as the float does.
    match route.strategy {
        Strategy::Ordered => {}
        Strategy::Cheapest => {
            entries.sort_by_cached_key(|entry| cost::worst_case(request, &entry.target).unwrap_or(NanoUsd::MAX));
        }
        // Weighted rendezvous hashing: taking one target away moves only the requests that chose it.
        Strategy::Weighted => {
            entries.sort_by_cached_key(|entry| (-uniform(draw, &entry.target.name).ln() / entry.weight).to_bits());
        }
        Strategy::Fastest => {
            entries.sort_by_cached_key(|entry| load(&entry.target));
            if uniform(draw, &route.name) < EXPLORED_SHARE && entries.len() > 1 {
                let other = entries.remove(1 + (draw % (entries.len() as u64 - 1)) as usize);
                entries.insert(0, other);
            }
        }
        Strategy::LeastBusy => entries.sort_by_cached_key(|entry| {
            let tie_break = if entry.weight > 0.0 { uniform(draw, &entry.target.name) } else { 0.0 };
            (((load(&entry.target) + 1) as f64 / entry.weight).to_bits(), tie_break.to_bits())
        }),
    }
    entries.sort_by_key(|entry| !is_named(entry));
    if route.translate == Translate::Fallback {
        entries.sort_by_key(fit);
    }
    entries.sort_by_key(|entry| !is_usual(entry));
    if entries.first().is_some_and(|entry| is_usual(entry)) { Ok(entries) } else { Err(NoTarget::WithinTheCost) }
}

fn is_within(most: NanoUsd, request: &Request, target: &Target) -> bool {
    cost::worst_case(request, target).is_some_and(|cost| cost <= most)
        && Quote::of(request, target, &Usage::default()).is_some_and(|quote| quote.fits(most, most))
}

/// Vectors of different spaces cannot be compared, so only a target of the same space may answer in place of another.
pub(crate) fn can_stand_in(target: &Target, primary: &Target, api: Api) -> bool {
    api != Api::Embeddings || target.embedding_space == primary.embedding_space
}

/// Strictly between 0 and 1, and the same for the same draw and name.
pub(crate) fn uniform(draw: u64, name: &str) -> f64 {
    ((xxh3_64_with_seed(name.as_bytes(), draw) >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}
