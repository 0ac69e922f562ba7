//! The name that keeps one gateway's shared data and stats apart from another's.

use super::error::{ConfigError, require};

const LONGEST_NAMESPACE: usize = 64;

/// A namespace ends up in keys and in stat names.
pub(super) fn resolve(written: &str) -> Result<String, ConfigError> {
    let is_plain = written.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    let problem = "write 1 to 64 letters, digits, `-`, `_` or `.`";
    require(is_plain && (1..=LONGEST_NAMESPACE).contains(&written.len()), "namespace", problem)?;
    Ok(written.to_owned())
}
