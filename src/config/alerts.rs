//! Where alerts go, and what raises them.

use super::document::{self, AlertFormat};
use super::error::{ConfigError, require};
use super::values::checks::{self, positive, positive_span};
use super::{Millis, NanoUsd};

#[derive(Debug)]
pub struct Alerts {
    pub webhook_url_env: Option<String>,
    pub(crate) format: AlertFormat,
    pub(crate) routing_key_env: Option<String>,
    pub(crate) open_for: Millis,
    pub spend: Option<SpendAlert>,
}

#[derive(Clone, Copy, Debug)]
pub struct SpendAlert {
    pub(crate) cost: Option<NanoUsd>,
    pub(crate) tokens: Option<u64>,
    pub window: Millis,
}

pub(super) fn resolve(written: &document::AlertsSpec) -> Result<Alerts, ConfigError> {
    let pagerduty = written.format == AlertFormat::Pagerduty;
    let problem = "goes with the format pagerduty: set both or neither";
    require(pagerduty == written.routing_key_env.is_some(), "alerts.routing_key_env", problem)?;
    let deliverable = written.format == AlertFormat::Json || written.webhook_url_env.is_some();
    require(deliverable, "alerts.webhook_url_env", "is needed for this format")?;
    let spend = |spend: &document::SpendAlertSpec| {
        require(spend.usd.is_some() || spend.tokens.is_some(), "alerts.spend", "needs usd, tokens or both")?;
        Ok(SpendAlert {
            cost: spend.usd.map(|usd| usd.0),
            tokens: positive("alerts.spend.tokens", spend.tokens)?,
            window: positive_span("alerts.spend.window", spend.window)?.unwrap_or(900_000),
        })
    };
    Ok(Alerts {
        webhook_url_env: checks::variable("alerts.webhook_url_env", &written.webhook_url_env)?,
        format: written.format,
        routing_key_env: checks::variable("alerts.routing_key_env", &written.routing_key_env)?,
        open_for: written.open_for.map_or(30_000, |span| span.0),
        spend: written.spend.as_ref().map(spend).transpose()?,
    })
}
