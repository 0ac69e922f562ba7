//! The rules on a Messages request's `thinking`.

use crate::syntax::fields::{Fields, with};
use crate::syntax::patches::Patches;

pub(crate) const SMALLEST_BUDGET: u64 = 1024;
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

/// An edit that clears thinking is refused without it.
pub(crate) fn turn_off(fields: &mut Fields) {
    fields.remove("thinking");
    let management = fields.get("context_management");
    let mut patches = Patches::of(management);
    let edits = management.get("edits");
    let kept = patches.retain_items(edits, &mut |_, edit| !edit.get("type").escaped().starts_with("clear_thinking"));
    let patches = patches.into_list();
    if kept == 0 { fields.remove("context_management") } else { fields.patch("context_management", patches) }
}
