//! The body of one attempt, always made from the client's original bytes.

use xxhash_rust::xxh3::xxh3_64;

use super::fields::{Fields, Patch};
use super::json::{Json, quoted};
use super::kinds::{LimitName, Quirks, StreamOptions, ToolIds};
use super::{Request, Sent};
use crate::config::{Api, Params, Target};

/// In order of precedence.
pub const LIMIT_NAMES: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

impl Request {
    /// With `sent`, the request for the rest of a broken stream.
    pub fn body_for(&self, target: &Target, sent: Option<&Sent>) -> Vec<u8> {
        let quirks = Quirks::of(&target.provider);
        let mut fields = self.with_params(&target.params);
        fields.set("model", quoted(&target.model));
        if self.api() == Api::Chat {
            adapt_fields(&mut fields, &quirks, &target.params);
            adapt_messages(&mut fields, &quirks);
        }
        if matches!(self.api(), Api::Chat | Api::Completions) && !decides(&target.params, "stream_options") {
            match (quirks.stream_options, self.is_stream()) {
                (StreamOptions::Taken | StreamOptions::OnlyInStreams, true) => ask_for_usage(&mut fields),
                (StreamOptions::Taken, false) => {}
                (StreamOptions::OnlyInStreams, false) | (StreamOptions::Rejected, _) => fields.remove("stream_options"),
            }
        }
        if let Some(sent) = sent {
            sent.ask_for_the_rest(&mut fields, target);
        }
        fields.finish().into_bytes()
    }

    /// The most that `target` could write for this request, over all choices.
    pub fn most_output_tokens(&self, target: &Target) -> u64 {
        if self.api() == Api::Embeddings {
            return 0;
        }
        let fields = self.with_params(&target.params);
        // Providers differ in which of two limits they obey.
        let names =
            limit_names(&target.params).filter(|name| decides(&target.params, name) || self.api_has_limit(name));
        let limit = names.filter_map(|name| fields.get(name).count()).max();
        let choices = ["n", "best_of"].iter().filter_map(|name| fields.get(name).count()).max().unwrap_or(1).max(1);
        let limit = limit.filter(|limit| *limit > 0).unwrap_or(target.max_output_tokens);
        limit.saturating_mul(choices).saturating_mul(self.prompts())
    }

    /// A server may well ignore another API's name for the limit.
    fn api_has_limit(&self, name: &str) -> bool {
        match self.api() {
            Api::Responses => name == "max_output_tokens",
            Api::Chat => name != "max_output_tokens",
            _ => name == "max_tokens",
        }
    }

    fn with_params(&self, params: &Params) -> Fields<'_> {
        let mut fields = self.fields();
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

/// The usual names of the output limit, and any that `params` gives it.
pub fn limit_names(params: &Params) -> impl Iterator<Item = &str> {
    let renamed = LIMIT_NAMES.iter().filter_map(|name| params.rename.get(*name)).map(String::as_str);
    LIMIT_NAMES.into_iter().chain(renamed.filter(|name| !LIMIT_NAMES.contains(name)))
}

/// What `params` says about a field overrides the kind's quirks.
fn decides(params: &Params, name: &str) -> bool {
    params.set.contains_key(name)
        || params.drop.iter().any(|dropped| dropped == name)
        || params.rename.iter().any(|(from, to)| from == name || to == name)
}

fn adapt_fields(fields: &mut Fields, quirks: &Quirks, params: &Params) {
    quirks.rejected.iter().filter(|name| !decides(params, name)).for_each(|name| fields.remove(name));
    for (from, to) in quirks.renamed.iter().filter(|(from, to)| !decides(params, from) && !decides(params, to)) {
        fields.rename(from, to);
    }
    let (old, new) = ("max_tokens", "max_completion_tokens");
    if quirks.limit_name == LimitName::AsWritten || decides(params, old) || decides(params, new) {
        return;
    }
    let (kept, surplus) = if fields.get(new).is_null() { (old, new) } else { (new, old) };
    fields.remove(surplus);
    if let LimitName::Only(name) = quirks.limit_name {
        fields.rename(kept, name);
    }
}

fn adapt_messages(fields: &mut Fields, quirks: &Quirks) {
    let messages = fields.get("messages");
    let mentions = |word: &str| memchr::memmem::find(messages.raw().as_bytes(), word.as_bytes()).is_some();
    let roles = !quirks.takes_developer_role && mentions("developer");
    if !roles && (quirks.tool_ids == ToolIds::Any || !mentions("tool_call")) {
        return;
    }
    let mut patches: Vec<Patch> = Vec::new();
    let mut replace = |value: Json, text| patches.extend(value.span_in(messages.raw()).map(|span| (span, text)));
    messages.each(|message| {
        let [role, answered, calls] = message.pick(["role", "tool_call_id", "tool_calls"]);
        if roles && role.is("developer") {
            replace(role, quoted("system"));
        }
        let mut adapt_id = |id: Json| {
            if let Some(text) = id.string().filter(|text| !quirks.tool_ids.accepts(text)) {
                replace(id, portable_id(&text));
            }
        };
        adapt_id(answered);
        calls.each(|call| adapt_id(call.get("id")));
    });
    fields.patch("messages", patches);
}

/// Nine hex digits suit every provider. A hash keeps a call and its result paired, and prompt caches warm.
fn portable_id(id: &str) -> String {
    format!("\"{:09x}\"", xxh3_64(id.as_bytes()) >> 28)
}

fn ask_for_usage(fields: &mut Fields) {
    let written = fields.get("stream_options");
    // Any other type is the caller's mistake, for the provider to name.
    if written.is_null() || written.is_object() {
        let mut options = Fields::of(written);
        options.set("include_usage", "true");
        let options = options.finish();
        fields.set("stream_options", options);
    }
}
