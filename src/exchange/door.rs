//! What a request's headers decide: whether it is ours, whose it is, and whether its body is worth reading.

use std::rc::Rc;
use std::sync::Arc;

use super::action::{DROP_IN_PREFIX, Reply, Turn};
use super::gateway::Gateway;
use super::intake::{Client, Intake};
use super::operator;
use super::receipt::Receipt;
use super::refusal::{Refusal, excerpt};
use crate::config::{Api, Mount, Tenant, TenantFrom, WILDCARD, usd_to_nanos};
use crate::state::Outcome;
use crate::wire::{self, Headers};

const LONGEST_TENANT_NAME: usize = 128;

pub enum Reception {
    /// Not the gateway's business.
    Pass,
    Answer(Reply),
    /// An API request that ends here, with its record for the access log.
    Refuse(Reply, Box<Receipt>),
    Read(Box<Intake>),
}

/// A request's line and headers.
pub struct Head<'h> {
    pub method: &'h str,
    /// Without the mount's prefix and the query.
    pub path: &'h str,
    pub query: Option<&'h str>,
    pub headers: &'h Headers,
}

fn text<'h>(headers: &'h Headers, name: &str) -> Option<&'h str> {
    str::from_utf8(wire::header(headers, name)?).ok()
}

/// `metadata` looks up a path in the request's dynamic metadata.
pub fn receive(
    gateway: &Rc<Gateway>,
    headers: &Headers,
    metadata: impl FnOnce(&[String]) -> Option<Vec<u8>>,
    turn: &mut Turn,
) -> Reception {
    let target = String::from_utf8_lossy(wire::header(headers, ":path").unwrap_or_default());
    let (whole_path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
    let method = text(headers, ":method").unwrap_or_default();
    let not_ours = || {
        if gateway.is_dropped_in() && !whole_path.starts_with(DROP_IN_PREFIX) {
            return Reception::Pass;
        }
        let (path, prefix) = (excerpt(whole_path), &gateway.config.mount.prefix);
        let message = format!("The gateway does not serve {path} on this host. Its base URL ends in {prefix}/v1.");
        Reception::Answer(Refusal::new(404, "not_found", message).reply(Api::Chat))
    };
    let Some(path) = mounted_path(&gateway.config.mount, headers, whole_path) else { return not_ours() };
    let head = Head { method, path, query, headers };
    match wire::api_at(path) {
        // A browser's preflight is for the user's CORS filter or route.
        Some(_) if method == "OPTIONS" && gateway.is_dropped_in() => Reception::Pass,
        Some(api) => begin(gateway, api, &head, metadata, turn),
        None if method == "GET" && path.trim_end_matches('/') == "/v1/models" => {
            Reception::Answer(match identify(gateway, headers, metadata) {
                Ok(tenant) => models(gateway, tenant.map(|(tenant, _)| tenant).as_deref()),
                Err(refusal) => refusal.reply(Api::Chat),
            })
        }
        None => operator::serve(gateway, &head, turn).map_or_else(not_ours, Reception::Answer),
    }
}

fn mounted_path<'p>(mount: &Mount, headers: &Headers, path: &'p str) -> Option<&'p str> {
    let is_mounted_host = || {
        let authority = text(headers, ":authority").unwrap_or_default().to_ascii_lowercase();
        let without_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let names = [authority.as_str(), without_port.map_or(&authority, |(host, _)| host)];
        let matches =
            |pattern: &String, name: &str| pattern.strip_prefix('*').map_or(pattern == name, |end| name.ends_with(end));
        mount.hosts.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
    };
    path.strip_prefix(&mount.prefix).filter(|_| mount.hosts.is_empty() || is_mounted_host())
}

fn begin(
    gateway: &Rc<Gateway>,
    api: Api,
    head: &Head,
    metadata: impl FnOnce(&[String]) -> Option<Vec<u8>>,
    turn: &mut Turn,
) -> Reception {
    let mut receipt = Receipt::new(api, excerpt(text(head.headers, "x-request-id").unwrap_or_default()), turn.now);
    let declared_size = text(head.headers, "content-length").and_then(|size| size.parse::<u64>().ok());
    let held = turn.worker.hold_bytes(gateway.config.limits.max_buffered_bytes);
    let checked = identify(gateway, head.headers, metadata).and_then(|tenant| {
        let (tenant, name) = tenant.unzip();
        receipt.tenant = name;
        let client = client(gateway, head, tenant)?;
        Intake::check_size(gateway, &held, declared_size.unwrap_or(0)).map(|()| client)
    });
    match checked {
        Ok(client) => Reception::Read(Box::new(Intake::new(Rc::clone(gateway), client, receipt, held))),
        Err(refusal) => {
            Reception::Refuse(receipt.refuse(gateway, Outcome::Rejected, &refusal, turn), Box::new(receipt))
        }
    }
}

