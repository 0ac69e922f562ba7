//! Which requests another model can finish, and the request for that. The API has no prefill.

use super::fit::add_instruction;
use super::write_request::LOWEST_LIMIT;
use crate::api::output::{forces_call, format_form};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::resume::Continuation;
use crate::translate::sent::OutputForm;

/// A background response runs on at its provider, and a conversation would keep the request to continue as a turn.
pub(crate) fn can_be_encoded(body: &JsonBody) -> bool {
    let wants_logprobs =
        body.field("top_logprobs").is_set() || body.field("include").any(|it| it.escaped().ends_with("logprobs"));
    !wants_logprobs && !body.field("background").is_true() && !body.field("conversation").is_set()
}

pub(crate) fn output_form(body: &JsonBody) -> OutputForm {
    let choice = body.field("tool_choice");
    match choice.get("type").escaped() {
        _ if !forces_call(choice) => format_form(body.field("text").get("format")),
        "" | "function" | "custom" | "allowed_tools" => OutputForm::Call,
        // Another model would be forced to run the hosted tool again.
        _ => OutputForm::Other,
    }
}

pub(crate) fn ask_to_continue(fields: &mut Fields, continuation: &Continuation, written: u64) {
    if let Some(limit) = fields.get("max_output_tokens").count() {
        fields.set("max_output_tokens", limit.saturating_sub(written).max(LOWEST_LIMIT).to_string());
    }
    let (said, instruction) = match continuation {
        Continuation::Afresh | Continuation::Prefill(..) => return,
        Continuation::BeginWith(instruction) => return add_instruction(fields, instruction),
        Continuation::Instruct { said, instruction } => (said, instruction),
    };
    let message = |role, content: &str| format!(r#"{{"type":"message","role":"{role}","content":{content}}}"#);
    match fields.get("input") {
        input if input.is_string() => fields.set("input", format!("[{}]", message("user", input.raw()))),
        input if input.is_null() => fields.set("input", "[]"),
        _ => {}
    }
    let said = message("assistant", &format!(r#"[{{"type":"output_text","text":{},"annotations":[]}}]"#, quoted(said)));
    fields.push_items("input", &format!("{said},{}", message("user", &quoted(instruction))));
}
