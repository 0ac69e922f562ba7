//! What a chat request asks for, and the changes that each kind of provider needs in it.

use crate::api::params::{decides, limit_names};
use crate::config::{Params, Target};
use crate::provider::kinds::{LimitName, Prefill, Quirks, StreamOptions};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::{Json, quoted};
use crate::translate::changes::Changes;
use crate::translate::resume::{ResumeMethod, instruction};
use crate::translate::sent::Sent;

pub(crate) fn wants_usage(body: &JsonBody) -> bool {
    body.field("stream_options").get("include_usage").is_true()
}

pub(crate) fn asks_for_plain_text(body: &JsonBody) -> bool {
    const BEYOND_TEXT: [&str; 8] = [
        "logprobs",
        "audio",
        "json_schema",
        "grammar",
        "guided_json",
        "guided_regex",
        "guided_grammar",
        "structured_outputs",
    ];
    let unforced = |choice: Json| choice.is_null() || choice.is("auto") || choice.is("none");
    let format = body.field("response_format");
    !BEYOND_TEXT.iter().any(|name| body.field(name).is_set())
        && (!format.is_set() || format.get("type").is("text"))
        && !body.field("modalities").any(|modality| !modality.is("text"))
        && unforced(body.field("tool_choice"))
        && unforced(body.field("function_call"))
        && ends_with_a_question(body)
}

/// Whether all that the answer may hold can be written anew from its events.
pub(crate) fn can_be_encoded(body: &JsonBody) -> bool {
    !["logprobs", "audio", "functions"].iter().any(|name| body.field(name).is_set())
        && !body.field("modalities").any(|modality| !modality.is("text"))
        && !body.field("tools").any(|tool| tool.get("type").is("custom"))
}

pub(crate) fn resume_method(target: &Target) -> ResumeMethod {
    match Prefill::of(target) {
        None => ResumeMethod::Instruct,
        Some(Prefill::WithoutTrailingSpace) => ResumeMethod::TrimmedPrefill,
        Some(_) => ResumeMethod::Prefill,
    }
}

/// A trailing assistant message is the caller's own prefill, which a second one would contradict.
fn ends_with_a_question(body: &JsonBody) -> bool {
    let last = body.field("messages").last();
    last.is_object() && !last.get("role").is("assistant")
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

pub(crate) fn ask_to_continue(fields: &mut Fields, target: &Target, sent: &Sent) {
    for name in limit_names(&target.params) {
        if let Some(limit) = fields.get(name).count().filter(|limit| *limit > 0) {
            fields.set(name, limit.saturating_sub(sent.tokens()).max(1).to_string());
        }
    }
    // Providers refuse a blank assistant turn, and with no text there is nothing to continue.
    if sent.text().trim().is_empty() {
        return;
    }
    let assistant = |text, flag| format!(r#"{{"role":"assistant","content":{}{flag}}}"#, quoted(text));
    let turns = match Prefill::of(target) {
        None => {
            let instruction = quoted(&instruction(sent.text()));
            format!(r#"{},{{"role":"user","content":{instruction}}}"#, assistant(sent.text(), ""))
        }
        Some(Prefill::WithoutTrailingSpace) => assistant(sent.text().trim_end(), ""),
        Some(prefill) => assistant(sent.text(), prefill_flag(fields, prefill)),
    };
    fields.push_items("messages", &turns);
}

/// Sets the fields that make a provider continue the last message, and returns what that message has to add.
pub(crate) fn prefill_flag(fields: &mut Fields, prefill: Prefill) -> &'static str {
    if prefill == Prefill::ContinueFinalMessage {
        fields.set("continue_final_message", "true");
        fields.set("add_generation_prompt", "false");
    }
    if matches!(prefill, Prefill::PrefixFlag | Prefill::PrefixFlagAtBetaPath) { r#","prefix":true"# } else { "" }
}
