//! The changes that every request needs at a target: its model, its limit, its `params` and its kind's quirks.

use super::defaults::apply_defaults;
use super::output::{OutputCap, apply_cap, note_cap};
use crate::api::params::{LIMIT_NAMES, decides};
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Target};
use crate::provider::tier::Tier;
use crate::syntax::fields::Fields;
use crate::syntax::json::{Json, quoted};
use crate::translate::author::Recipient;
use crate::translate::changes::Changes;

/// For a target that speaks the client's API, always made from the client's original bytes.
pub(super) fn passed_through<'r>(
    request: &'r Request,
    to: &Recipient,
    cap: Option<OutputCap>,
    changes: &mut Changes,
) -> Fields<'r> {
    let protocol = request.protocol();
    let target = to.target;
    let mut fields = request.body().fields();
    if request.can_refer_at(to) {
        request.restore_references(&mut fields);
    }
    let needs_refit =
        request.operation().is_for_answer() && apply_settings(&mut fields, request, (request.api(), target), changes);
    if let Some(cap) = cap {
        apply_cap(&mut fields, request.api(), target, cap);
        note_cap(request, changes);
    }
    fields.set("model", quoted(&target.model));
    protocol.adapt(&mut fields, target, request.is_stream(), changes);
    let had_thinking = fields.get("thinking").is_set();
    protocol.adapt_history(&mut fields, to);
    if needs_refit || cap.is_some() {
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
    (api, target): (Api, &Target),
    cap: Option<OutputCap>,
    changes: &mut Changes,
) -> Fields<'f> {
    let protocol = protocol(api);
    fields.set("model", quoted(&target.model));
    if request.is_stream() {
        fields.set("stream", "true");
    }
    apply_settings(&mut fields, request, (api, target), changes);
    if let Some(cap) = cap {
        apply_cap(&mut fields, api, target, cap);
        note_cap(request, changes);
    }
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

/// Returns whether what depends on the output limit may no longer fit it.
pub(super) fn apply_settings(
    fields: &mut Fields,
    request: &Request,
    (api, target): (Api, &Target),
    changes: &mut Changes,
) -> bool {
    let params = &target.params;
    let mut needs_refit = apply_defaults(fields, request, (api, target));
    if let Some(most) = target.output_limit {
        for name in LIMIT_NAMES {
            if fields.get(name).count() > Some(most) {
                fields.set(name, most.to_string());
                note_lowered_limit(request, changes);
                needs_refit = true;
            }
        }
    }
    // SDKs write a form's lists so.
    let lists = params.drop.iter().filter(|_| request.form().is_some()).map(|name| format!("{name}[]"));
    for name in params.drop.iter().chain(&Vec::from_iter(lists)) {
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
    needs_refit
}

impl Request {
    /// The tier that `target` is asked for.
    pub(crate) fn tier_at(&self, target: &Target) -> Option<Tier> {
        let clients = || Tier::named(|name| self.passed_field(name, target).unwrap_or_default().escaped());
        Tier::set_in(&target.params).or_else(clients)
    }

    /// The client's own value of a top-level field, if `target` is sent it.
    pub(crate) fn passed_field(&self, name: &str, target: &Target) -> Option<Json<'_>> {
        let is_passed = target.provider.apis.contains(&self.api()) && !decides(&target.params, name);
        Some(self.body().field(name)).filter(|value| is_passed && value.is_set())
    }
}
