//! What an API request's headers decide: whose it is, and whether its body is worth reading.

use std::rc::Rc;
use std::sync::Arc;

use super::context::EventContext;
use super::drill::drilled_targets;
use super::intake::{Intake, Refused};
use super::request::ClientHead;
use super::request_log::RequestLog;
use super::trace;
use crate::api::credential::Credential;
use crate::api::facts::Operation;
use crate::api::headers::forwardable;
use crate::api::registry::protocol;
use crate::config::{Api, Tenant, usd_to_nanos};
use crate::gateway::{Caller, Gateway, Refusal};
use crate::routing::Outcome;
use crate::syntax::compression::Compression;
use crate::syntax::http::{has_media_type, header};
use crate::syntax::message::{RequestHead, header_text, request_id};

pub(crate) fn admit(
    gateway: &Rc<Gateway>,
    (api, operation): (Api, Operation),
    head: &RequestHead,
    caller: Result<Option<Caller>, Refusal>,
    cx: &mut EventContext,
) -> Result<Box<Intake>, Refused> {
    let mut log = RequestLog::new(api, request_id(head.headers, &mut cx.worker.rng), cx.now);
    log.trace_id = trace::trace_id(head.headers);
    log.is_count = operation == Operation::CountTokens;
    let declared_size = header_text(head.headers, "content-length").and_then(|size| size.parse::<u64>().ok());
    let mut held = cx.worker.hold_bytes(gateway.config.limits.max_buffered_bytes);
    let checked = caller.and_then(|caller| {
        let unexpired = caller.as_ref().map_or(Ok(()), |caller| caller.check_expiry(cx.now));
        let (tenant, name) = caller.map(|caller| (caller.tenant, caller.name)).unzip();
        if let Some(name) = name.as_ref().filter(|_| gateway.config.has_several_tenants()) {
            held.set_tenant(name);
        }
        log.tenant = name;
        log.team = tenant.as_ref().and_then(|tenant| tenant.team_name()).map(str::to_owned);
        unexpired?;
        let head = check_head(gateway, api, head, tenant)?;
        log.is_drill = !head.drilled.is_empty();
        Intake::check_size(gateway, &held, declared_size.unwrap_or(0)).map(|()| head)
    });
    match checked {
        Ok(head) => Ok(Box::new(Intake::new(Rc::clone(gateway), operation, head, log, held, cx.worker.rng.u64(..)))),
        Err(refusal) => Err((log.refuse(gateway, Outcome::Rejected, &refusal, cx), Box::new(log))),
    }
}

fn check_head(
    gateway: &Gateway,
    api: Api,
    head: &RequestHead,
    tenant: Option<Arc<Tenant>>,
) -> Result<ClientHead, Refusal> {
    // On this status Codex goes over to HTTP at once.
    if header_text(head.headers, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
        return Err(Refusal::new(426, "invalid_request", format!("{} is served over HTTP, not WebSocket.", head.path)));
    }
    if head.method != "POST" {
        return Err(Refusal::new(405, "invalid_request", format!("{} takes only POST.", head.path)));
    }
    let call = protocol(api).read_path(head.path, head.query);
    if let Some(problem) = call.as_ref().and_then(|call| call.problem) {
        return Err(Refusal::invalid(problem));
    }
    let compression = Compression::of(head.headers).map_err(Refusal::invalid)?;
    if compression.is_some() && !gateway.topology().unpacks_requests {
        let message = "The request body is compressed, which needs an Envoy configuration from `fusebox render`; \
                       send it without content-encoding.";
        return Err(Refusal::invalid(message));
    }
    let cost_limit = |written: &[u8]| {
        let usd = str::from_utf8(written).ok().and_then(|usd| usd.trim().parse().ok());
        usd.and_then(usd_to_nanos)
            .ok_or_else(|| Refusal::invalid("x-fusebox-max-cost-usd must be a number, such as 0.05."))
    };
    let copy = |name, default: &[u8]| header(head.headers, name).unwrap_or(default).to_vec();
    let mut forwarded = forwardable(api, head.headers, &gateway.config.forward_headers);
    let credential = gateway.config.takes_clients_keys.then(|| {
        let is_gateways =
            |key: &[u8]| gateway.secrets.tenant_with_key(key).is_some() || gateway.secrets.is_admin_key(key);
        Credential::take(head.headers, &mut forwarded, &is_gateways)
    });
    let takes_forms = protocol(api).task_api().is_some_and(|api| api.takes_forms);
    let is_form = takes_forms && has_media_type(head.headers, "multipart/form-data");
    Ok(ClientHead {
        tenant,
        max_cost: header(head.headers, "x-fusebox-max-cost-usd").map(cost_limit).transpose()?,
        forwarded,
        credential: credential.flatten(),
        query: head.query.map(str::to_owned),
        compression,
        form_type: is_form.then(|| String::from_utf8_lossy(&copy("content-type", b"")).into_owned()),
        deployment: head.deployment.map(str::to_owned),
        call,
        authority: copy(":authority", b"fusebox"),
        proto: copy("x-forwarded-proto", b"http"),
        drilled: drilled_targets(gateway, head.headers)?,
    })
}
