//! What a browser needs to hear before it lets a page call the API.

use super::refusal::Refusal;
use crate::config::{Api, Config, WILDCARD};
use crate::syntax::http::{Headers, header};
use crate::syntax::message::{Reply, excerpt, header_text, pair};

/// The longest that Chromium keeps a preflight's answer.
const MAX_AGE_SECONDS: &str = "7200";

fn allowed_origin<'h>(config: &Config, request: &'h Headers) -> Option<&'h str> {
    if config.cors_origins.is_empty() {
        return None;
    }
    let origin = header_text(request, "origin")?;
    config.cors_origins.iter().any(|allowed| allowed == origin || allowed == WILDCARD).then_some(origin)
}

/// For every response to this request, errors included. Empty unless it comes from an allowed origin.
pub(crate) fn response_headers(config: &Config, request: &Headers) -> Headers {
    allowed_origin(config, request).map_or_else(Headers::new, |origin| {
        vec![
            pair("access-control-allow-origin", origin),
            pair("access-control-expose-headers", "*"),
            pair("vary", "origin"),
        ]
    })
}

/// The answer to an `OPTIONS` request. `None` if it is no preflight, or the gateway has no origins.
pub(crate) fn preflight(config: &Config, request: &Headers) -> Option<Reply> {
    header(request, "access-control-request-method").filter(|_| !config.cors_origins.is_empty())?;
    if allowed_origin(config, request).is_none() {
        let origin = excerpt(header_text(request, "origin").unwrap_or_default());
        let message = format!("The origin {origin:?} is not in the gateway's cors.origins.");
        return Some(Refusal::new(403, "origin_not_allowed", message).reply(Api::Chat));
    }
    let mut headers =
        vec![pair("access-control-allow-methods", "GET, POST"), pair("access-control-max-age", MAX_AGE_SECONDS)];
    // A `*` here would not cover `authorization`.
    let wanted = header(request, "access-control-request-headers");
    headers.extend(wanted.map(|names| pair("access-control-allow-headers", names)));
    Some(Reply { status: 204, headers, body: Vec::new() })
}
