//! Repairs a chat history that passes through, which other providers may have written, and finds its signatures.

use memchr::memmem;

use super::read_calls::google_signature;
use crate::provider::kinds::{Quirks, ToolIds, ToolLoop};
use crate::syntax::fields::Fields;
use crate::syntax::json::{Json, quoted};
use crate::syntax::patches::Patches;
use crate::translate::author::{Recipient, remove_tag};
use crate::translate::conversation::part::portable_id;

/// The signature that Gemini documents for a call that it did not write.
pub(crate) const UNSIGNED: &str = "skip_thought_signature_validator";
pub(crate) const ACKNOWLEDGEMENT: &str = r#"{"role":"assistant","content":"OK."}"#;
/// Where Gemini, OpenRouter and LiteLLM put signed reasoning.
const SIGNED_MEMBERS: [&str; 3] = ["extra_content", "reasoning_details", "thinking_blocks"];

pub(crate) fn signature_member(signature: &str) -> String {
    format!(r#","extra_content":{{"google":{{"thought_signature":"{signature}"}}}}"#)
}

/// Visits the signatures in the value of one of the `SIGNED_MEMBERS`.
fn each_signature_in<'a>(value: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
    let mut visit = |signature: Json<'a>| {
        if signature.string_len() > 0 {
            visit(signature);
        }
    };
    visit(google_signature(value));
    value.each(|detail| detail.pick(["signature", "data"]).into_iter().for_each(&mut visit));
}

/// Visits the signatures in a reply or a chunk.
pub(crate) fn each_signature<'a>(reply: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
    if !["signature\"", "\"data\""].iter().any(|key| reply.raw().contains(key)) {
        return;
    }
    reply.get("choices").each(|choice| {
        let [message, delta] = choice.pick(["message", "delta"]);
        let message = message.or(delta);
        for value in message.pick(SIGNED_MEMBERS) {
            each_signature_in(value, visit);
        }
        message.get("tool_calls").each(|call| each_signature_in(call.get("extra_content"), visit));
    });
}

pub(crate) fn adapt(fields: &mut Fields, to: &Recipient) {
    let quirks = Quirks::of(&to.target.provider);
    let messages = fields.get("messages");
    let mentions = |word: &str| memmem::find(messages.raw().as_bytes(), word.as_bytes()).is_some();
    let minds_calls = quirks.tool_ids != ToolIds::Any || quirks.tool_loop != ToolLoop::Any;
    let needs_repair = quirks.message_fields.is_some()
        || (!quirks.takes_developer_role && mentions("developer"))
        || (minds_calls && mentions("tool_call"))
        || (to.may_hold_foreign_values && SIGNED_MEMBERS.into_iter().any(mentions));
    if !needs_repair {
        return;
    }
    let mut patches = Patches::of(messages);
    let repair = Repair { to, quirks };
    let mut last_result = None;
    messages.each(|message| {
        let role = repair.message(&mut patches, message);
        if let Some(result) = last_result.filter(|_| role.is("user") && quirks.needs_reply_to_results) {
            patches.insert_after(result, format!(",{ACKNOWLEDGEMENT}"));
        }
        last_result = role.is("tool").then_some(message);
    });
    let patches = patches.into_list();
    fields.patch("messages", patches);
}

struct Repair<'r> {
    to: &'r Recipient<'r>,
    quirks: Quirks,
}

impl Repair<'_> {
    /// Returns the message's role.
    fn message<'a>(&self, patches: &mut Patches<'a>, message: Json<'a>) -> Json<'a> {
        let mut role = Json::default();
        let mut has_calls = false;
        let mut has_reasoning = false;
        let needs_reasoning = self.quirks.tool_loop == ToolLoop::NeedsReasoning;
        patches.retain_members(message, &mut |patches, key, value| {
            match key {
                "role" if value.is("developer") && !self.quirks.takes_developer_role => {
                    patches.replace(value, quoted("system"));
                }
                "role" => role = value,
                "tool_call_id" => self.id(patches, value),
                "tool_calls" => value.each(|call| self.call(patches, call, !std::mem::replace(&mut has_calls, true))),
                "reasoning_content" if needs_reasoning && !value.is_string() => return false,
                "reasoning_content" => has_reasoning = true,
                _ if SIGNED_MEMBERS.contains(&key) && !self.is_own(patches, value) => return false,
                _ => {}
            }
            self.quirks
                .message_fields
                .is_none_or(|known| known.contains(&key) && (key == "content" || !value.is_null()))
        });
        if needs_reasoning && has_calls && !has_reasoning {
            patches.append(message, r#","reasoning_content":" ""#.into());
        }
        role
    }

    fn call<'a>(&self, patches: &mut Patches<'a>, call: Json<'a>, is_first: bool) {
        let is_strict = self.quirks.message_fields.is_some();
        let needs_signature = is_first && self.quirks.tool_loop == ToolLoop::NeedsSignature;
        let mut is_signed = false;
        let kept = patches.retain_members(call, &mut |patches, key, value| match key {
            "id" => {
                self.id(patches, value);
                true
            }
            // OpenAI's SDK adds `parsed_arguments` to the object that a client appends.
            "function" if is_strict => {
                patches.retain_members(value, &mut |_, key, _| matches!(key, "name" | "arguments"));
                true
            }
            "extra_content" if !is_strict => {
                is_signed = self.is_own(patches, value) && value.get("google").get("thought_signature").is_set();
                is_signed || (!needs_signature && value.get("google").get("thought_signature").is_null())
            }
            _ => !is_strict || key == "type",
        });
        if needs_signature && !is_signed && kept > 0 {
            patches.append(call, signature_member(UNSIGNED));
        }
    }

    fn id(&self, patches: &mut Patches, id: Json) {
        if let Some(text) = id.string().filter(|text| !self.quirks.tool_ids.accepts(text)) {
            patches.replace(id, quoted(&portable_id(&text)));
        }
    }

    /// Whether the recipient wrote every signature in `value`. Takes their tags off.
    fn is_own<'a>(&self, patches: &mut Patches<'a>, value: Json<'a>) -> bool {
        let mut is_own = true;
        each_signature_in(value, &mut |signature| {
            is_own &= signature.is(UNSIGNED) || self.to.own_reasoning(signature.escaped()).is_some();
            remove_tag(patches, signature);
        });
        is_own
    }
}
