//! `GET /v1/models`: the names that a caller may put in `model`.

use crate::api::bodies::{model_list, model_object};
use crate::api::path::ModelQuery;
use crate::config::{Api, Config, Tenant};
use crate::gateway::Refusal;
use crate::syntax::message::Reply;

/// In the shape of `api`. A model that the tenant may not use is not found.
pub(crate) fn models(config: &Config, query: &ModelQuery, api: Api, tenant: Option<&Tenant>) -> Reply {
    let may_use = |route: &str| tenant.is_none_or(|tenant| tenant.may_use(route));
    let body = match query {
        ModelQuery::All => model_list(api, &names(config, may_use)),
        ModelQuery::One(name) if config.route_for(Some(name)).is_some_and(|route| may_use(&route.name)) => {
            model_object(api, name)
        }
        ModelQuery::One(name) => return Refusal::unknown_model(name).reply(api),
    };
    Reply::json(200, body.to_string().into_bytes())
}

/// A name that ends in `*` is none that a client could choose, so the targets that it leads to are listed in its place.
fn names(config: &Config, may_use: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut names = Vec::new();
    for route in config.routes.values().filter(|route| may_use(&route.name)) {
        if route.prefix().is_some() {
            let targets = route.targets.iter().map(|listed| &listed.target).filter(|target| !target.passes_model);
            let leads_here = |name: &&str| config.route_for(Some(name)).is_some_and(|it| it.name == route.name);
            names.extend(targets.map(|target| target.name.as_str()).filter(leads_here));
        } else {
            names.push(&route.name);
        }
    }
    names
}
