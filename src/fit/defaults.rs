//! A target's `params.default`: the fields for a request that has none of its own.

use crate::api::params::LIMIT_NAMES;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Params};
use crate::syntax::fields::{Fields, with};
use crate::syntax::json::Json;

const EFFORT: &str = "reasoning_effort";

/// The output limit and the effort go where `api` has them. Returns whether anything was added.
pub(super) fn apply_defaults(fields: &mut Fields, request: &Request, api: Api, params: &Params) -> bool {
    let facts = protocol(api).facts();
    let mut is_changed = false;
    for (name, value) in params.default.iter().filter(|(name, _)| !request.decides(name)) {
        if !has_place(name, api, fields) {
            continue;
        }
        let value = value.to_string();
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

/// One target may serve a vendor's every model, so the settings of conversations stay out of other work.
fn has_place(name: &str, api: Api, fields: &Fields) -> bool {
    let writes_text = protocol(api).facts().writes_text();
    match name {
        "thinking" => writes_text && protocol(api).admits_thinking(fields),
        "temperature" => writes_text || api == Api::Transcriptions,
        _ => writes_text || !(name == EFFORT || name == "top_p" || LIMIT_NAMES.contains(&name)),
    }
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
