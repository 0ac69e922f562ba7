//! The body of one attempt, always made from the client's original bytes.

use super::protocol::params::{LIMIT_NAMES, decides, limit_names};
use super::protocol::sent::Sent;
use super::registry::protocol;
use super::request::Request;
use super::syntax::fields::Fields;
use super::syntax::json::quoted;
use crate::config::{Api, Params, Target};

impl Request {
    /// The body for a provider that is spoken to in `api`. With `sent`, it asks for the continuation of that text.
    pub(crate) fn body_in(&self, api: Api, target: &Target, sent: Option<&Sent>) -> Vec<u8> {
        let mut fields = self.with_params(&target.params);
        fields.set("model", quoted(&target.model));
        protocol(api).adapt(&mut fields, target, self.is_stream());
        if let Some(sent) = sent {
            protocol(api).ask_to_continue(&mut fields, target, sent);
        }
        fields.finish().into_bytes()
    }

    /// The most that `target` could write for this request, over all choices.
    pub fn most_output_tokens(&self, target: &Target) -> u64 {
        let facts = self.protocol().facts();
        if facts.usage.has_no_output {
            return 0;
        }
        let fields = self.with_params(&target.params);
        // Providers differ in which of two limits they obey.
        let names = limit_names(&target.params)
            .filter(|name| decides(&target.params, name) || facts.limit_names.contains(name));
        let limit = names.filter_map(|name| fields.get(name).count()).max();
        let choices = ["n", "best_of"].iter().filter_map(|name| fields.get(name).count()).max().unwrap_or(1).max(1);
        let limit = limit.filter(|limit| *limit > 0).unwrap_or(target.max_output_tokens);
        limit.saturating_mul(choices).saturating_mul(self.protocol().prompts(self.body()))
    }

    fn with_params(&self, params: &Params) -> Fields<'_> {
        let mut fields = self.body().fields();
        params.drop.iter().for_each(|name| fields.remove(name));
        params.rename.iter().for_each(|(from, to)| fields.rename(from, to));
        if LIMIT_NAMES.iter().any(|name| params.set.contains_key(*name)) {
            // The operator's limit holds whichever name the client used.
            LIMIT_NAMES.iter().filter(|name| !params.set.contains_key(**name)).for_each(|name| fields.remove(name));
        }
        params.set.iter().for_each(|(name, value)| fields.set(name, value.to_string()));
        fields
    }
}
