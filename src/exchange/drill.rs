//! `x-fusebox-drill`: the admin's rehearsal of a failover, on one request.

use percent_encoding::percent_decode;

use crate::gateway::{Gateway, Refusal};
use crate::syntax::http::{Headers, header};
use crate::syntax::message::excerpt;

/// The targets that the request treats as down. Names are written as in `x-fusebox-failover`.
pub(crate) fn drilled_targets(gateway: &Gateway, headers: &Headers) -> Result<Vec<String>, Refusal> {
    let mut lists = headers.iter().filter(|(name, _)| name == "x-fusebox-drill").peekable();
    if lists.peek().is_none() {
        return Ok(Vec::new());
    }
    if gateway.config.admin_key_env.is_none() {
        let message = "x-fusebox-drill needs the admin key, and the gateway has none; set admin_key_env.";
        return Err(Refusal::new(403, "admin_key_not_set", message));
    }
    if !header(headers, "x-fusebox-admin-key").is_some_and(|key| gateway.secrets.is_admin_key(key.trim_ascii())) {
        return Err(Refusal::new(
            401,
            "invalid_api_key",
            "x-fusebox-drill needs the admin key in x-fusebox-admin-key.",
        ));
    }
    let names = lists.flat_map(|(_, list)| list.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    let known = |written: &[u8]| {
        let name = percent_decode(written).decode_utf8_lossy();
        match gateway.targets.contains_key(&*name) {
            true => Ok(name.into_owned()),
            false => Err(Refusal::invalid(format!("x-fusebox-drill: no target is named {:?}.", excerpt(&name)))),
        }
    };
    let targets: Vec<_> = names.filter(|name| !name.is_empty()).map(known).collect::<Result<_, _>>()?;
    if targets.is_empty() { Err(Refusal::invalid("x-fusebox-drill names no target.")) } else { Ok(targets) }
}
