//! Which requests another model can finish, and the request for that.

use super::fit::add_instruction;
use crate::api::output::{forces_call, format_form};
use crate::api::params::limit_names;
use crate::config::Target;
use crate::provider::kinds::{Prefill, Quirks};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

/// Fields with which a server holds the answer to a grammar from its first byte.
const GRAMMARS: [&str; 7] =
    ["json_schema", "grammar", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"];

pub(crate) fn output_form(body: &JsonBody) -> OutputForm {
    // A trailing assistant message is the caller's own prefill, which a second one would contradict.
    let last = body.field("messages").last();
    let ends_with_a_question = last.is_object() && !last.get("role").is("assistant");
    if !ends_with_a_question || GRAMMARS.iter().any(|name| body.field(name).is_set()) {
        OutputForm::Other
    } else if forces_call(body.field("tool_choice")) || forces_call(body.field("function_call")) {
        OutputForm::Call
    } else {
        format_form(body.field("response_format"))
    }
}

/// Whether all that the answer may hold can be written anew from its events.
pub(crate) fn can_be_encoded(body: &JsonBody) -> bool {
    !["logprobs", "audio", "functions"].iter().any(|name| body.field(name).is_set())
        && !body.field("modalities").any(|modality| !modality.is("text"))
        && !body.field("tools").any(|tool| tool.get("type").is("custom"))
}

pub(crate) fn prefill(target: &Target) -> Option<Prefill> {
    let quirks = Quirks::of(&target.provider);
    target.prefills(quirks.takes_prefill).then_some(quirks.prefill)
}

pub(crate) fn ask_to_continue(fields: &mut Fields, target: &Target, continuation: &Continuation, written: u64) {
    for name in limit_names(&target.params) {
        if let Some(limit) = fields.get(name).count().filter(|limit| *limit > 0) {
            fields.set(name, limit.saturating_sub(written).max(1).to_string());
        }
    }
    let assistant = |text, flag| format!(r#"{{"role":"assistant","content":{}{flag}}}"#, quoted(text));
    let turns = match continuation {
        Continuation::Afresh => return,
        Continuation::BeginWith(instruction) => return add_instruction(fields, instruction),
        Continuation::Prefill(text, prefill) => assistant(text, prefill_flag(fields, *prefill)),
        Continuation::Instruct { said, instruction } => {
            format!(r#"{},{{"role":"user","content":{}}}"#, assistant(said, ""), quoted(instruction))
        }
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
