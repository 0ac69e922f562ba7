//! How much a target may write for a request, and the lower limit that money can put on that.

use super::rewrite::apply_settings;
use crate::api::facts::Operation;
use crate::api::params::{LIMIT_NAMES, decides, limit_names};
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Target};
use crate::syntax::fields::Fields;
use crate::translate::changes::Changes;

/// What a model is taken to write at most, where nothing says more.
pub(super) const HIGHEST_USUAL_LIMIT: u64 = 128_000;

/// An output limit that is lower than the request's, because no more can be paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputCap {
    /// For each answer.
    pub tokens: u64,
    /// The name of the setting that pays for no more.
    pub setting: &'static str,
}

/// In tokens for each answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutputBounds {
    pub answers: u64,
    /// The limit that the target is sent, if any.
    pub stated: Option<u64>,
    /// The highest limit that is of any use.
    pub highest: u64,
    /// The most that can come of the request as it stands. Without a limit, the catalog's figure is too stale to rely on.
    pub most: u64,
    pub can_be_capped: bool,
}

impl Request {
    pub(crate) fn output_bounds(&self, target: &Target) -> OutputBounds {
        let facts = self.protocol().facts();
        if !facts.writes_text() || self.operation() == Operation::CountTokens {
            return OutputBounds::default();
        }
        let mut fields = self.body().fields();
        apply_settings(&mut fields, self, (self.api(), target), &mut Changes::default());
        // Providers differ in which of two limits they obey.
        let names = limit_names(&target.params)
            .filter(|name| decides(&target.params, name) || facts.limit_names.contains(name));
        let limit = names.filter_map(|name| fields.get(name).count()).max();
        // Where a limit may be left out, some servers take 0 for none.
        let stated = limit.filter(|limit| *limit > 0 || facts.requires_limit);
        let choices = ["n", "best_of"].iter().filter_map(|name| fields.get(name).count()).max().unwrap_or(1).max(1);
        let of_model = target.output_limit.or(target.catalog.likely_output_limit).unwrap_or(HIGHEST_USUAL_LIMIT);
        OutputBounds {
            answers: choices.saturating_mul(self.protocol().prompts(self.body())),
            stated,
            highest: stated.or(facts.default_limit).unwrap_or(of_model),
            most: stated.unwrap_or(of_model.max(HIGHEST_USUAL_LIMIT)),
            can_be_capped: self.operation() == Operation::Generate && limit_name(self.api(), target).is_some(),
        }
    }

    /// Over all answers: the request's limit, or else the target's `max_output_tokens`.
    pub fn assumed_output_tokens(&self, target: &Target) -> u64 {
        let output = self.output_bounds(target);
        let assumed = target.max_output_tokens().min(target.output_limit.unwrap_or(u64::MAX));
        output.stated.unwrap_or(assumed).saturating_mul(output.answers)
    }

    /// Over all answers, where the target is sent a limit.
    pub(crate) fn stated_output_limit(&self, target: &Target) -> Option<u64> {
        let output = self.output_bounds(target);
        output.stated.filter(|limit| *limit > 0).map(|limit| limit.saturating_mul(output.answers))
    }
}

/// The name under which the target takes a limit. `None` where its `params` let none through.
fn limit_name(api: Api, target: &Target) -> Option<&str> {
    let params = &target.params;
    let set = limit_names(params).find(|name| params.set.contains_key(*name));
    let mut kept =
        protocol(api).facts().limit_names.iter().rev().filter(|name| !params.drop.iter().any(|it| it == *name));
    set.or_else(|| kept.next().map(|name| params.rename.get(*name).map_or(*name, String::as_str)))
}

/// Comes after the target's `params`, which must not lift it. A value that is no count may mean "no limit".
pub(super) fn apply_cap(fields: &mut Fields, api: Api, target: &Target, cap: OutputCap) {
    let present: Vec<&str> = limit_names(&target.params).filter(|name| !fields.get(name).is_null()).collect();
    let is_obeyed = |name: &&str| decides(&target.params, name) || protocol(api).facts().limit_names.contains(name);
    let added = limit_name(api, target).filter(|_| !present.iter().any(is_obeyed));
    for name in present.into_iter().chain(added) {
        let own = fields.get(name).count().filter(|limit| *limit > 0);
        fields.set(name, own.unwrap_or(u64::MAX).min(cap.tokens).to_string());
    }
}

/// Names the limit as the client did, or would have.
pub(super) fn note_cap(request: &Request, changes: &mut Changes) {
    let written = LIMIT_NAMES.iter().find(|name| request.body().field(name).is_set());
    if let Some(name) = written.or(request.protocol().facts().limit_names.last()) {
        changes.changed(name);
    }
}
