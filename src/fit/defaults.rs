//! A target's `params.default`: the fields for a request that has none of its own.

use crate::api::params::LIMIT_NAMES;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Target};
use crate::syntax::fields::{Fields, with};
use crate::syntax::json::Json;

const EFFORT: &str = "reasoning_effort";

/// The output limit and the effort go where `api` has them. Returns whether anything was added.
pub(super) fn apply_defaults(fields: &mut Fields, request: &Request, (api, target): (Api, &Target)) -> bool {
    let facts = protocol(api).facts();
    let mut is_changed = false;
    for (name, value) in target.params.default.iter().filter(|(name, _)| !request.decides(name)) {
        let value = value.to_string();
        if !has_place((name, Json::new(&value)), (api, target), fields) {
            continue;
        }
        match (name.as_str(), facts.layout.effort, facts.limit_names.last()) {
            (EFFORT, [outer, inner], _) => fields.set(outer, with(fields.get(outer), &[(inner, &value)])),
            (name, _, Some(own)) if LIMIT_NAMES.contains(&name) => fields.set(own, value),
            (name, ..) if fields.get(name).is_null() => fields.set(name, value),
            _ => continue,
        }
        is_changed = true;
    }
    is_changed
}

/// False where this default would make the request invalid.
fn has_place((name, value): (&str, Json), (api, target): (Api, &Target), fields: &Fields) -> bool {
    let is_of_conversations = matches!(name, EFFORT | "thinking" | "top_p")
        || LIMIT_NAMES.contains(&name)
        || (name == "temperature" && api != Api::Transcriptions);
    // Such a target serves a vendor's every model, whatever their work.
    let is_astray = target.passes_model && is_of_conversations && !protocol(api).facts().writes_text();
    let makes_claude_think = name == "thinking" && target.is_claude() && !value.get("type").is("disabled");
    !is_astray && (!makes_claude_think || protocol(api).admits_thinking(fields))
}

impl Request {
    /// Whether the client has set this field, in any API's name for it.
    fn decides(&self, name: &str) -> bool {
        let has = |name: &str| !self.body().field(name).is_null();
        match name {
            EFFORT | "thinking" => has("thinking") || has("thinking_config") || self.effort().is_set(),
            _ if LIMIT_NAMES.contains(&name) => LIMIT_NAMES.into_iter().any(has),
            _ => has(name),
        }
    }

    fn effort(&self) -> Json<'_> {
        let Some((outer, rest)) = self.protocol().facts().layout.effort.split_first() else { return Json::default() };
        rest.iter().fold(self.body().field(outer), |value, name| value.get(name))
    }
}
