//! A configuration in YAML. It is validated as the JSON that the plugin gets, and errors lead back to the YAML.

use anyhow::{Result, anyhow, bail};
use fusebox::config::{ConfigError, refuse_empty_values, utf8_text};
use serde_saphyr::UserMessageFormatter;

use super::ConfigFile;
use crate::cli::yaml::Node;

impl ConfigFile {
    pub fn parse_yaml(bytes: &[u8]) -> Result<Self> {
        // The YAML reader takes UTF-16 if it has a byte order mark.
        if !matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            utf8_text(bytes)?;
        }
        // `resume: off` and a target named `no` are words.
        let node = Node::read(bytes, serde_saphyr::options! { strict_booleans: true }).map_err(|error| {
            let line = error.location().and_then(|at| usize::try_from(at.line()).ok()?.checked_sub(1));
            let line = line.and_then(|line| bytes.split(|byte| *byte == b'\n').nth(line)).unwrap_or_default();
            let hint = if line.contains(&b'*') { "; a name that starts with * needs quotes" } else { "" };
            anyhow!("not valid YAML: {}{hint}", error.render_with_formatter(&UserMessageFormatter))
        })?;
        if matches!(node, Node::Scalar(serde_json::Value::Null)) {
            bail!("the configuration is empty");
        }
        let json = serde_json::to_string_pretty(&node)?;
        let parsed = refuse_empty_values(&json).map_err(Into::into).and_then(|()| Self::parse(json.as_bytes()));
        parsed.map_err(|error| match error.downcast::<ConfigError>() {
            Ok(ConfigError { field, problem }) => {
                let line = node.line_of(&field).map(|line| format!("line {line}: ")).unwrap_or_default();
                anyhow!("{line}{}", ConfigError::new(field, without_position(&problem)))
            }
            Err(other) => other,
        })
    }
}

/// The position is one in the JSON, which the author never sees.
fn without_position(problem: &str) -> String {
    let Some((start, position)) = problem.rsplit_once(" at line ") else { return problem.to_owned() };
    let is_digit = |letter: char| letter.is_ascii_digit();
    let rest = position.trim_start_matches(is_digit);
    format!("{start}{}", rest.strip_prefix(" column ").map_or(rest, |column| column.trim_start_matches(is_digit)))
}
