//! Which requests another model can finish, and the request for that.

use super::thinking;
use crate::config::{Resume, Target};
use crate::syntax::body::JsonBody;
use crate::syntax::fields::Fields;
use crate::syntax::json::quoted;
use crate::translate::resume::{ResumeMethod, instruction};
use crate::translate::sent::Sent;

pub(crate) fn asks_for_plain_text(body: &JsonBody) -> bool {
    let is_forced = ["any", "tool"].iter().any(|kind| body.field("tool_choice").get("type").is(kind));
    let has_format = body.field("output_config").get("format").or(body.field("output_format")).is_set();
    !is_forced && !has_format && !body.field("messages").last().get("role").is("assistant")
}

/// Claude refuses a prefill that ends with whitespace.
pub(crate) fn method(target: &Target) -> ResumeMethod {
    if target.resume == Resume::Prefill { ResumeMethod::TrimmedPrefill } else { ResumeMethod::Instruct }
}

pub(crate) fn ask_to_continue(fields: &mut Fields, target: &Target, sent: &Sent) {
    if let Some(limit) = fields.get("max_tokens").count() {
        fields.set("max_tokens", limit.saturating_sub(sent.tokens()).max(1).to_string());
    }
    if sent.text().trim().is_empty() {
        return;
    }
    let turn = |role, text| format!(r#"{{"role":"{role}","content":{}}}"#, quoted(text));
    if method(target) == ResumeMethod::Instruct {
        let instruction = instruction(sent.text());
        fields.push_items("messages", &format!("{},{}", turn("assistant", sent.text()), turn("user", &instruction)));
    } else {
        // A prefill cannot follow thinking.
        thinking::turn_off(fields);
        fields.push_items("messages", &turn("assistant", sent.text().trim_end()));
    }
}
