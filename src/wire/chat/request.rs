//! What a chat request asks for, and the changes that each kind of provider needs in it.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Params, Target};
use crate::wire::overlap;
use crate::wire::protocol::params::{decides, limit_names};
use crate::wire::protocol::sent::Sent;
use crate::wire::providers::kinds::{LimitName, Prefill, Quirks, StreamOptions, ToolIds};
use crate::wire::syntax::body::JsonBody;
use crate::wire::syntax::fields::{Fields, Patch};
use crate::wire::syntax::json::{Json, quoted};

/// Chat models drop a leading space, so only repeated words show whether the cut fell within a word.
const INSTRUCTION: &str = "Your reply was cut off. Continue it from exactly where it stopped, in the same language and \
    format. Do not start again, apologise or comment. Begin by repeating its last words, then go on. They are:\n\n";

pub fn wants_usage(body: &JsonBody) -> bool {
    body.field("stream_options").get("include_usage").is_true()
}

pub fn asks_for_plain_text(body: &JsonBody) -> bool {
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

/// A trailing assistant message is the caller's own prefill, which a second one would contradict.
fn ends_with_a_question(body: &JsonBody) -> bool {
    let last = body.field("messages").last();
    last.is_object() && !last.get("role").is("assistant")
}

pub fn adapt_fields(fields: &mut Fields, quirks: &Quirks, params: &Params) {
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

pub fn adapt_messages(fields: &mut Fields, quirks: &Quirks) {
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

/// Asks for usage in a stream, in the way that the provider accepts.
pub fn adapt_stream_options(fields: &mut Fields, target: &Target, stream: bool) {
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

pub fn ask_to_continue(fields: &mut Fields, target: &Target, sent: &Sent) {
    for name in limit_names(&target.params) {
        if let Some(limit) = fields.get(name).count().filter(|limit| *limit > 0) {
            fields.set(name, limit.saturating_sub(sent.tokens()).max(1).to_string());
        }
    }
    let messages = fields.get("messages");
    // Providers refuse a blank assistant turn, and with no text there is nothing to continue.
    if sent.text().trim().is_empty() || !messages.is_array() {
        return;
    }
    let (end, comma) = (messages.raw().len() - 1, if messages.is_set() { "," } else { "" });
    let assistant = |text, flag| format!(r#"{{"role":"assistant","content":{}{flag}}}"#, quoted(text));
    let turns = match Prefill::of(target) {
        None => {
            let instruction = quoted(&format!("{INSTRUCTION}{}", overlap::last_words(sent.text())));
            format!(r#"{},{{"role":"user","content":{instruction}}}"#, assistant(sent.text(), ""))
        }
        Some(Prefill::Plain) => assistant(sent.text(), ""),
        Some(Prefill::WithoutTrailingSpace) => assistant(sent.text().trim_end(), ""),
        Some(Prefill::PrefixFlag | Prefill::PrefixFlagAtBetaPath) => assistant(sent.text(), r#","prefix":true"#),
        Some(Prefill::ContinueFinalMessage) => {
            fields.set("continue_final_message", "true");
            fields.set("add_generation_prompt", "false");
            assistant(sent.text(), "")
        }
    };
    fields.patch("messages", vec![(end..end, format!("{comma}{turns}"))]);
}
