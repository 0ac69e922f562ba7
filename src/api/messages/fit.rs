//! The edits of a Messages request that some models need.

use crate::syntax::fields::{Fields, with};
use crate::syntax::path::remove_at;

/// It goes after the client's own blocks, so that their cache stays warm.
pub(crate) fn add_instruction(fields: &mut Fields, instruction: &str) {
    let block = |text: &str| format!(r#"{{"type":"text","text":"{text}"}}"#);
    let system = fields.get("system");
    if !system.is_array() {
        let own = Some(system.escaped()).filter(|text| !text.is_empty()).map(block);
        fields.set("system", format!("[{}]", own.unwrap_or_default()));
    }
    fields.push_items("system", &block(instruction));
    fields.apply_patches("system");
}

/// A system message in the history becomes the user's, which keeps its place.
pub(crate) fn join_system_messages(fields: &mut Fields) -> bool {
    fields.edit("messages", &mut |patches, messages| {
        patches.retain_items(messages, &mut |patches, message| {
            let [role, content] = message.pick(["role", "content"]);
            if role.is("system") {
                patches.replace(message, with(Default::default(), &[("role", "\"user\""), ("content", content.raw())]));
            }
            !role.is("system") || content.is_set()
        });
    })
}

/// Each message may set an effort of its own.
pub(crate) fn drop_effort_settings(fields: &mut Fields) -> bool {
    fields.get("messages").raw().contains("output_config")
        && fields
            .edit("messages", &mut |patches, messages| remove_at(patches, messages, &["output_config"], &mut |_| {}))
}
