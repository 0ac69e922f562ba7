//! Where a request on the client's listener goes: to an exchange, to an operator endpoint, or past the gateway.

use std::rc::Rc;

use crate::admin;
use crate::api::headers::api_of_caller;
use crate::api::path::{ClientPath, is_for_files_or_batches, model_query, operation_at};
use crate::config::{Api, Mount};
use crate::exchange::{self, EventContext, Intake, RequestLog, SHARED_ROUTE_PREFIX};
use crate::gateway::{Caller, Gateway, Refusal};
use crate::gateway::{anonymous, cors};
use crate::syntax::http::{Headers, header};
use crate::syntax::message::{Reply, RequestHead, excerpt, header_text};

/// Starts the name of each route that `fusebox render --drop-in` prints.
const OWN_ROUTES: &[u8] = b"fusebox";

pub(crate) enum Reception {
    /// Not the gateway's business.
    Pass,
    Answer(Reply),
    /// An API request that ends here, with its record for the access log.
    Refuse(Reply, Box<RequestLog>),
    Read(Box<Intake>),
}

/// `property` looks up one of Envoy's attributes of the request. `added` gets the headers that every response to this
/// request must carry.
pub(super) fn receive(
    gateway: &Rc<Gateway>,
    headers: &Headers,
    property: impl Fn(Vec<&str>) -> Option<Vec<u8>>,
    added: &mut Headers,
    cx: &mut EventContext,
) -> Reception {
    let target = String::from_utf8_lossy(header(headers, ":path").unwrap_or_default());
    let (whole_path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
    let method = header_text(headers, ":method").unwrap_or_default();
    let shares_listener = gateway.topology().shares_listener;
    let not_ours = || {
        if shares_listener && !whole_path.starts_with(SHARED_ROUTE_PREFIX) {
            return Reception::Pass;
        }
        Reception::Answer(not_found(&gateway.config.mount, whole_path, headers))
    };
    let is_routed_here = || property(vec!["xds", "route_name"]).is_some_and(|name| name.starts_with(OWN_ROUTES));
    if gateway.topology().has_own_routes && !is_routed_here() {
        return not_ours();
    }
    let Some(path) = mounted_path(&gateway.config.mount, headers, whole_path) else { return not_ours() };
    // On a shared listener the other forms of a path belong to the user's own routes.
    let called = if shares_listener { ClientPath::as_written(path, query) } else { ClientPath::resolve(path, query) };
    let path = &*called.path;
    let query = called.query.as_deref();
    let deployment = called.deployment.as_deref();
    let head = RequestHead { method, path, query, deployment, headers };
    let operation = operation_at(path);
    let models = operation.is_none().then(|| model_query(path)).flatten();
    if operation.is_some() || models.is_some() || path.trim_end_matches('/') == "/v1/usage" {
        added.extend(cors::response_headers(&gateway.config, headers));
        if let Some(reply) = (method == "OPTIONS").then(|| cors::preflight(&gateway.config, headers)).flatten() {
            return Reception::Answer(reply);
        }
    }
    let metadata = |path: &[String]| {
        property(["metadata", "filter_metadata"].into_iter().chain(path.iter().map(String::as_str)).collect())
    };
    let has_admin_key = || admin::require_admin(gateway, &head).is_ok();
    let welcome =
        anonymous::check(&gateway.config, headers, || property(vec!["destination", "address"]), has_admin_key);
    if let (Err(refusal), None) = (&welcome, operation) {
        return Reception::Answer(refusal.reply(Api::Chat));
    }
    let caller = || welcome.and_then(|()| Caller::identify(&gateway.config, &gateway.secrets, headers, metadata));
    let now = cx.now;
    let unexpired = |caller: Option<Caller>| caller.iter().try_for_each(|it| it.check_expiry(now)).map(|()| caller);
    if let Some(query) = models.filter(|_| method == "GET") {
        let api = api_of_caller(path, headers);
        return Reception::Answer(match caller().and_then(unexpired) {
            Ok(caller) => admin::models(&gateway.config, &query, api, caller.as_ref().map(|caller| &*caller.tenant)),
            Err(refusal) => refusal.reply(api),
        });
    }
    match operation {
        // Without `cors.origins`, a browser's preflight is for the user's CORS filter or route.
        Some(_) if method == "OPTIONS" && shares_listener => Reception::Pass,
        Some(operation) => exchange::admit(gateway, operation, &head, caller(), cx)
            .map_or_else(|(reply, log)| Reception::Refuse(reply, log), Reception::Read),
        None if method == "GET" && path.trim_end_matches('/') == "/v1/usage" => match caller().and_then(unexpired) {
            Ok(Some(caller)) => Reception::Answer(admin::usage(gateway, &caller, cx.worker, cx.now)),
            Ok(None) if shares_listener => Reception::Pass,
            Ok(None) => {
                let message = "The gateway has no tenants; GET /v1/costs/summary shows what it has spent.";
                Reception::Answer(Refusal::new(404, "not_found", message).reply(Api::Chat))
            }
            Err(refusal) => Reception::Answer(refusal.reply(Api::Chat)),
        },
        None => admin::serve(gateway, &head, cx.worker, cx.now).map_or_else(not_ours, Reception::Answer),
    }
}

fn not_found(mount: &Mount, path: &str, headers: &Headers) -> Reply {
    let api = api_of_caller(path, headers);
    let advice = if is_for_files_or_batches(path) {
        "Files and batches stay at one provider and cannot fail over, so call that provider for them.".to_owned()
    } else if api == Api::Gemini {
        "Of Gemini's API it has generateContent, its stream, countTokens and the list of models.".to_owned()
    } else if path.ends_with("/images/variations") {
        "Of the API for images it has generations and edits.".to_owned()
    } else {
        format!("Its base URL ends in {}/v1.", mount.prefix)
    };
    let message = format!("The gateway does not serve {} on this host. {advice}", excerpt(path));
    Refusal::new(404, "not_found", message).reply(api)
}

fn mounted_path<'p>(mount: &Mount, headers: &Headers, path: &'p str) -> Option<&'p str> {
    let is_mounted_host = || {
        let authority = header_text(headers, ":authority").unwrap_or_default().to_ascii_lowercase();
        let without_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let names = [authority.as_str(), without_port.map_or(&authority, |(host, _)| host)];
        let matches =
            |pattern: &String, name: &str| pattern.strip_prefix('*').map_or(pattern == name, |end| name.ends_with(end));
        mount.hosts.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
    };
    path.strip_prefix(&mount.prefix).filter(|_| mount.hosts.is_empty() || is_mounted_host())
}
