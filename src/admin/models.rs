//! `GET /v1/models`: the names that a caller may put in `model`.

use crate::api::bodies::models_body;
use crate::config::Tenant;
use crate::gateway::Gateway;
use crate::syntax::message::Reply;

/// A name that ends in `*` is none that a client could choose, so the targets that it leads to are listed in its place.
pub(crate) fn models(gateway: &Gateway, tenant: Option<&Tenant>) -> Reply {
    let routes = &gateway.config.routes;
    let mut names = Vec::new();
    for route in routes.values().filter(|route| tenant.is_none_or(|tenant| tenant.may_use(&route.name))) {
        if route.prefix().is_some() {
            let targets = route.targets.iter().map(|listed| &listed.target).filter(|target| !target.passes_model);
            let leads_here = |name: &&str| gateway.config.route_for(Some(name)).is_some_and(|it| it.name == route.name);
            names.extend(targets.map(|target| target.name.as_str()).filter(leads_here));
        } else {
            names.push(&route.name);
        }
    }
    Reply::json(200, models_body(names.into_iter()))
}
