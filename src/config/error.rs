//! Why a configuration was refused: the field, and what to change.

use std::fmt;

use serde_path_to_error::Segment;

use super::rendered::RENDER_AGAIN;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// Such as `targets.gpt.provider`; empty for the document as a whole.
    pub field: String,
    pub problem: String,
}

impl ConfigError {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub(super) fn unknown<'a>(field: String, what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        let known: Vec<&str> = known.map(String::as_str).collect();
        Self::new(field, format!("there is no {what} {name:?}; {}", advice(name, &known)))
    }

    pub(super) fn from_serde(error: &serde_path_to_error::Error<serde_json::Error>, text: &str) -> Self {
        let field = error.path().to_string();
        let field = field.trim_end_matches(['.', '?']);
        let cause = error.inner();
        let message = cause.to_string();
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let is_in_rendered = matches!(error.path().iter().next(), Some(Segment::Map { key }) if key == "rendered");
        if is_json && is_in_rendered {
            return Self::new(
                "rendered",
                format!("another version of Fusebox wrote this, or it was edited; {RENDER_AGAIN}"),
            );
        }
        // serde_json calls a choice that is not text a fault of syntax.
        if is_json && !cause.is_data() {
            return Self::new(field, format!("this value does not fit here: {message}"));
        }
        if !cause.is_data() {
            let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
            let comment = matches!(line.as_bytes().get(cause.column().saturating_sub(1)), Some(b'/' | b'#'));
            let first_line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', '/']));
            let hint = match first_line.is_some_and(|first| !first.starts_with(['{', '['])) {
                true => "; YAML is read only from a file whose name ends in .yaml or .yml",
                false if comment => "; JSON has no comments",
                false => "",
            };
            return Self::new(field, format!("not valid JSON: {message}{hint}"));
        }
        // serde's wording: unknown field `x`, expected one of `a`, `b`
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        match quoted.split_first() {
            Some((&"api_key", _)) if message.starts_with("unknown field") => Self::new(
                field,
                format!("a key cannot stand in the file, as at line {}; use api_key_env or api_key_file", cause.line()),
            ),
            Some((name, known)) if message.starts_with("unknown ") => {
                let what = if message.starts_with("unknown field") { "key" } else { "value" };
                Self::new(field, format!("unknown {what} {name:?} at line {}; {}", cause.line(), advice(name, known)))
            }
            // Text in a place that takes none is often a key, so it is not repeated.
            _ => match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected ")) {
                Some((_, expected)) if expected.starts_with("a boolean") => {
                    Self::new(field, "takes only true or false; in place of off or no, write false")
                }
                Some((_, expected)) => Self::new(field, format!("invalid type: string, expected {expected}")),
                None => Self::new(field, message),
            },
        }
    }
}

pub(super) fn nearest<'k>(written: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let written = written.to_lowercase();
    let alike = known.map(|name| (strsim::jaro_winkler(&written, &name.to_lowercase()), name));
    alike.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

fn advice(written: &str, known: &[&str]) -> String {
    match nearest(written, known.iter().copied()) {
        Some(name) => format!("did you mean {name:?}?"),
        None => format!("the choices are: {}", known.join(", ")),
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.field.as_str() {
            "" => out.write_str(&self.problem),
            field => write!(out, "{}: {}", field.escape_debug(), self.problem),
        }
    }
}

impl std::error::Error for ConfigError {}

pub(super) fn require(holds: bool, field: &str, problem: &str) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::new(field, problem)) }
}
