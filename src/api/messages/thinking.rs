//! The rules on a Messages request's `thinking`.

use crate::syntax::fields::{Fields, with};
use crate::syntax::json::Json;

const SMALLEST_BUDGET: u64 = 1024;
/// Begins the signature that stands for a `redacted_thinking` block in another API. It is not base64.
pub(crate) const REDACTED: &str = "redacted:";

/// A thinking budget has to stay below an output limit that was lowered.
pub(crate) fn fit_budget(fields: &mut Fields) {
    let limit = fields.get("max_tokens").count().unwrap_or(u64::MAX);
    let thinking = fields.get("thinking");
    match thinking.get("budget_tokens").count() {
        Some(budget) if budget >= limit && limit > SMALLEST_BUDGET => {
            let lowered = with(thinking, &[("budget_tokens", &(limit - 1).to_string())]);
            fields.set("thinking", lowered);
        }
        Some(budget) if budget >= limit => turn_off(fields),
        _ => {}
    }
}

/// Turns adaptive thinking into a budget for its effort. False if the request has none.
pub(crate) fn within_budget(fields: &mut Fields) -> bool {
    if !fields.get("thinking").get("type").is("adaptive") {
        return false;
    }
    let for_effort = match fields.get("output_config").get("effort").escaped() {
        "low" => 2048,
        "medium" => 8192,
        _ => 16_384,
    };
    // Half of the limit is left for the answer.
    let budget = fields.get("max_tokens").count().map_or(for_effort, |limit| for_effort.min(limit / 2));
    fields.apply_patches("messages");
    if budget < SMALLEST_BUDGET || forces_tool(fields) || loop_lacks_thinking(fields.get("messages")) {
        turn_off(fields);
    } else {
        fields.set("thinking", format!(r#"{{"type":"enabled","budget_tokens":{budget}}}"#));
    }
    true
}

fn forces_tool(fields: &Fields) -> bool {
    matches!(fields.get("tool_choice").get("type").escaped(), "any" | "tool")
}

/// Claude does not think beside a forced tool, a prefill or sampling of the client's own.
pub(crate) fn is_admitted(fields: &Fields) -> bool {
    let is_below = |name, least| fields.get(name).number().is_some_and(|value| value < least);
    let samples = is_below("temperature", 1.0) || is_below("top_p", 0.95) || !fields.get("top_k").is_null();
    !samples && !forces_tool(fields) && !fields.get("messages").last().get("role").is("assistant")
}

/// With a budget, a tool loop that is under way must have opened with thinking.
fn loop_lacks_thinking(messages: Json) -> bool {
    let mut opened_with_thinking = None;
    messages.each(|message| {
        let [role, content] = message.pick(["role", "content"]);
        if role.is("assistant") {
            opened_with_thinking.get_or_insert_with(|| content.first().get("type").escaped().ends_with("thinking"));
        } else if role.is("user") && !content.any(|block| block.get("type").is("tool_result")) {
            opened_with_thinking = None;
        }
    });
    opened_with_thinking == Some(false)
}

/// Turns a budget into adaptive thinking. False if the request has none.
pub(crate) fn adaptively(fields: &mut Fields) -> bool {
    let [kind, display] = fields.get("thinking").pick(["type", "display"]);
    if !kind.is("enabled") {
        return false;
    }
    // With a budget the client is shown the thinking, unless it says otherwise.
    let adaptive = format!(r#"{{"type":"adaptive","display":{}}}"#, display.or(Json::new("\"summarized\"")).raw());
    fields.set("thinking", adaptive);
    true
}

/// An edit that clears thinking is refused without it.
pub(crate) fn turn_off(fields: &mut Fields) {
    fields.remove("thinking");
    let has_cleared = fields.edit("context_management", &mut |patches, management| {
        let edits = management.get("edits");
        patches.retain_items(edits, &mut |_, edit| !edit.get("type").escaped().starts_with("clear_thinking"));
    });
    if has_cleared && !fields.get("context_management").get("edits").is_set() {
        fields.remove("context_management");
    }
}
