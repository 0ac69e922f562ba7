//! A provider's extra request headers.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::error::{ConfigError, require};
use crate::config::values::checks;

/// A header whose name ends in one of these holds a credential.
const ENDS_OF_CREDENTIALS: [&str; 7] = ["authorization", "-auth", "key", "secret", "token", "password", "cookie"];
/// Except for these, which name something.
const ENDS_OF_LABELS: [&str; 4] = ["cache-key", "idempotency-key", "partition-key", "routing-key"];

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(rename = "Header", untagged, deny_unknown_fields, expecting = "write a text, or {\"env\": NAME}")]
pub(crate) enum HeaderSpec {
    Text(String),
    Variable {
        /// The variable that holds the value.
        env: String,
    },
}

/// By their names, in lower case.
#[derive(Debug, Default)]
pub(crate) struct ProviderHeaders {
    pub plain: Vec<(String, String)>,
    /// Each with the variable that holds its value.
    pub secret: Vec<(String, Option<String>)>,
}

pub(super) fn resolve(at: &str, written: &BTreeMap<String, HeaderSpec>) -> Result<ProviderHeaders, ConfigError> {
    let mut headers = ProviderHeaders::default();
    for (name, value) in written {
        let field = format!("{at}.headers.{name}");
        let name = checks::upstream_header_name(&field, name)?;
        match value {
            HeaderSpec::Variable { env } => headers.secret.push((name, checks::variable(&field, &Some(env.clone()))?)),
            HeaderSpec::Text(text) => {
                require(
                    !text.trim().contains(char::is_control),
                    &field,
                    "a header's value cannot hold control characters",
                )?;
                let ends_in = |ends: &[&str]| ends.iter().any(|end| name.replace('_', "-").ends_with(end));
                let is_credential = ends_in(&ENDS_OF_CREDENTIALS) && !ends_in(&ENDS_OF_LABELS);
                let problem = "a key cannot stand in the file; put the value in a variable, and write {\"env\": NAME}";
                require(!is_credential, &field, problem)?;
                headers.plain.push((name, text.trim().to_owned()));
            }
        }
    }
    Ok(headers)
}
