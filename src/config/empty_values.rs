//! A key with nothing after it is a slip. Taken for a key that is left out, it would switch a budget or a limit off.

use serde_json::Value;

use super::error::ConfigError;

/// Keys that protect nothing when they are left out.
#[rustfmt::skip]
const GUARDS: [&str; 12] = [
    "budget", "max_cost_usd", "requests_per_minute", "tokens_per_minute", "max_concurrency", "admin_key_env",
    "tenant_from", "hosts", "fleet", "base_url", "spend", "webhook_url_env",
];
/// Sections in which every key is a guard.
const GUARDED_SECTIONS: [&str; 7] =
    ["tenants", "teams", "budget", "price", "baseline_price", "default_price", "price_lists"];

/// In YAML, a `null` is nearly always a line that was never finished.
pub fn refuse_empty_values(json: &str) -> Result<(), ConfigError> {
    refuse(json, |_| true)
}

/// Programs that write JSON put `null` for what they leave out. A guard may still have come from such a line, as in Helm.
pub(super) fn refuse_empty_guards(json: &str) -> Result<(), ConfigError> {
    refuse(json, |keys| match keys {
        ["tenants" | "proxy"] => true,
        [sections @ .., key] => GUARDS.contains(key) || sections.iter().any(|it| GUARDED_SECTIONS.contains(it)),
        [] => false,
    })
}

/// `json` that cannot be read passes, since its error is found later.
fn refuse(json: &str, needs_value: fn(&[&str]) -> bool) -> Result<(), ConfigError> {
    let document: Value = serde_json::from_str(json).unwrap_or_default();
    let mut sections = document.as_object().into_iter().flatten().filter(|(name, _)| *name != "rendered");
    match sections.find_map(|(name, value)| first_empty(&mut vec![name], name.clone(), value, needs_value)) {
        Some(field) => Err(ConfigError::new(field, "has no value; write one, or leave the key out")),
        None => Ok(()),
    }
}

/// The field of the first such `null` in `value`. The parser has bounded the depth.
fn first_empty<'v>(
    keys: &mut Vec<&'v str>,
    field: String,
    value: &'v Value,
    needs_value: fn(&[&str]) -> bool,
) -> Option<String> {
    match value {
        // A provider's `null` goes past the shared proxy, and `params` holds the provider's own JSON.
        _ if matches!(keys.as_slice(), ["providers", _, "proxy"] | ["targets", _, "params", "set" | "default", _]) => {
            None
        }
        Value::Null => needs_value(keys).then_some(field),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(position, item)| first_empty(keys, format!("{field}[{position}]"), item, needs_value)),
        Value::Object(members) => members.iter().find_map(|(name, inner)| {
            keys.push(name);
            let found = first_empty(keys, format!("{field}.{name}"), inner, needs_value);
            keys.pop();
            found
        }),
        _ => None,
    }
}
