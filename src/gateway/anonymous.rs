//! Whom a gateway without tenants turns away: web pages, and other machines.
//!
//! A browser lets any page post to a loopback port, and says whose page it is in `origin`. A page can also point its own
//! name at this machine, which shows in `host`.

use std::net::SocketAddr;
use std::num::NonZeroU16;

use super::refusal::Refusal;
use crate::config::{Callers, Config, Endpoint, Placement, WILDCARD};
use crate::syntax::http::{Headers, header};
use crate::syntax::message::{excerpt, header_text};

/// `destination` gives the address that the client connected to.
pub(crate) fn check(
    config: &Config,
    headers: &Headers,
    destination: impl FnOnce() -> Option<Vec<u8>>,
    has_admin_key: impl FnOnce() -> bool,
) -> Result<(), Refusal> {
    let Some(callers) = config.rendered_callers().filter(|_| !config.has_tenants()) else { return Ok(()) };
    match (config.placement(), callers) {
        // The user has said that the listener's own filters decide who may call.
        (Placement::DropIn, Callers::Anyone) => return Ok(()),
        (Placement::DropIn, _) => check_destination(destination())?,
        _ => {}
    }
    let host = header_text(headers, ":authority").unwrap_or_default();
    // A host that `mount.hosts` lacks does not get this far.
    let hosts = &config.mount.hosts;
    let is_own_host = || (!hosts.is_empty() && hosts.iter().all(|it| it != WILDCARD)) || is_local(host);
    if callers != Callers::Anyone && !is_own_host() {
        let message = format!(
            "The gateway has no tenants, so it does not answer for the host {:?}. \
             List that in mount.hosts, together with localhost and 127.0.0.1.",
            excerpt(host)
        );
        return Err(Refusal::new(403, "host_not_allowed", message));
    }
    let Some(origin) = header(headers, "origin").map(String::from_utf8_lossy) else { return Ok(()) };
    let is_same = origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    let is_for_cors_filter = config.placement() == Placement::DropIn && !is_unasked_post(headers);
    if (is_same && is_own_host()) || is_for_cors_filter || has_admin_key() {
        return Ok(());
    }
    let message = format!(
        "The gateway has no tenants, so it does not answer pages from {:?}. Add tenants and cors.origins.",
        excerpt(&origin)
    );
    Err(Refusal::new(403, "origin_not_allowed", message))
}

/// A browser asks the listener's CORS filter before it posts JSON, and before it shows a page any response.
fn is_unasked_post(headers: &Headers) -> bool {
    let is_json = header(headers, "content-type").is_some_and(|kind| kind.starts_with(b"application/json"));
    header(headers, ":method") == Some(b"POST") && !is_json
}

/// Whether no stranger's DNS can give this name. One without a dot is a container's, or that of a proxy's upstream.
fn is_local(authority: &str) -> bool {
    let is_local_name = |host: &str| !host.contains(['.', ':']) || host.ends_with(".internal");
    // Nearly every request has one of these, and is spared the parser.
    let is_usual =
        |(host, port): (&str, &str)| matches!(host, "127.0.0.1" | "localhost") && port.parse::<NonZeroU16>().is_ok();
    authority.split_once(':').is_some_and(is_usual)
        || Endpoint::parse(&format!("http://{authority}")).is_ok_and(|it| it.is_loopback() || is_local_name(&it.host))
}

/// A client can forge its own address with `x-forwarded-for`, but not this one. A Unix socket has none.
fn check_destination(destination: Option<Vec<u8>>) -> Result<(), Refusal> {
    let address = destination.and_then(|text| String::from_utf8(text).ok()?.parse::<SocketAddr>().ok());
    if address.is_none_or(|address| address.ip().to_canonical().is_loopback()) {
        return Ok(());
    }
    let message = "The gateway has no tenants, so it answers only on loopback. \
                   Add tenants, or run `fusebox render` again with --allow-anonymous.";
    Err(Refusal::new(403, "host_not_allowed", message))
}
