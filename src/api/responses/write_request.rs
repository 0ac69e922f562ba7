//! Writes a conversation as a Responses request, which leaves nothing stored. It has no stop sequences.

use crate::provider::kinds::{Quirks, ToolIds};
use crate::syntax::compose::{put, put_item};
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::translate::author::Recipient;
use crate::translate::conversation::history::{Role, Turn};
use crate::translate::conversation::part::{Call, MediaSource, Part, text_in};
use crate::translate::conversation::tools::ToolChoice;
use crate::translate::conversation::{Conversation, Format};
use crate::translate::skip::Skip;

/// The API refuses a lower one.
pub(super) const LOWEST_LIMIT: u64 = 16;

pub(crate) fn write(conversation: &mut Conversation, to: &Recipient) -> Result<Fields<'static>, Skip> {
    if conversation.has_prefill {
        return Err(Skip::prefill());
    }
    let is_openai = Quirks::of(&to.target.provider).is_openai;
    let mut fields = Fields::of(Json::default());
    let mut input = String::from("[");
    for turn in &conversation.history.take_turns(is_openai) {
        write_turn(&mut input, turn, to);
    }
    fields.set("input", input + "]");
    fields.set("store", "false");
    write_tools(&mut fields, conversation);
    if let Some(limit) = conversation.limit {
        fields.set("max_output_tokens", limit.max(LOWEST_LIMIT).to_string());
        if limit < LOWEST_LIMIT {
            conversation.changes.changed("max_tokens");
        }
    }
    let mut reasoning = String::from("{");
    let mut text = String::from("{");
    if let Some(effort) = conversation.effort {
        put_item!(&mut reasoning, r#""effort":"{effort}""#);
    }
    if conversation.wants_summary {
        put_item!(&mut reasoning, r#""summary":"auto""#);
    }
    if conversation.returns_reasoning {
        fields.set("include", r#"["reasoning.encrypted_content"]"#);
    }
    match conversation.format {
        Format::Text => {}
        Format::AnyObject => put_item!(&mut text, r#""format":{{"type":"json_object"}}"#),
        Format::Schema(output) => {
            put_item!(
                &mut text,
                r#""format":{{"type":"json_schema",{}}}"#,
                output.openai_members(&mut conversation.changes)
            );
        }
    }
    if conversation.verbosity.is_set() {
        put_item!(&mut text, r#""verbosity":{}"#, conversation.verbosity.raw());
    }
    for (name, members) in [("reasoning", reasoning), ("text", text)] {
        if members.len() > 1 {
            fields.set(name, members + "}");
        }
    }
    conversation.write_openai_hints(&mut fields, is_openai);
    Ok(fields)
}

fn write_turn(out: &mut String, turn: &Turn, to: &Recipient) {
    match turn.role {
        Role::System => put_item!(out, r#"{{"type":"message","role":"system","content":"{}"}}"#, text_in(&turn.parts)),
        Role::User => {
            put_item!(out, r#"{{"type":"message","role":"user","content":["#);
            for part in &turn.parts {
                write_input(out, part);
            }
            out.push_str("]}");
        }
        Role::Assistant => {
            for part in &turn.parts {
                write_output(out, part, to);
            }
            turn.calls().for_each(|call| write_result(out, call));
        }
    }
}

fn write_input(out: &mut String, part: &Part) {
    match part {
        Part::Text(text) => put_item!(out, r#"{{"type":"input_text","text":"{text}"}}"#),
        Part::Image { source, detail } => {
            let detail = if detail.is_empty() { "auto" } else { detail };
            put_item!(out, r#"{{"type":"input_image","image_url":"{source}","detail":"{detail}"}}"#);
        }
        Part::File { source: MediaSource::Url(url), .. } => {
            put_item!(out, r#"{{"type":"input_file","file_url":"{url}"}}"#)
        }
        Part::File { source, name } => {
            let name = if name.is_empty() { "document.pdf" } else { name };
            put_item!(out, r#"{{"type":"input_file","filename":"{name}","file_data":"{source}"}}"#);
        }
        Part::Call(_) | Part::Reasoning { .. } | Part::CacheMark(_) => {}
    }
}

fn write_output(out: &mut String, part: &Part, to: &Recipient) {
    match part {
        Part::Text(text) => {
            put_item!(
                out,
                r#"{{"type":"message","role":"assistant","content":[{{"type":"output_text","text":"{text}"}}]}}"#
            );
        }
        Part::Call(call) => {
            let id = call.id_for(ToolIds::AtMost64Bytes);
            let name = &call.name;
            let arguments = call.arguments.as_text();
            put_item!(out, r#"{{"type":"function_call","call_id":"{id}","name":"{name}","arguments":"{arguments}"}}"#);
        }
        Part::Reasoning { text, signature } => {
            if let Some(encrypted) = to.own_reasoning(signature).filter(|own| !own.is_empty()) {
                put_item!(out, r#"{{"type":"reasoning","encrypted_content":"{encrypted}","summary":["#);
                if !text.is_empty() {
                    put!(out, r#"{{"type":"summary_text","text":"{text}"}}"#);
                }
                out.push_str("]}");
            }
        }
        Part::Image { .. } | Part::File { .. } | Part::CacheMark(_) => {}
    }
}

fn write_result(out: &mut String, call: &Call) {
    put_item!(out, r#"{{"type":"function_call_output","call_id":"{}","output":"#, call.id_for(ToolIds::AtMost64Bytes));
    if !call.result.iter().any(Part::is_media) {
        return put!(out, "\"{}\"}}", call.result_text());
    }
    out.push('[');
    if call.is_error {
        write_input(out, &Part::Text("Error:".into()));
    }
    for part in &call.result {
        write_input(out, part);
    }
    out.push_str("]}");
}

fn write_tools(fields: &mut Fields, conversation: &mut Conversation) {
    if !conversation.tools.any_offered() {
        return;
    }
    let mut tools = String::from("[");
    for tool in conversation.tools.offered() {
        put_item!(&mut tools, r#"{{"type":"function","#);
        tool.write(&mut tools, "parameters");
        // This API takes a tool for strict unless it is told otherwise.
        put!(&mut tools, r#","strict":{}}}"#, tool.stays_strict(&mut conversation.changes));
    }
    fields.set("tools", tools + "]");
    match &conversation.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => fields.set("tool_choice", "\"none\""),
        ToolChoice::Required => fields.set("tool_choice", "\"required\""),
        ToolChoice::Named(name) => fields.set("tool_choice", format!(r#"{{"type":"function","name":"{name}"}}"#)),
    }
}
