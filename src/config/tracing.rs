//! Where Envoy's tracer sends spans.

use serde::Deserialize;

use super::error::ConfigError;
use super::values::endpoint::Endpoint;

/// OpenTelemetry spans for each request and each attempt.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(rename = "Tracing", deny_unknown_fields, expecting = "an object")]
pub(crate) struct TracingSpec {
    /// A collector's URL for OTLP over HTTP. One without a path gets `/v1/traces`.
    pub otlp_url: Option<String>,
}

impl TracingSpec {
    pub(super) fn collector(&self) -> Result<Option<Endpoint>, ConfigError> {
        let parsed = self.otlp_url.as_deref().map(Endpoint::parse).transpose();
        let mut collector = parsed.map_err(|problem| ConfigError::new("tracing.otlp_url", problem))?;
        if let Some(bare) = collector.as_mut().filter(|endpoint| endpoint.path.len() <= 1) {
            bare.path = "/v1/traces".to_owned();
        }
        Ok(collector)
    }
}
