//! Which requests another model can finish, and the request for that.

use super::fit::add_instruction;
use super::thinking;
use crate::api::output::{forces_call, format_form};
use crate::config::{Kind, Target};
use crate::provider::kinds::Prefill;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

pub(crate) fn output_form(body: &JsonBody) -> OutputForm {
    if body.field("messages").last().get("role").is("assistant") {
        OutputForm::Other
    } else if forces_call(body.field("tool_choice")) {
        OutputForm::Call
    } else {
        format_form(body.field("output_config").get("format").or(body.field("output_format")))
    }
}

/// Claude refuses a prefill that ends with white space. Other servers with this API may ignore one without a word.
pub(crate) fn prefill(target: &Target) -> Option<Prefill> {
    let is_claudes_host = target.provider.kind == Kind::Anthropic || target.provider.kind.is_cloud();
    target.prefills(is_claudes_host && target.catalog.takes_prefill).then_some(Prefill::WithoutTrailingSpace)
}

pub(crate) fn ask_to_continue(fields: &mut Fields, continuation: &Continuation, written: u64) {
    if let Some(limit) = fields.get("max_tokens").count() {
        fields.set("max_tokens", limit.saturating_sub(written).max(1).to_string());
    }
    let turn = |role, text| format!(r#"{{"role":"{role}","content":{}}}"#, quoted(text));
    match continuation {
        Continuation::Afresh => {}
        Continuation::BeginWith(instruction) => add_instruction(fields, instruction),
        Continuation::Instruct { said, instruction } => {
            fields.push_items("messages", &format!("{},{}", turn("assistant", said), turn("user", instruction)));
        }
        Continuation::Prefill(text, _) => {
            // A prefill cannot follow thinking.
            thinking::turn_off(fields);
            fields.push_items("messages", &turn("assistant", text));
        }
    }
}
