//! Which headers cross the gateway, in each direction.

use memchr::memmem;

use super::path::parameter;
use super::registry::protocol;
use crate::config::{Api, Provider};
use crate::provider::kinds::Quirks;
use crate::syntax::http::{Headers, header};
use crate::syntax::message::header_text;

/// Anything shorter is a placeholder for a server without keys, and would match ordinary words.
const SHORTEST_KEY: usize = 4;

#[rustfmt::skip]
const FORWARDED: &[&str] = &[
    "accept", "user-agent", "x-request-id", "x-client-request-id",
    "traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "sentry-trace", "sw8", "x-amzn-trace-id",
    "x-cloud-trace-context", "x-ot-span-context",
    "x-datadog-trace-id", "x-datadog-parent-id", "x-datadog-sampling-priority",
];

/// Forwarded too, but only in the client's own API.
const VERSION_HEADERS: &[&str] = &["anthropic-version", "anthropic-beta", "openai-beta"];

const CREDENTIALS: &[&str] =
    &["authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"];

#[rustfmt::skip]
const PRIVATE_IN_RESPONSES: &[&str] = &[
    // Hop by hop.
    "connection", "keep-alive", "proxy-connection", "proxy-authenticate", "te", "trailer", "transfer-encoding", "upgrade",
    // The operator's account.
    "openai-organization", "openai-project", "anthropic-organization-id", "anthropic-workspace-id",
];

/// Statements about the provider's origin, which a client would apply to the gateway's. So are `access-control-*`.
#[rustfmt::skip]
pub const ORIGIN_HEADERS: &[&str] = &[
    "set-cookie", "set-cookie2", "alt-svc", "strict-transport-security", "www-authenticate", "clear-site-data", "nel",
    "report-to",
];

/// Credentials, and what steers Envoy or the gateway.
fn never_crosses(name: &str) -> bool {
    CREDENTIALS.contains(&name) || name.starts_with("x-envoy-") || name.starts_with("x-fusebox-")
}

/// The client's headers that a provider may see, with those of the agents that speak `api`.
pub fn forwardable(api: Api, client: &Headers, extra: &[String]) -> Headers {
    let listed = |name: &String| {
        FORWARDED.contains(&name.as_str()) || name.starts_with("x-b3-") || belongs_to(api, name) || extra.contains(name)
    };
    client.iter().filter(|(name, _)| listed(name) && !never_crosses(name)).cloned().collect()
}

/// The forwarded headers that still apply once a request has left the client's API.
pub(crate) fn for_another_api(forwarded: &Headers, client_api: Api) -> Headers {
    forwarded.iter().filter(|(name, _)| !belongs_to(client_api, name)).cloned().collect()
}

fn belongs_to(api: Api, name: &str) -> bool {
    let matches = |listed: &&str| name == *listed || (listed.ends_with('-') && name.starts_with(listed));
    VERSION_HEADERS.contains(&name) || protocol(api).facts().agent_headers.iter().any(matches)
}

/// One attempt's headers, without pseudo headers and `content-length`.
pub fn upstream_headers(forwarded: &Headers, api: Api, provider: &Provider, key: Option<&str>) -> Headers {
    let plain = forwarded.iter().filter(|(name, _)| !name.starts_with(':') && name != "content-length");
    let mut headers: Headers = plain.cloned().collect();
    let mut set = |name: &str, value: Vec<u8>| {
        headers.retain(|(found, _)| found != name);
        headers.push((name.to_owned(), value));
    };
    set("content-type", b"application/json".into());
    set("accept-encoding", b"identity".into());
    let facts = protocol(api).facts();
    for (name, value) in facts.required_headers.iter().filter(|(name, _)| header(forwarded, name).is_none()) {
        set(name, value.as_bytes().into());
    }
    if let Some(key) = key {
        match Quirks::of(provider).key_header(api, facts.key_header).filter(|_| provider.token_service().is_none()) {
            Some(name) => set(name, key.into()),
            None => set("authorization", format!("Bearer {key}").into()),
        }
    }
    for (name, value) in &provider.headers.plain {
        set(name, value.as_bytes().into());
    }
    headers
}

/// Where the vendors' SDKs put a key.
pub(super) const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// Every key that the client presented. SDKs fill a header that they do not use with a placeholder.
pub fn client_key(headers: &Headers) -> Vec<&[u8]> {
    ["x-fusebox-key"].into_iter().chain(KEY_HEADERS).filter_map(|name| key_in(headers, name)).collect()
}

pub(super) fn key_in<'h>(headers: &'h Headers, name: &str) -> Option<&'h [u8]> {
    let key = match (name, header(headers, name)) {
        ("authorization", Some(value)) => {
            let (scheme, key) = value.trim_ascii().split_at_checked("bearer".len())?;
            (scheme.eq_ignore_ascii_case(b"bearer") && key.first()?.is_ascii_whitespace()).then_some(key)
        }
        ("x-goog-api-key", None) => key_in_query(headers),
        (_, value) => value,
    };
    key.map(<[u8]>::trim_ascii).filter(|key| !key.is_empty())
}

/// Google takes a key there too.
fn key_in_query(headers: &Headers) -> Option<&[u8]> {
    let (path, query) = header_text(headers, ":path")?.split_once('?')?;
    let is_googles = path.ends_with("Content") || path.ends_with(":countTokens") || path.contains("/v1beta/models");
    parameter(Some(query), "key").filter(|_| is_googles).map(str::as_bytes)
}

/// The API of the SDK that has sent a request to a path which is no API's own.
pub(crate) fn api_of_caller(path: &str, headers: &Headers) -> Api {
    if path.contains("/v1beta") || header(headers, "x-goog-api-key").is_some() {
        Api::Gemini
    } else if header(headers, "anthropic-version").is_some() {
        Api::Messages
    } else {
        Api::Chat
    }
}

/// A provider's header that must not reach a client.
pub fn is_private_response_header(name: &str) -> bool {
    never_crosses(name) || PRIVATE_IN_RESPONSES.contains(&name) || speaks_for_origin(name)
}

pub(crate) fn speaks_for_origin(name: &str) -> bool {
    ORIGIN_HEADERS.contains(&name) || name.starts_with("access-control-")
}

/// The bytes with the key blanked out, or `None` if it is not in them.
pub fn redact(bytes: &[u8], key: &str) -> Option<Vec<u8>> {
    if key.len() < SHORTEST_KEY {
        return None;
    }
    let plain = blank_out(bytes, key);
    // Some JSON writers escape slashes.
    let escaped = key.contains('/').then(|| blank_out(plain.as_deref().unwrap_or(bytes), &key.replace('/', "\\/")));
    escaped.flatten().or(plain)
}

fn blank_out(bytes: &[u8], secret: &str) -> Option<Vec<u8>> {
    let mut clean = Vec::new();
    let mut done = 0;
    for start in memmem::find_iter(bytes, secret) {
        clean.extend_from_slice(bytes.get(done..start).unwrap_or_default());
        clean.extend_from_slice(b"[redacted]");
        done = start + secret.len();
    }
    (done > 0).then(|| [&clean, bytes.get(done..).unwrap_or_default()].concat())
}
