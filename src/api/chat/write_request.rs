//! Writes a conversation as a chat request.

use super::history::{ACKNOWLEDGEMENT, UNSIGNED, signature_member};
use super::resume::{prefill, prefill_flag};
use crate::provider::kinds::{Prefill, Quirks, ToolLoop};
use crate::syntax::compose::{Escaped, paragraphs, put, put_item};
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::translate::author::Recipient;
use crate::translate::conversation::history::{Role, Turn};
use crate::translate::conversation::part::{MediaSource, Part, text_in};
use crate::translate::conversation::tools::ToolChoice;
use crate::translate::conversation::{Conversation, Format};
use crate::translate::skip::Skip;

pub(crate) fn write(conversation: &mut Conversation, to: &Recipient) -> Result<Fields<'static>, Skip> {
    let quirks = Quirks::of(&to.target.provider);
    let mut fields = Fields::of(Json::default());
    let flag = match prefill(to.target) {
        _ if !conversation.has_prefill => "",
        None | Some(Prefill::PrefixFlagAtBetaPath) => return Err(Skip::prefill()),
        Some(prefill) => prefill_flag(&mut fields, prefill),
    };
    let mut messages = write_messages(&conversation.history.take_turns(quirks.is_openai), &quirks, to)?;
    messages.insert_str(messages.len().saturating_sub("}]".len()), flag);
    fields.set("messages", messages);
    write_tools(&mut fields, conversation);
    write_format(&mut fields, conversation);
    if let Some(limit) = conversation.limit {
        fields.set("max_tokens", limit.to_string());
    }
    if let Some(effort) = conversation.effort {
        fields.set("reasoning_effort", format!("\"{effort}\""));
    }
    if let Some(stop) = conversation.stop_list() {
        fields.set("stop", stop);
    }
    match conversation.verbosity {
        level if level.is_set() && quirks.is_openai => fields.set("verbosity", level.raw().to_owned()),
        level if level.is_set() => conversation.changes.dropped("verbosity"),
        _ => {}
    }
    conversation.write_openai_hints(&mut fields, quirks.is_openai);
    Ok(fields)
}

