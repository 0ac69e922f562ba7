//! A deployment whose model is `*` alone, with which LiteLLM calls any vendor whose key is in its environment.

use serde_json::Value;

use super::providers::{BARE_MODELS, Providers};
use super::section::{Section, set};
use crate::config::WILDCARD;

/// One deployment for each such vendor, and for each of its well-known prefixes. Any other entry stands for itself.
/// `groups` are the names in the file, which LiteLLM would take first.
pub(super) fn expand<'n>(entry: Section<'n>, groups: &[String], providers: &Providers) -> Vec<Section<'n>> {
    let params = entry.fields.get("litellm_params");
    let has = |key: &str| params.and_then(|params| params.get(key)).is_some_and(|value| !value.is_null());
    let is_any = |value: Option<&Value>| value.is_some_and(|value| value == WILDCARD);
    if !is_any(entry.fields.get("model_name"))
        || !is_any(params.and_then(|it| it.get("model")))
        || has("custom_llm_provider")
    {
        return vec![entry];
    }
    let deployment = |group: &str, model: String| {
        let mut own = entry.clone();
        own.fields.insert("model_name".to_owned(), group.into());
        own.fields.get_mut("litellm_params").into_iter().for_each(|params| set(params, "model", Some(model.as_str())));
        own
    };
    if has("api_base") || has("base_url") {
        return vec![deployment(WILDCARD, "openai/*".to_owned())];
    }
    if has("api_key") || has("litellm_credential_name") {
        // One key must not go to every vendor.
        return vec![entry];
    }
    let mut vendors = providers.vendors_with_keys();
    if vendors.is_empty() {
        vendors = vec!["openai", "anthropic"];
    }
    entry.notes.add(format!("note: the model \"*\" has become routes for {}; add others by hand", vendors.join(", ")));
    let mut all = Vec::new();
    for vendor in vendors {
        let prefixes = BARE_MODELS.iter().filter(|(name, _)| *name == vendor).flat_map(|(_, prefixes)| *prefixes);
        let bare = prefixes.map(|prefix| (format!("{prefix}*"), format!("{vendor}/{prefix}*")));
        let named = [(format!("{vendor}/*"), format!("{vendor}/*"))].into_iter().chain(bare);
        all.extend(named.filter(|(group, _)| !groups.contains(group)).map(|(group, model)| deployment(&group, model)));
    }
    all
}
