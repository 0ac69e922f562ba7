//! The request to a token service, and the meaning of its reply.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::entropy::Entropy;
use super::service_account::ServiceAccount;
use crate::config::{Grant, Millis, TokenService};
use crate::syntax::message::{Outbound, Reply, pair};

/// For a reply that does not say. A token's real life is about an hour.
const ASSUMED_LIFE_SECONDS: u64 = 300;
const LONGEST_LIFE_SECONDS: u64 = 86_400;
const LONGEST_TOKEN: usize = 16 << 10;

pub(crate) fn request(
    service: &TokenService,
    secret: &str,
    unix_ms: u64,
    entropy: &mut Entropy,
) -> Result<Outbound, String> {
    let endpoint = &service.endpoint;
    let form = match &service.grant {
        Grant::Workload => None,
        Grant::ServiceAccount => {
            let assertion = ServiceAccount::parse(secret)?.assertion(&endpoint.url(), unix_ms / 1000, entropy)?;
            Some(form(&[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)]))
        }
        Grant::ClientCredentials { client_id, scope } => Some(form(&[
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("client_secret", secret),
            ("scope", scope),
        ])),
    };
    let (method, own) = match form {
        Some(_) => ("POST", pair("content-type", "application/x-www-form-urlencoded")),
        None => ("GET", pair("metadata-flavor", "Google")),
    };
    let headers = vec![
        pair(":method", method),
        pair(":scheme", endpoint.scheme()),
        pair(":authority", endpoint.authority.as_str()),
        pair(":path", endpoint.path_and_query()),
        pair("user-agent", concat!("fusebox/", env!("CARGO_PKG_VERSION"))),
        own,
    ];
    Ok(Outbound { headers, body: form.unwrap_or_default().into_bytes() })
}

fn form(fields: &[(&str, &str)]) -> String {
    let encoded = fields.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
    encoded.collect::<Vec<_>>().join("&")
}

/// The token and the length of its life. An error repeats only codes, since a service's words may quote the secret.
pub fn token_in(reply: Option<&Reply>) -> Result<(String, Millis), String> {
    let reply = reply.ok_or("the token service did not answer")?;
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    if reply.status != 200 {
        let is_code = |code: &&str| code.len() <= 32 && code.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
        let code = body.get("error").and_then(Value::as_str).filter(is_code).map(|code| format!(", {code}"));
        let number = body.pointer("/error_codes/0").and_then(Value::as_u64).map(|number| format!(", AADSTS{number}"));
        let codes: String = [code, number].into_iter().flatten().collect();
        return Err(format!("the call to the token service failed (HTTP {}{codes})", reply.status));
    }
    let is_token =
        |it: &&str| (1..=LONGEST_TOKEN).contains(&it.len()) && it.bytes().all(|byte| byte.is_ascii_graphic());
    let token = body.get("access_token").and_then(Value::as_str).filter(is_token);
    let token = token.ok_or("the token service's answer holds no access_token")?;
    // Entra's older endpoint writes the number as text.
    let life = body.get("expires_in").and_then(|life| life.as_u64().or_else(|| life.as_str()?.parse().ok()));
    Ok((token.to_owned(), life.unwrap_or(ASSUMED_LIFE_SECONDS).min(LONGEST_LIFE_SECONDS) * 1000))
}
