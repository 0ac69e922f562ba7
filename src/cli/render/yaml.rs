//! The templates, and the filters that keep a user's text from being read as YAML.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::Serialize;

const TEMPLATES: [(&str, &str); 12] = [
    ("parts", include_str!("templates/parts.yaml.j2")),
    ("fleet", include_str!("templates/fleet.yaml.j2")),
    ("internal", include_str!("templates/internal.yaml.j2")),
    ("files", include_str!("templates/files.yaml.j2")),
    ("tunnel", include_str!("templates/tunnel.yaml.j2")),
    ("tracing", include_str!("templates/tracing.yaml.j2")),
    ("secret", include_str!("templates/secret.yaml.j2")),
    ("envoy", include_str!("templates/envoy.yaml.j2")),
    ("drop-in", include_str!("templates/drop-in.yaml.j2")),
    ("live-edge", include_str!("templates/live-edge.yaml.j2")),
    ("live-files", include_str!("templates/live-files.yaml.j2")),
    ("live-clusters", include_str!("templates/live-clusters.yaml.j2")),
];

pub fn fill(template: &str, values: impl Serialize) -> Result<String> {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?;
    templates.set_syntax(syntax);
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates.add_filter("quote", |text: &str| printable(&serde_json::Value::from(text).to_string()));
    templates.add_filter("authority_name", super::certificates::authority_name);
    templates.add_filter("printable", printable);
    templates.add_filter("seconds", |millis: u64| format!("{}s", millis as f64 / 1000.0));
    for (name, text) in TEMPLATES {
        templates.add_template(name, text)?;
    }
    Ok(templates.get_template(template)?.render(Serde(values))?)
}

/// Escapes what JSON allows in a string but YAML forbids or takes for a line break. Both read `\uXXXX`.
fn printable(json: &str) -> String {
    let letter = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(letter))
        }
        _ => letter.to_string(),
    };
    json.chars().map(letter).collect()
}
