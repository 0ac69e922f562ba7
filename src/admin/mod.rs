//! The operator endpoints: their paths, and who may call them. Each answers for the whole process.

mod control;
mod costs;
mod findings;
mod health;
mod incidents;
mod metrics;
mod minutes;
mod models;
mod money;
mod page;
mod spend;
mod spend_query;
mod status;
mod target_status;
mod usage;

use serde::Serialize;

use self::control::Named;
use self::health::HealthReport;
pub(crate) use self::models::models;
pub(crate) use self::usage::usage;
use crate::api::headers::client_key;
use crate::breaker::Force;
use crate::clock::Now;
use crate::config::Api;
use crate::gateway::setup;
use crate::gateway::{Gateway, Refusal, Worker};
use crate::health::Assessment;
use crate::syntax::http::header;
use crate::syntax::message::{Reply, RequestHead, excerpt, pair};

#[derive(Clone, Copy)]
enum AdminEndpoint<'p> {
    Health,
    Metrics,
    Costs,
    Spend,
    Minutes,
    Page,
    /// The page's links are relative, so it needs the slash.
    PageWithoutSlash,
    Status,
    Force(&'p str, Option<Force>),
    Maintenance(Named<'p>),
}

impl<'p> AdminEndpoint<'p> {
    fn at(path: &'p str) -> Option<Self> {
        Some(match path.strip_suffix('/').unwrap_or(path) {
            "/v1/health" => Self::Health,
            "/v1/metrics" => Self::Metrics,
            "/v1/costs/summary" => Self::Costs,
            "/v1/costs" => Self::Spend,
            "/fusebox/history" => Self::Minutes,
            "/fusebox" if path.ends_with('/') => Self::Page,
            "/fusebox" => Self::PageWithoutSlash,
            "/fusebox/status" => Self::Status,
            other => {
                let (section, rest) = other.strip_prefix("/fusebox/")?.split_once('/')?;
                match (section, rest.rsplit_once('/')?) {
                    ("targets", (name, "open")) => Self::Force(name, Some(Force::Open)),
                    ("targets", (name, "close")) => Self::Force(name, Some(Force::Closed)),
                    ("targets", (name, "auto")) => Self::Force(name, None),
                    ("targets", (name, "maintenance")) => Self::Maintenance(Named::Target(name)),
                    ("providers", (name, "maintenance")) => Self::Maintenance(Named::Provider(name)),
                    _ => return None,
                }
            }
        })
    }

    fn methods(self) -> &'static [&'static str] {
        match self {
            Self::Force(..) => &["POST"],
            Self::Maintenance(_) => &["POST", "DELETE"],
            _ => &["GET", "HEAD"],
        }
    }
}

/// `None` for a path that is not one of them.
pub(crate) fn serve(gateway: &Gateway, head: &RequestHead, worker: &Worker, now: Now) -> Option<Reply> {
    let endpoint = AdminEndpoint::at(head.path)?;
    let mut reply = answer(endpoint, gateway, head, worker, now).unwrap_or_else(|refusal| refusal.reply(Api::Chat));
    reply.headers.extend([pair("cache-control", "no-store"), pair("x-content-type-options", "nosniff")]);
    match reply.status {
        401 => reply.headers.push(pair("www-authenticate", "Bearer")),
        405 => reply.headers.push(pair("allow", endpoint.methods().join(", "))),
        _ => {}
    }
    Some(reply)
}

fn answer(
    endpoint: AdminEndpoint,
    gateway: &Gateway,
    head: &RequestHead,
    worker: &Worker,
    now: Now,
) -> Result<Reply, Refusal> {
    if !endpoint.methods().contains(&head.method) {
        let message = format!("{} takes only {}.", excerpt(head.path), endpoint.methods().join(" or "));
        return Err(Refusal::new(405, "invalid_request", message));
    }
    let may_read = || match gateway.config.admin_key_env.is_some() || gateway.config.has_tenants() {
        true => require_admin(gateway, head),
        false => Ok(()),
    };
    match endpoint {
        AdminEndpoint::Health => {
            let assessment = Assessment::of(gateway, worker, now);
            let strict = head.query.is_some_and(|query| query.split('&').any(is_strict));
            // Only traffic can show that a target is back, so an instance that would probe one must keep getting it.
            let status = if strict && !assessment.takes_calls() { 503 } else { 200 };
            Ok(report(status, &HealthReport::of(&assessment, gateway, worker, now)))
        }
        AdminEndpoint::Metrics | AdminEndpoint::Costs if worker.are_stats_dropped => {
            may_read().and(Err(Refusal::misconfigured(setup::STATS_DROPPED)))
        }
        AdminEndpoint::Metrics => may_read().map(|()| report(200, &metrics::Metrics::of(gateway, worker, now))),
        AdminEndpoint::Costs => may_read().map(|()| report(200, &costs::Costs::of(gateway, worker, now))),
        AdminEndpoint::Spend => {
            may_read()?;
            let query = spend_query::SpendQuery::parse(head.query.unwrap_or_default(), now)?;
            Ok(report(200, &spend::SpendReport::of(gateway, &query, worker)?))
        }
        AdminEndpoint::Minutes => {
            may_read()?;
            Ok(report(200, &minutes::MinutesReport::of(worker, now)?))
        }
        AdminEndpoint::Status => may_read().map(|()| {
            report(200, &status::StatusReport::of(&Assessment::of(gateway, worker, now), gateway, worker, now))
        }),
        // The page holds no data, and a browser cannot send the key before the page has asked for it.
        AdminEndpoint::Page => Ok(page::reply(may_read().map_or_else(|refusal| refusal.status, |()| 200))),
        AdminEndpoint::PageWithoutSlash => {
            Ok(Reply { status: 308, headers: vec![pair("location", "fusebox/")], body: Vec::new() })
        }
        AdminEndpoint::Force(target, wanted) => {
            require_admin(gateway, head)?;
            Ok(report(200, &control::force(gateway, head, (target, wanted), now)?))
        }
        AdminEndpoint::Maintenance(named) => {
            require_admin(gateway, head)?;
            Ok(report(200, &control::maintain(gateway, head, named, worker, now)?))
        }
    }
}

fn is_strict(parameter: &str) -> bool {
    matches!(parameter, "strict=1" | "strict=true" | "strict")
}

pub(crate) fn require_admin(gateway: &Gateway, head: &RequestHead) -> Result<(), Refusal> {
    if gateway.config.admin_key_env.is_none() {
        let message = "This needs the admin key, and the gateway has none; set admin_key_env in its configuration.";
        return Err(Refusal::new(403, "admin_key_not_set", message));
    }
    let own_header = header(head.headers, "x-fusebox-admin-key").map(<[u8]>::trim_ascii);
    if own_header.into_iter().chain(client_key(head.headers)).any(|key| gateway.secrets.is_admin_key(key)) {
        return Ok(());
    }
    let message = "The admin key is missing or wrong; send it as a bearer or in x-fusebox-admin-key.";
    Err(Refusal::new(401, "invalid_api_key", message))
}

fn report(status: u16, body: &impl Serialize) -> Reply {
    let mut body = serde_json::to_vec(body).unwrap_or_default();
    body.push(b'\n');
    Reply::json(status, body)
}
