//! What a chat request asks for, and the changes that each kind of provider needs in it.

use crate::api::params::decides;
use crate::config::{Params, Target};
use crate::provider::kinds::{LimitName, Quirks, StreamOptions};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::translate::changes::Changes;

pub(crate) fn wants_usage(body: &JsonBody) -> bool {
    body.field("stream_options").get("include_usage").is_true()
}

pub(crate) fn adapt_fields(fields: &mut Fields, quirks: &Quirks, params: &Params, changes: &mut Changes) {
    for name in quirks.rejected.iter().filter(|name| !decides(params, name)) {
        if fields.get(name).is_set() {
            changes.dropped(name);
        }
        fields.remove(name);
    }
    for (from, to) in quirks.renamed.iter().filter(|(from, to)| !decides(params, from) && !decides(params, to)) {
        if !fields.get(from).is_null() {
            changes.changed(from);
        }
        fields.rename(from, to);
    }
    let old = "max_tokens";
    let new = "max_completion_tokens";
    if quirks.limit_name == LimitName::AsWritten || decides(params, old) || decides(params, new) {
        return;
    }
    let (kept, surplus) = if fields.get(new).is_null() { (old, new) } else { (new, old) };
    fields.remove(surplus);
    if let LimitName::Only(name) = quirks.limit_name {
        fields.rename(kept, name);
    }
}

/// Asks for usage in a stream, in the way that the provider accepts.
pub(crate) fn adapt_stream_options(fields: &mut Fields, target: &Target, stream: bool) {
    if decides(&target.params, "stream_options") {
        return;
    }
    match (Quirks::of(&target.provider).stream_options, stream) {
        (StreamOptions::Taken | StreamOptions::OnlyInStreams, true) => ask_for_usage(fields),
        (StreamOptions::Taken, false) => {}
        (StreamOptions::OnlyInStreams, false) | (StreamOptions::Rejected, _) => fields.remove("stream_options"),
    }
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
