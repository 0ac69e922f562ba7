//! Keeps other providers' thinking out of a Messages history that passes through, and finds a reply's signatures.

use super::thinking;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::author::{Recipient, remove_tag};

/// Visits the signatures in a reply or an event.
pub(crate) fn each_signature<'a>(reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
    if !["\"signature\"", "redacted_thinking"].iter().any(|word| reply.raw().contains(word)) {
        return;
    }
    let [content, opened, delta] = reply.pick(["content", "content_block", "delta"]);
    content.each(|block| {
        if let Some(signature) = signature_of(block) {
            visit(signature);
        }
    });
    // A block opens with an empty signature, which a delta then replaces.
    let opened = signature_of(opened).filter(|signature| signature.is_set());
    opened.into_iter().chain([delta.get("signature")]).for_each(visit);
}

/// `None` for a block that is not thinking.
fn signature_of(block: Json) -> Option<Json> {
    let [kind, signature, data] = block.pick(["type", "signature", "data"]);
    matches!(kind.escaped(), "thinking" | "redacted_thinking").then(|| signature.or(data))
}

pub(crate) fn adapt(fields: &mut Fields, to: &Recipient) {
    if !to.may_hold_foreign_values {
        return;
    }
    let messages = fields.get("messages");
    let mut patches = Patches::of(messages);
    // Whether the assistant's turn opened with thinking. The turn goes on for as long as the user sends results.
    let mut opened_with_thinking = None;
    patches.retain_items(messages, &mut |patches, message| {
        let [role, content] = message.pick(["role", "content"]);
        if role.is("user") && !content.any(|block| block.get("type").is("tool_result")) {
            opened_with_thinking = None;
        }
        if !role.is("assistant") || !content.is_array() || !content.is_set() {
            return true;
        }
        let kept = patches.retain_items(content, &mut |patches, block| {
            let signature = signature_of(block);
            if let Some(signature) = signature {
                if to.own_reasoning(signature.escaped()).is_none() {
                    return false;
                }
                remove_tag(patches, signature);
            }
            opened_with_thinking.get_or_insert(signature.is_some());
            true
        });
        kept > 0
    });
    let patches = patches.into_list();
    fields.patch("messages", patches);
    if opened_with_thinking == Some(false) && fields.get("thinking").get("type").is("enabled") {
        thinking::turn_off(fields);
    }
}
