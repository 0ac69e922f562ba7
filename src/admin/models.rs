//! `GET /v1/models`: the names that a caller may put in `model`.

use crate::config::{Tenant, WILDCARD};
use crate::gateway::{Gateway, Reply};
use crate::wire;

/// The route `*` is no name that a client could choose, so its targets are listed in its place.
pub fn models(gateway: &Gateway, tenant: Option<&Tenant>) -> Reply {
    let routes = &gateway.config.routes;
    let mut names = Vec::new();
    for route in routes.values().filter(|route| tenant.is_none_or(|tenant| tenant.may_use(&route.name))) {
        if route.name == WILDCARD {
            let targets = route.stops.iter().map(|listed| listed.target.name.as_str());
            names.extend(targets.filter(|name| !routes.contains_key(*name)));
        } else {
            names.push(&route.name);
        }
    }
    Reply::json(200, wire::models_body(names.into_iter()))
}
