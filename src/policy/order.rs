//! Which of a route's targets may take a request, and in what order.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cost;
use crate::config::{Api, Nanos, Route, Stop, Strategy, Target};
use crate::wire::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoTarget {
    ServesTheApi,
    WithinTheCost,
}

/// `draw` is random, or with affinity the conversation's key.
pub fn choose<'r>(
    route: &'r Route,
    request: &Request,
    max_cost: Option<Nanos>,
    draw: u64,
    in_flight: impl Fn(&Target) -> u64,
) -> Result<Vec<&'r Stop>, NoTarget> {
    let is_named = |stop: &Stop| request.model() == Some(&stop.target.name) && stop.target.name != route.name;
    let serves = |stop: &&Stop| stop.target.provider.apis.contains(&request.api());
    let mut stops: Vec<&Stop> = route.stops.iter().filter(serves).collect();
    let home = stops.iter().find(|stop| is_named(stop)).or(stops.first()).ok_or(NoTarget::ServesTheApi)?;
    let home = &home.target;
    if request.api() == Api::Embeddings {
        stops.retain(|stop| stop.target.embedding_space == home.embedding_space);
    }
    if request.is_stateful() {
        stops.retain(|stop| stop.target.provider.name == home.provider.name);
    }
    if let Some(most) = max_cost {
        stops.retain(|stop| cost::worst_case(request, &stop.target).is_some_and(|cost| cost <= most));
    }
    // The bits of a float that is not negative sort as the float does.
    match route.strategy {
        Strategy::Ordered => {}
        Strategy::Cheapest => {
            stops.sort_by_cached_key(|stop| cost::worst_case(request, &stop.target).unwrap_or(Nanos::MAX));
        }
        // Weighted rendezvous hashing: taking one target away moves only the requests that chose it.
        Strategy::Weighted => {
            stops.sort_by_cached_key(|stop| (-uniform(draw, &stop.target.name).ln() / stop.weight).to_bits());
        }
        Strategy::LeastBusy => stops.sort_by_cached_key(|stop| {
            let tie_break = if stop.weight > 0.0 { uniform(draw, &stop.target.name) } else { 0.0 };
            (((in_flight(&stop.target) + 1) as f64 / stop.weight).to_bits(), tie_break.to_bits())
        }),
    }
    // A follow-up can only go to the home provider, so what it may refer to is written there too.
    let is_elsewhere = |stop: &Stop| request.leaves_state() && stop.target.provider.name != home.provider.name;
    stops.sort_by_key(|stop| (!is_named(stop), route.strategy != Strategy::Ordered && is_elsewhere(stop)));
    if stops.is_empty() { Err(NoTarget::WithinTheCost) } else { Ok(stops) }
}

/// Strictly between 0 and 1, and the same for the same draw and name.
pub fn uniform(draw: u64, name: &str) -> f64 {
    ((xxh3_64_with_seed(name.as_bytes(), draw) >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}
