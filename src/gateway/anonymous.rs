//! Whom a gateway without tenants turns away: web pages, and other machines.
//!
//! A browser lets any page post to a loopback port, and says whose page it is in `origin`. A page can also point its own
//! name at this machine, which shows in `host`.

use std::net::SocketAddr;

use super::refusal::Refusal;
use crate::config::{Callers, Config, Endpoint, Placement};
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
    // On a listener of the user's own, hosts and origins are for its virtual hosts and its CORS filter.
    if config.placement() == Placement::DropIn {
        return if callers == Callers::Anyone { Ok(()) } else { check_destination(destination()) };
    }
    let host = header_text(headers, ":authority").unwrap_or_default();
    // A host that `mount.hosts` lacks does not get this far.
    let is_own_host = || !config.mount.hosts.is_empty() || is_local(host);
    if callers != Callers::Anyone && !is_own_host() {
        let message = format!(
            "The gateway has no tenants, so it does not answer for the host {:?}. Add that to mount.hosts.",
            excerpt(host)
        );
        return Err(Refusal::new(403, "host_not_allowed", message));
    }
    let Some(origin) = header(headers, "origin").map(String::from_utf8_lossy) else { return Ok(()) };
    let is_same = origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    if (is_same && is_own_host()) || has_admin_key() {
        return Ok(());
    }
    let message = format!(
        "The gateway has no tenants, so it does not answer pages from {:?}. Add tenants and cors.origins.",
        excerpt(&origin)
    );
    Err(Refusal::new(403, "origin_not_allowed", message))
}

/// Whether no stranger's DNS can give this name. One without a dot is a container's, or that of a proxy's upstream.
fn is_local(authority: &str) -> bool {
    let is_local_name = |host: &str| !host.contains(['.', ':']) || host == "host.docker.internal";
    Endpoint::parse(&format!("http://{authority}")).is_ok_and(|it| it.is_loopback() || is_local_name(&it.host))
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
