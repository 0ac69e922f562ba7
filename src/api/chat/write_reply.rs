//! Writes an answer as a chat completion, whole or in chunks. Chat has no place for a signature.

use std::fmt::Arguments;

use super::encode::{CHUNK, usage_object};
use crate::syntax::compose::{escape, put, put_item};
use crate::translate::answer::event::{BlockKind, StopReason};
use crate::translate::answer::{Answer, Block, EventSink, Step};

const ID_PREFIX: &str = "chatcmpl-";

pub fn write_step(step: Step, answer: &Answer, out: &mut EventSink) {
    let mut delta = |members: Arguments, finish_reason: &str| {
        let choice = format_args!(r#"{{"index":0,"delta":{{{members}}},"finish_reason":{finish_reason}}}"#);
        put!(&mut out.text, "data: {{{},\"choices\":[{choice}]}}\n\n", head(answer, CHUNK));
    };
    let index = answer.calls.saturating_sub(1);
    match (step, answer.blocks.last()) {
        (Step::Begin, _) => delta(format_args!(r#""role":"assistant","content":"""#), "null"),
        (Step::Open, Some(block)) if block.kind == BlockKind::Call => {
            delta(format_args!(r#""tool_calls":[{{"index":{index},{}}}]"#, call_members(block)), "null");
        }
        (Step::Piece(piece), Some(block)) if block.kind == BlockKind::Call => {
            delta(format_args!(r#""tool_calls":[{{"index":{index},"function":{{"arguments":"{piece}"}}}}]"#), "null");
        }
        (Step::Piece(piece), Some(block)) => delta(format_args!(r#""{}":"{piece}""#, member_for(block.kind)), "null"),
        (Step::End, _) => {
            delta(format_args!(""), finish_reason(answer));
            if answer.wants_usage {
                put!(&mut out.text, "data: {{{},\"choices\":[],\"usage\":{}}}\n\n", head(answer, CHUNK), usage(answer));
            }
            out.text.push_str("data: [DONE]\n\n");
        }
        (Step::KeepAlive, _) => out.text.push_str(": keep-alive\n\n"),
        _ => {}
    }
}

pub fn write_reply(answer: &Answer) -> String {
    let of_kind = |kind| answer.blocks.iter().filter(move |block| block.kind == kind);
    let mut reply =
        format!(r#"{{{},"choices":[{{"index":0,"message":{{"role":"assistant""#, head(answer, "chat.completion"));
    let out = &mut reply;
    for kind in [BlockKind::Text, BlockKind::Refusal, BlockKind::Reasoning] {
        match of_kind(kind).map(|block| block.text.as_str()).collect::<String>() {
            text if !text.is_empty() => put!(out, r#","{}":"{text}""#, member_for(kind)),
            _ if kind == BlockKind::Text => {
                put!(out, r#","content":{}"#, if answer.calls > 0 { "null" } else { "\"\"" })
            }
            _ => {}
        }
    }
    if answer.calls > 0 {
        out.push_str(r#","tool_calls":["#);
        of_kind(BlockKind::Call).for_each(|block| put_item!(out, "{{{}}}", call_members(block)));
        out.push(']');
    }
    put!(out, r#"}},"logprobs":null,"finish_reason":{}}}],"usage":{}}}"#, finish_reason(answer), usage(answer));
    reply
}

fn head(answer: &Answer, object: &str) -> String {
    let id = answer.client_id.as_deref().map_or_else(|| format!("{ID_PREFIX}{}", answer.identity.id), escape);
    let (created, model) = (answer.identity.created, answer.model());
    format!(r#""id":"{id}","object":"{object}","created":{created},"model":"{model}""#)
}

fn usage(answer: &Answer) -> String {
    usage_object(&answer.usage, answer.reasoning_tokens, answer.cost)
}

fn call_members(block: &Block) -> String {
    let (id, name, arguments) = (&block.call_id, &block.tool.name, &block.text);
    format!(r#""id":"{id}","type":"function","function":{{"name":"{name}","arguments":"{arguments}"}}"#)
}

fn member_for(kind: BlockKind) -> &'static str {
    match kind {
        BlockKind::Refusal => "refusal",
        BlockKind::Reasoning => "reasoning_content",
        BlockKind::Text | BlockKind::Call => "content",
    }
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.stop {
        StopReason::End | StopReason::Failed => "\"stop\"",
        StopReason::ToolUse => "\"tool_calls\"",
        StopReason::Length => "\"length\"",
        StopReason::Filtered => "\"content_filter\"",
    }
}
