//! The edits of a Responses request that some models and servers need.

use crate::syntax::body::JsonBody;
use crate::syntax::compose::{Escaped, paragraphs, text_of};
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;

pub(crate) fn add_instruction(fields: &mut Fields, instruction: &str) {
    let text = paragraphs([fields.get("instructions").escaped(), instruction].map(Escaped::from).into_iter());
    fields.set("instructions", format!("\"{text}\""));
}

/// Moves them all into `instructions`.
pub(crate) fn join_system_messages(fields: &mut Fields) -> bool {
    let mut texts: Vec<Escaped> = Vec::new();
    let has_moved = fields.edit("input", &mut |patches, input| {
        patches.retain_items(input, &mut |_, item| {
            let [role, content] = item.pick(["role", "content"]);
            let is_system = matches!(role.escaped(), "system" | "developer") && content.is_set();
            texts.extend(is_system.then(|| text_of(content).into_owned().into()));
            !is_system
        });
    });
    if has_moved {
        add_instruction(fields, &paragraphs(texts.into_iter()));
    }
    has_moved
}

/// A model that does not reason refuses to sum its reasoning up, and to return it.
pub(crate) fn drop_effort_settings(fields: &mut Fields) -> bool {
    let had_settings = fields.get("reasoning").is_set();
    fields.remove("reasoning");
    let had_include = fields.edit("include", &mut |patches, include| {
        patches.retain_items(include, &mut |_, wanted| !wanted.escaped().starts_with("reasoning."));
    });
    if had_include && !fields.get("include").is_set() {
        fields.remove("include");
    }
    had_settings || had_include
}

/// Codex's kinds of tool, which other servers of this API refuse or silently leave out.
pub(crate) fn has_vendors_own_tools(body: &JsonBody) -> bool {
    let is_own = |tool: Json| matches!(tool.get("type").escaped(), "custom" | "namespace");
    body.field("tools").any(is_own) || body.field("input").raw().contains("\"additional_tools\"")
}