fn write_messages(turns: &[Turn], quirks: &Quirks, to: &Recipient) -> Result<String, Skip> {
    let mut messages = String::from("[");
    let out = &mut messages;
    // A `tool` message holds only text, so the images of results open the next user message.
    let mut media: Vec<&Part> = Vec::new();
    let mut follows_results = false;
    for turn in turns {
        if turn.role == Role::User {
            media.extend(&turn.parts);
        }
        write_user(out, &std::mem::take(&mut media), follows_results && quirks.needs_reply_to_results)?;
        match turn.role {
            Role::System => put_item!(out, r#"{{"role":"system","content":"{}"}}"#, text_in(&turn.parts)),
            Role::Assistant => write_assistant(out, turn, quirks, to),
            Role::User => {}
        }
        for call in turn.calls() {
            let earlier = media.len();
            media.extend(call.result.iter().filter(|part| part.is_media()));
            let note = if media.len() > earlier { "The attachments are in the next message." } else { "" };
            let id = call.id_for(quirks.tool_ids);
            let text = paragraphs([call.result_text(), note.into()].into_iter());
            put_item!(out, r#"{{"role":"tool","tool_call_id":"{id}","content":"{text}"}}"#);
        }
        follows_results = turn.calls().next().is_some();
    }
    write_user(out, &media, quirks.needs_reply_to_results)?;
    Ok(messages + "]")
}

fn write_user(out: &mut String, parts: &[&Part], after_acknowledgement: bool) -> Result<(), Skip> {
    if parts.is_empty() {
        return Ok(());
    }
    if after_acknowledgement {
        put_item!(out, "{ACKNOWLEDGEMENT}");
    }
    // Some servers take a list of parts only from a model that can see.
    if !parts.iter().any(|part| part.is_media()) {
        let text = paragraphs(parts.iter().filter_map(|part| part.text()).map(Escaped::from));
        put_item!(out, r#"{{"role":"user","content":"{text}"}}"#);
        return Ok(());
    }
    put_item!(out, r#"{{"role":"user","content":["#);
    for part in parts {
        match part {
            Part::Text(text) => put_item!(out, r#"{{"type":"text","text":"{text}"}}"#),
            Part::Image { source, detail: detail @ ("low" | "high") } => {
                put_item!(out, r#"{{"type":"image_url","image_url":{{"url":"{source}","detail":"{detail}"}}}}"#);
            }
            Part::Image { source, .. } => put_item!(out, r#"{{"type":"image_url","image_url":{{"url":"{source}"}}}}"#),
            Part::File { source: MediaSource::Url(_), .. } => return Err(Skip::unsupported("file_url")),
            Part::File { source, name } => {
                let name = if name.is_empty() { "document.pdf" } else { name };
                put_item!(out, r#"{{"type":"file","file":{{"filename":"{name}","file_data":"{source}"}}}}"#);
            }
            Part::Call(_) | Part::Reasoning { .. } | Part::CacheMark(_) => {}
        }
    }
    out.push_str("]}");
    Ok(())
}

fn write_assistant(out: &mut String, turn: &Turn, quirks: &Quirks, to: &Recipient) {
    let own_reasoning = || {
        turn.parts.iter().filter_map(|part| match part {
            Part::Reasoning { text, signature } => Some((&**text, to.own_reasoning(signature)?)),
            _ => None,
        })
    };
    let has_calls = turn.calls().next().is_some();
    match text_in(&turn.parts) {
        text if text.is_empty() && has_calls => put_item!(out, r#"{{"role":"assistant","content":null"#),
        text => put_item!(out, r#"{{"role":"assistant","content":"{text}""#),
    }
    let reasoning = paragraphs(own_reasoning().map(|(text, _)| text.into()));
    if !reasoning.is_empty() && quirks.message_fields.is_none() && quirks.tool_loop != ToolLoop::NeedsSignature {
        put!(out, r#","reasoning_content":"{reasoning}""#);
    } else if has_calls && quirks.tool_loop == ToolLoop::NeedsReasoning {
        out.push_str(r#","reasoning_content":" ""#);
    }
    let signature = own_reasoning().map(|(_, signature)| signature).find(|signature| !signature.is_empty());
    // Only a turn's first call is signed.
    let mut signature = signature.or((quirks.tool_loop == ToolLoop::NeedsSignature).then_some(UNSIGNED));
    if has_calls {
        out.push_str(r#","tool_calls":["#);
        for call in turn.calls() {
            let id = call.id_for(quirks.tool_ids);
            let name = &call.name;
            let arguments = call.arguments.as_text();
            put_item!(
                out,
                r#"{{"id":"{id}","type":"function","function":{{"name":"{name}","arguments":"{arguments}"}}"#
            );
            put!(out, "{}}}", signature.take().map(signature_member).unwrap_or_default());
        }
        out.push(']');
    }
    out.push('}');
}

fn write_tools(fields: &mut Fields, conversation: &mut Conversation) {
    if !conversation.tools.any_offered() {
        return;
    }
    let mut tools = String::from("[");
    for tool in conversation.tools.offered() {
        put_item!(&mut tools, r#"{{"type":"function","function":{{"#);
        tool.write(&mut tools, "parameters");
        tools.push_str(if tool.stays_strict(&mut conversation.changes) { r#","strict":true}}"# } else { "}}" });
    }
    fields.set("tools", tools + "]");
    match &conversation.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => fields.set("tool_choice", "\"none\""),
        ToolChoice::Required => fields.set("tool_choice", "\"required\""),
        ToolChoice::Named(name) => {
            fields.set("tool_choice", format!(r#"{{"type":"function","function":{{"name":"{name}"}}}}"#));
        }
    }
}

fn write_format(fields: &mut Fields, conversation: &mut Conversation) {
    match conversation.format {
        Format::Text => {}
        Format::AnyObject => fields.set("response_format", r#"{"type":"json_object"}"#),
        Format::Schema(output) => {
            let members = output.openai_members(&mut conversation.changes);
            fields.set("response_format", format!(r#"{{"type":"json_schema","json_schema":{{{members}}}}}"#));
        }
    }
}
