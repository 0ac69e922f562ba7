//! The fields of a request that a deployment sets, which become a target's `params`.

use serde_json::{Map, Value, json};

use super::providers::{FROM_ENVIRONMENT, Providers};
use super::section::{Section, set, texts};
use crate::catalog::{Ability, Model, names};
use crate::config::Api;

/// These mean the same in every API that a conversation may be sent in.
const OF_CONVERSATIONS: [&str; 6] =
    ["temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort", "thinking"];
const OF_OTHER_WORK: [&str; 12] = [
    "dimensions",
    "instructions",
    "language",
    "prompt",
    "quality",
    "response_format",
    "size",
    "speed",
    "style",
    "temperature",
    "top_n",
    "voice",
];
/// The budgets of thinking that LiteLLM gives to Claude for each effort.
const BUDGETS: [(&str, u64); 4] = [("medium", 2048), ("high", 4096), ("xhigh", 8192), ("max", 16_384)];
const SMALLEST_BUDGET: u64 = 1024;

/// In LiteLLM a client's own value wins over the deployment's, except over one in `extra_body`.
pub(super) fn params(
    written: &mut Section,
    api: Option<Api>,
    (name, model): (&str, Model),
    providers: &Providers,
) -> Option<Value> {
    let is_plain = |value: &Value| {
        let text = value.to_string();
        !providers.holds_secret(&text) && !text.contains(FROM_ENVIRONMENT)
    };
    let take = |section: &mut Section, name: &str| {
        Some((name.to_owned(), section.take(name, |value| Some(value).filter(|it| is_plain(it)).cloned())?))
    };
    let is_conversation = api.is_none_or(|api| api == Api::Responses);
    let is_claude = names::is_claude(name);
    let known = if is_conversation { &OF_CONVERSATIONS[..] } else { &OF_OTHER_WORK };
    // LiteLLM translates `thinking` for Gemini, which would refuse it as it is.
    let known = known.iter().filter(|field| **field != "thinking" || !names::is_gemini(name));
    let mut defaults: Map<String, Value> = known.filter_map(|field| take(written, field)).collect();
    if is_claude && !name.contains('/') {
        think_for_effort(&mut defaults, model);
    }
    let mut extra = written.section("extra_body");
    let fields: Vec<String> =
        extra.fields.keys().filter(|name| *name != "model" && *name != "stream").cloned().collect();
    let fixed: Map<String, Value> = fields.iter().filter_map(|name| take(&mut extra, name)).collect();
    extra.finish();

    let mut params = json!({});
    set(&mut params, "drop", written.take("additional_drop_params", texts));
    set(&mut params, "default", Some(defaults).filter(|fields| !fields.is_empty()));
    set(&mut params, "set", Some(fixed).filter(|fields| !fields.is_empty()));
    Some(params).filter(|params| *params != json!({}))
}

/// An effort alone does not make Claude think.
fn think_for_effort(defaults: &mut Map<String, Value>, model: Model) {
    let Some(effort) = defaults.remove("reasoning_effort") else { return };
    if effort == "none" || effort == "disable" {
        return;
    }
    let thinking = if model.lacks.contains(Ability::AdaptiveThinking) {
        let budget =
            BUDGETS.into_iter().find(|(level, _)| effort == *level).map_or(SMALLEST_BUDGET, |(_, budget)| budget);
        json!({ "type": "enabled", "budget_tokens": budget })
    } else {
        defaults.insert("reasoning_effort".to_owned(), if effort == "minimal" { "low".into() } else { effort });
        json!({ "type": "adaptive" })
    };
    defaults.entry("thinking").or_insert(thinking);
}
