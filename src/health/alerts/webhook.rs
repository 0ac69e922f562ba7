//! A notice in each webhook's format, and the meaning of the reply.

use serde_json::{Value, json};

use super::incident::{Notice, WEBHOOK_TIMEOUT, WebhookResponse};
use crate::clock::utc_text;
use crate::config::{AlertFormat, Endpoint, Millis};
use crate::gateway::Gateway;
use crate::syntax::message::{Callout, Outbound, Reply, header_text, pair};

const CLUSTER: &str = "fusebox_alerts";
/// PagerDuty refuses a summary of more than 1,024 characters.
const LONGEST_SUMMARY: usize = 1_000;

pub(crate) fn callout(notice: &Notice, endpoint: &Endpoint, gateway: &Gateway) -> Callout {
    let alerts = &gateway.config.alerts;
    let body = match alerts.format {
        AlertFormat::Json => plain(notice),
        AlertFormat::Slack => slack(notice),
        AlertFormat::Pagerduty => pagerduty(notice, gateway.secrets.value(&alerts.routing_key_env)),
    };
    let headers = vec![
        pair(":method", "POST"),
        pair(":scheme", endpoint.scheme()),
        pair(":authority", endpoint.authority.as_str()),
        pair(":path", endpoint.path_and_query()),
        pair("content-type", "application/json"),
        pair("user-agent", concat!("fusebox/", env!("CARGO_PKG_VERSION"))),
    ];
    let request = Outbound { headers, body: body.to_string().into_bytes() };
    Callout { cluster: CLUSTER.to_owned(), request, timeout: WEBHOOK_TIMEOUT }
}

pub(crate) fn response(reply: Option<&Reply>) -> WebhookResponse {
    let asked = |reply: &Reply| {
        let seconds: Millis = header_text(&reply.headers, "retry-after")?.trim().parse().ok()?;
        Some(seconds.saturating_mul(1000))
    };
    match reply.map(|reply| reply.status) {
        Some(200..300) => WebhookResponse::Accepted,
        None | Some(408 | 429 | 500..) => WebhookResponse::TryAgain(reply.and_then(asked)),
        Some(_) => WebhookResponse::Refused,
    }
}

fn plain(Notice { incident, resolved, unix_ms }: &Notice) -> Value {
    json!({
        "status": if *resolved { "resolved" } else { "firing" },
        "key": incident.key(),
        "kind": incident.kind.label(),
        "subject": incident.subject,
        "severity": incident.kind.severity(),
        "summary": incident.summary,
        "since": utc_text(incident.since_unix_ms),
        "time": utc_text(*unix_ms),
    })
}

/// A tenant's name may come from a request, and must not become a mention or a link's preview.
fn slack(Notice { incident, resolved, .. }: &Notice) -> Value {
    let state = if *resolved { "resolved" } else { incident.kind.severity() };
    let text = format!("[Fusebox, {state}] {}", incident.summary);
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
}

/// Events API v2.
fn pagerduty(Notice { incident, resolved, .. }: &Notice, routing_key: Option<&str>) -> Value {
    // With its start, so that an incident which was never resolved cannot swallow the next.
    let dedup_key = format!("fusebox/{}/{}", incident.key(), incident.since_unix_ms);
    if *resolved {
        return json!({"routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key});
    }
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "payload": {
            "summary": incident.summary.chars().take(LONGEST_SUMMARY).collect::<String>(),
            "source": "fusebox",
            "severity": incident.kind.severity(),
            "timestamp": utc_text(incident.since_unix_ms),
            "component": incident.subject,
            "class": incident.kind.label(),
        },
    })
}
