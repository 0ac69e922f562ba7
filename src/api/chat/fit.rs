//! The edits of a chat history that some models and providers need.

use crate::provider::kinds::PdfPart;
use crate::syntax::compose::{Escaped, paragraphs, text_of};
use crate::syntax::fields::{Fields, with};
use crate::syntax::json::{Json, quoted};
use crate::translate::conversation::part::portable_id;

fn is_system(message: Json) -> bool {
    matches!(message.get("role").escaped(), "system" | "developer")
}

/// Adds to the opening system message, since many templates take no second one.
pub(crate) fn add_instruction(fields: &mut Fields, instruction: &str) {
    fields.edit("messages", &mut |patches, messages| {
        let first = messages.first();
        if is_system(first) {
            let text = paragraphs([text_of(first.get("content")), instruction.into()].into_iter());
            patches.replace(first, with(first, &[("content", &format!("\"{text}\""))]));
        } else {
            patches.insert_before(first, format!(r#"{{"role":"system","content":"{instruction}"}},"#));
        }
    });
}

pub(crate) fn join_system_messages(fields: &mut Fields) -> bool {
    let mut texts: Vec<Escaped> = Vec::new();
    let mut is_usual = true;
    fields.apply_patches("messages");
    fields.get("messages").each_numbered(|position, message| {
        if is_system(message) {
            let [role, content] = message.pick(["role", "content"]);
            is_usual &= position == 0 && role.is("system");
            texts.push(text_of(content).into_owned().into());
        }
    });
    if is_usual {
        return false;
    }
    fields.edit("messages", &mut |patches, messages| {
        patches.retain_items(messages, &mut |_, message| !is_system(message));
    });
    let system = format!(r#"{{"role":"system","content":"{}"}}"#, paragraphs(texts.into_iter()));
    fields.edit("messages", &mut |patches, messages| match messages.first() {
        first if first.is_null() => patches.append(messages, system.clone()),
        first => patches.insert_before(first, format!("{system},")),
    })
}

/// Gives every call an id that any provider takes.
pub(crate) fn replace_call_ids(fields: &mut Fields) -> bool {
    fields.edit("messages", &mut |patches, messages| {
        let mut replace = |id: Json| {
            if let Some(text) = id.string() {
                patches.replace(id, quoted(&portable_id(&text)));
            }
        };
        messages.each(|message| {
            let [answered, calls] = message.pick(["tool_call_id", "tool_calls"]);
            replace(answered);
            calls.each(|call| replace(call.get("id")));
        });
    })
}

/// Writes each PDF as the kind of part that the provider takes one in.
pub(crate) fn relabel_pdfs(fields: &mut Fields, form: PdfPart) -> bool {
    let part_with = |url: &str| match form {
        PdfPart::ImageUrl => Some(format!(r#"{{"type":"image_url","image_url":{{"url":"{url}"}}}}"#)),
        PdfPart::DocumentUrl => Some(format!(r#"{{"type":"document_url","document_url":"{url}"}}"#)),
        PdfPart::File | PdfPart::None => None,
    };
    if part_with("").is_none() || !fields.get("messages").raw().contains("file_data") {
        return false;
    }
    fields.edit("messages", &mut |patches, messages| {
        messages.each(|message| {
            message.get("content").each(|part| {
                let data = part.get("file").get("file_data").escaped();
                let label = if data.starts_with("data:") { "" } else { "data:application/pdf;base64," };
                if let Some(text) = part_with(&format!("{label}{data}")).filter(|_| !data.is_empty()) {
                    patches.replace(part, text);
                }
            });
        });
    })
}
