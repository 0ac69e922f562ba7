//! Which requests another model can finish, and the request for that. The API has no prefill.

use super::write_request::LOWEST_LIMIT;
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::resume::instruction;
use crate::translate::sent::Sent;

/// A background response runs on at its provider, and a conversation would keep the request to continue as a turn.
pub(crate) fn can_be_encoded(body: &JsonBody) -> bool {
    let wants_logprobs =
        body.field("top_logprobs").is_set() || body.field("include").any(|it| it.escaped().ends_with("logprobs"));
    !wants_logprobs && !body.field("background").is_true() && !body.field("conversation").is_set()
}

pub(crate) fn asks_for_plain_text(body: &JsonBody) -> bool {
    let choice = body.field("tool_choice");
    let format = body.field("text").get("format");
    (choice.is_null() || choice.is("auto") || choice.is("none")) && (!format.is_set() || format.get("type").is("text"))
}

pub(crate) fn ask_to_continue(fields: &mut Fields, sent: &Sent) {
    if let Some(limit) = fields.get("max_output_tokens").count() {
        fields.set("max_output_tokens", limit.saturating_sub(sent.tokens()).max(LOWEST_LIMIT).to_string());
    }
    if sent.text().trim().is_empty() {
        return;
    }
    let message = |role, content: &str| format!(r#"{{"type":"message","role":"{role}","content":{content}}}"#);
    match fields.get("input") {
        input if input.is_string() => fields.set("input", format!("[{}]", message("user", input.raw()))),
        input if input.is_null() => fields.set("input", "[]"),
        _ => {}
    }
    let said =
        message("assistant", &format!(r#"[{{"type":"output_text","text":{},"annotations":[]}}]"#, quoted(sent.text())));
    fields.push_items("input", &format!("{said},{}", message("user", &quoted(&instruction(sent.text())))));
}