fn client(gateway: &Gateway, head: &Head, tenant: Option<Arc<Tenant>>) -> Result<Client, Refusal> {
    if head.method != "POST" {
        return Err(Refusal::new(405, "invalid_request", format!("{} takes only POST.", head.path)));
    }
    if wire::is_compressed(head.headers) {
        return Err(Refusal::invalid("The request body is compressed; send it without content-encoding."));
    }
    let cost_limit = |written: &[u8]| {
        let usd = str::from_utf8(written).ok().and_then(|usd| usd.trim().parse().ok());
        usd.and_then(usd_to_nanos)
            .ok_or_else(|| Refusal::invalid("x-fusebox-max-cost-usd must be a number, such as 0.05."))
    };
    let copy = |name, default: &[u8]| wire::header(head.headers, name).unwrap_or(default).to_vec();
    Ok(Client {
        tenant,
        max_cost: wire::header(head.headers, "x-fusebox-max-cost-usd").map(cost_limit).transpose()?,
        forwarded: wire::forwardable(head.headers, &gateway.config.forward_headers),
        query: head.query.map(str::to_owned),
        authority: copy(":authority", b"fusebox"),
        proto: copy("x-forwarded-proto", b"http"),
    })
}

/// The tenant whose limits apply, and the caller's own name, which differs where the tenant is `*`.
fn identify(
    gateway: &Gateway,
    headers: &Headers,
    metadata: impl FnOnce(&[String]) -> Option<Vec<u8>>,
) -> Result<Option<(Arc<Tenant>, String)>, Refusal> {
    let config = &gateway.config;
    let unauthorized = |message| Refusal::new(401, "invalid_api_key", message);
    let name = match &config.tenant_from {
        _ if !config.has_tenants() => return Ok(None),
        None => {
            let tenant = wire::client_key(headers).into_iter().find_map(|key| gateway.secrets.tenant_with_key(key));
            let tenant =
                tenant.ok_or_else(|| unauthorized("The API key is missing or is not one of this gateway's."))?;
            return Ok(Some((Arc::clone(tenant), tenant.name.clone())));
        }
        // A second value could be the client's own, next to the one that a filter added.
        Some(TenantFrom::Header(wanted)) => {
            let mut values = headers.iter().filter(|(name, _)| name == wanted);
            values.next().filter(|_| values.next().is_none()).map(|(_, value)| value.clone())
        }
        Some(TenantFrom::Metadata(path)) => metadata(path),
    };
    let is_name = |name: &String| (1..=LONGEST_TENANT_NAME).contains(&name.len()) && !name.contains(char::is_control);
    let name = name.and_then(|name| String::from_utf8(name).ok()).filter(is_name);
    let name = name.ok_or_else(|| unauthorized("The request does not name one tenant, as text of 1 to 128 bytes."))?;
    let tenant = config.tenants.get(&name).or_else(|| config.tenants.get(WILDCARD));
    let tenant = tenant.ok_or_else(|| unauthorized("The request's tenant is not one of this gateway's."))?;
    Ok(Some((Arc::clone(tenant), name)))
}

/// `*` is no name that a client could choose, so its targets stand for it.
fn models(gateway: &Gateway, tenant: Option<&Tenant>) -> Reply {
    let routes = &gateway.config.routes;
    let mut names = Vec::new();
    for route in routes.values().filter(|route| tenant.is_none_or(|tenant| tenant.may_use(&route.name))) {
        if route.name == WILDCARD {
            let targets = route.stops.iter().map(|stop| stop.target.name.as_str());
            names.extend(targets.filter(|name| !routes.contains_key(*name)));
        } else {
            names.push(&route.name);
        }
    }
    Reply::json(200, wire::models_body(names.into_iter()))
}
