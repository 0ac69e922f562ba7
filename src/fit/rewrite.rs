//! The changes that every request needs at a target: its model, its limit, its `params` and its kind's quirks.

use crate::api::facts::Operation;
use crate::api::params::{LIMIT_NAMES, decides, limit_names};
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Target};
use crate::provider::extras::FastMode;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::author::Recipient;
use crate::translate::changes::Changes;

/// For a target that speaks the client's API, always made from the client's original bytes.
pub(super) fn passed_through<'r>(request: &'r Request, to: &Recipient, changes: &mut Changes) -> Fields<'r> {
    let protocol = request.protocol();
    let target = to.target;
    let mut fields = request.body().fields();
    // The other operations refuse the settings of an answer.
    let is_lowered =
        request.operation() == Operation::Generate && apply_settings(&mut fields, request, target, changes);
    fields.set("model", quoted(&target.model));
    protocol.adapt(&mut fields, target, request.is_stream(), changes);
    let had_thinking = fields.get("thinking").is_set();
    protocol.adapt_history(&mut fields, to, changes);
    if is_lowered {
        protocol.fit_within_limit(&mut fields);
    }
    if fields.is_patched(protocol.facts().history_field) {
        changes.changed(protocol.facts().history_field);
    }
    if had_thinking && fields.get("thinking").is_null() {
        changes.dropped("thinking");
    }
    fields
}

pub(super) fn translated<'f>(
    mut fields: Fields<'f>,
    request: &Request,
    api: Api,
    target: &Target,
    changes: &mut Changes,
) -> Fields<'f> {
    let protocol = protocol(api);
    fields.set("model", quoted(&target.model));
    if request.is_stream() {
        fields.set("stream", "true");
    }
    apply_settings(&mut fields, request, target, changes);
    // The operator may have named the limit for another of the target's APIs.
    let own_names = protocol.facts().limit_names;
    for name in LIMIT_NAMES.iter().filter(|name| !own_names.contains(name)) {
        fields.rename(name, own_names.last().unwrap_or(name));
    }
    protocol.adapt(&mut fields, target, request.is_stream(), changes);
    protocol.fit_within_limit(&mut fields);
    fields
}

/// Names the limit as the client did. One that the gateway chose is no change.
pub(super) fn note_lowered_limit(request: &Request, changes: &mut Changes) {
    if let Some(name) = LIMIT_NAMES.iter().find(|name| request.body().field(name).is_set()) {
        changes.changed(name);
    }
}

/// Returns whether the request's limit was above the target's `output_limit`.
fn apply_settings(fields: &mut Fields, request: &Request, target: &Target, changes: &mut Changes) -> bool {
    let params = &target.params;
    let mut is_lowered = false;
    if let Some(most) = target.output_limit {
        for name in LIMIT_NAMES {
            if fields.get(name).count() > Some(most) {
                fields.set(name, most.to_string());
                note_lowered_limit(request, changes);
                is_lowered = true;
            }
        }
    }
    for name in &params.drop {
        if !fields.get(name).is_null() {
            changes.dropped(name);
        }
        fields.remove(name);
    }
    for (from, to) in &params.rename {
        if !fields.get(from).is_null() {
            changes.changed(from);
        }
        fields.rename(from, to);
    }
    if LIMIT_NAMES.iter().any(|name| params.set.contains_key(*name)) {
        // The operator's limit holds whichever name the client used.
        LIMIT_NAMES.iter().filter(|name| !params.set.contains_key(**name)).for_each(|name| fields.remove(name));
        note_lowered_limit(request, changes);
    }
    for (name, value) in &params.set {
        let value = value.to_string();
        if !fields.get(name).is_null() && fields.get(name).raw() != value {
            changes.changed(name);
        }
        fields.set(name, value);
    }
    is_lowered
}

impl Request {
    /// The most that `target` could write for this request, over all choices.
    pub fn most_output_tokens(&self, target: &Target) -> u64 {
        let facts = self.protocol().facts();
        if facts.usage.has_no_output || self.operation() == Operation::CountTokens {
            return 0;
        }
        let assumed = target.max_output_tokens.min(target.output_limit.unwrap_or(u64::MAX));
        let (limit, answers) = self.limit_and_answers(target);
        limit.unwrap_or(assumed).saturating_mul(answers)
    }

    /// The same, if no answer is longer than the target's `max_output_tokens`.
    pub(crate) fn likely_output_tokens(&self, target: &Target) -> u64 {
        let (_, answers) = self.limit_and_answers(target);
        self.most_output_tokens(target).min(target.max_output_tokens.saturating_mul(answers))
    }

    /// The dearer mode that the request asks for.
    pub(crate) fn fast_mode(&self) -> Option<FastMode> {
        FastMode::of(self.body().field("speed"), self.body().field("service_tier"))
    }

    /// Whether `target` is sent the client's own value of this top-level field.
    pub(crate) fn passes_field(&self, name: &str, target: &Target) -> bool {
        self.body().field(name).is_set() && target.provider.apis.contains(&self.api()) && !decides(&target.params, name)
    }

    /// The same as `most_output_tokens` where the target is sent a limit.
    pub(crate) fn stated_output_limit(&self, target: &Target) -> Option<u64> {
        let (limit, answers) = self.limit_and_answers(target);
        limit.map(|limit| limit.saturating_mul(answers))
    }

    fn limit_and_answers(&self, target: &Target) -> (Option<u64>, u64) {
        let mut fields = self.body().fields();
        let facts = self.protocol().facts();
        apply_settings(&mut fields, self, target, &mut Changes::default());
        // Providers differ in which of two limits they obey.
        let names = limit_names(&target.params)
            .filter(|name| decides(&target.params, name) || facts.limit_names.contains(name));
        let limit = names.filter_map(|name| fields.get(name).count()).max();
        let choices = ["n", "best_of"].iter().filter_map(|name| fields.get(name).count()).max().unwrap_or(1).max(1);
        (limit.filter(|limit| *limit > 0), choices.saturating_mul(self.protocol().prompts(self.body())))
    }
}
