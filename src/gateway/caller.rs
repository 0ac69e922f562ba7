//! Which tenant a request belongs to.

use std::sync::Arc;

use super::refusal::Refusal;
use crate::api::headers::client_key;
use crate::clock::{Now, utc_text};
use crate::config::{Config, Secrets, Tenant, TenantFrom, WILDCARD};
use crate::syntax::http::Headers;

const LONGEST_TENANT_NAME: usize = 128;

pub(crate) struct Caller {
    /// The tenant whose limits apply.
    pub tenant: Arc<Tenant>,
    /// The caller's own name, which differs from the tenant's where that is `*`.
    pub name: String,
}

impl Caller {
    pub(crate) fn check_expiry(&self, now: Now) -> Result<(), Refusal> {
        let Some(expired) = self.tenant.expires.filter(|expires| *expires <= now.unix_ms) else { return Ok(()) };
        let message = format!("The tenant's access expired at {}; ask the gateway's operator.", utc_text(expired));
        Err(Refusal::new(401, "key_expired", message))
    }

    /// `None` where the gateway has no tenants. `metadata` looks up a path in the request's dynamic metadata.
    pub(crate) fn identify(
        config: &Config,
        secrets: &Secrets,
        headers: &Headers,
        metadata: impl FnOnce(&[String]) -> Option<Vec<u8>>,
    ) -> Result<Option<Self>, Refusal> {
        let unauthorized = |message| Refusal::new(401, "invalid_api_key", message);
        let name = match &config.tenant_from {
            _ if !config.has_tenants() => return Ok(None),
            None => {
                let tenant = client_key(headers).into_iter().find_map(|key| secrets.tenant_with_key(key));
                let message = if config.takes_clients_keys {
                    "The API key is missing or is not one of this gateway's. \
                     Beside a key or a login of your own, send the gateway's in x-fusebox-key."
                } else {
                    "The API key is missing or is not one of this gateway's."
                };
                let tenant = tenant.ok_or_else(|| unauthorized(message))?;
                return Ok(Some(Self { tenant: Arc::clone(tenant), name: tenant.name.clone() }));
            }
            // A second value of the header could be the client's own, next to the one that a filter added.
            Some(TenantFrom::Header(wanted)) => {
                let mut values = headers.iter().filter(|(name, _)| name == wanted);
                values.next().filter(|_| values.next().is_none()).map(|(_, value)| value.clone())
            }
            Some(TenantFrom::Metadata(path)) => metadata(path),
        };
        let is_name =
            |name: &String| (1..=LONGEST_TENANT_NAME).contains(&name.len()) && !name.contains(char::is_control);
        let name = name.and_then(|name| String::from_utf8(name).ok()).filter(is_name);
        let name =
            name.ok_or_else(|| unauthorized("The request does not name one tenant, as text of 1 to 128 bytes."))?;
        let tenant = config.tenants.get(&name).or_else(|| config.tenants.get(WILDCARD));
        let tenant = tenant.ok_or_else(|| unauthorized("The request's tenant is not one of this gateway's."))?;
        Ok(Some(Self { tenant: Arc::clone(tenant), name }))
    }
}
