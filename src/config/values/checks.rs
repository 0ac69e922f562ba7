//! Checks on single values that several sections share.

use std::ops::RangeInclusive;

use super::units::{Count, Millis, Span};
use crate::config::error::{ConfigError, require};

const LONGEST_NAME: usize = 128;

/// A name ends up in stat names, where `;` separates the labels.
pub(crate) fn name(field: &str, name: &str) -> Result<(), ConfigError> {
    let printable = !name.chars().any(|letter| letter.is_control() || letter == ';');
    require(
        printable && (1..=LONGEST_NAME).contains(&name.len()) && name.trim() == name,
        field,
        "a name has 1 to 128 bytes, with no `;`, no control character and no space at either end",
    )
}

/// The message never repeats the value: people paste the key itself here.
pub(crate) fn variable(field: &str, written: &Option<String>) -> Result<Option<String>, ConfigError> {
    let Some(name) = written else { return Ok(None) };
    let well_formed = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    require(well_formed, field, "write the name of an environment variable, such as OPENAI_API_KEY, not its value")?;
    Ok(Some(name.clone()))
}

/// Returns the name in lower case.
pub(crate) fn header_name(field: &str, name: &str) -> Result<String, ConfigError> {
    let parsed = http::HeaderName::try_from(name.trim());
    let name = parsed.map_err(|_| ConfigError::new(field, format!("{name:?} is not a header name")))?;
    Ok(name.as_str().to_owned())
}

/// A header that may be sent to a provider: not one that frames the message or steers Envoy.
pub(crate) fn upstream_header_name(field: &str, name: &str) -> Result<String, ConfigError> {
    const FRAMING: [&str; 9] = [
        "host",
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
        "te",
        "expect",
        "accept-encoding",
        "content-encoding",
    ];
    let name = header_name(field, name)?;
    let reserved = FRAMING.contains(&name.as_str()) || name.starts_with("x-envoy-") || name.starts_with("x-fusebox-");
    require(!reserved, field, &format!("the gateway manages {name:?} itself; remove it"))?;
    Ok(name)
}

pub(crate) fn count(
    field: &str,
    written: Option<Count>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, ConfigError> {
    let Some(Count(value)) = written else { return Ok(None) };
    let problem = match *range.end() {
        u64::MAX => format!("must be at least {}", range.start()),
        end => format!("must be from {} to {end}", range.start()),
    };
    require(range.contains(&value), field, &problem)?;
    Ok(Some(value))
}

pub(crate) fn positive(field: &str, written: Option<Count>) -> Result<Option<u64>, ConfigError> {
    count(field, written, 1..=u64::MAX)
}

pub(crate) fn positive_span<const MOST_BARE: u32>(
    field: &str,
    written: Option<Span<MOST_BARE>>,
) -> Result<Option<Millis>, ConfigError> {
    require(written.is_none_or(|span| span.0 > 0), field, "must be at least 1ms")?;
    Ok(written.map(|span| span.0))
}
