//! Writes an answer as a chat completion, whole or in chunks. Chat has no place for a signature.

use std::fmt::Arguments;

use super::encode::{CHUNK, DONE, head_members, usage_object};
use crate::syntax::compose::{put, put_item};
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::event::{BlockKind, StopReason};
use crate::translate::answer::{Answer, Block, Step};

const ID_PREFIX: &str = "chatcmpl-";

pub(crate) fn write_step(step: Step, answer: &Answer, out: &mut SseWriter) {
    let mut delta = |members: Arguments, finish_reason: &str| {
        let choice = format_args!(r#"{{"index":0,"delta":{{{members}}},"finish_reason":{finish_reason}}}"#);
        out.data(format_args!(r#"{{{},"choices":[{choice}]}}"#, head(answer, CHUNK)));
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
        // Only a client that asked for usage expects a chunk without a choice.
        (Step::End, _) if !answer.wants_usage && !answer.targets.is_empty() => {
            let choice = format_args!(r#"{{"index":0,"delta":{{}},"finish_reason":{}}}"#, finish_reason(answer));
            out.data(format_args!(r#"{{{},"choices":[{choice}],"usage":{}}}"#, head(answer, CHUNK), usage(answer)));
            out.data(DONE);
        }
        (Step::End, _) => {
            delta(format_args!(""), finish_reason(answer));
            if answer.wants_usage {
                out.data(format_args!(r#"{{{},"choices":[],"usage":{}}}"#, head(answer, CHUNK), usage(answer)));
            }
            out.data(DONE);
        }
        (Step::KeepAlive, _) => out.keep_alive(),
        _ => {}
    }
}

pub(crate) fn write_reply(answer: &Answer) -> String {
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
    match &answer.client_id {
        Some(id) => head_members(id, object, &answer.identity),
        None => head_members(&format!("{ID_PREFIX}{}", answer.identity.id), object, &answer.identity),
    }
}

fn usage(answer: &Answer) -> String {
    usage_object(&answer.usage, answer.reasoning_tokens, &answer.usage_members())
}

fn call_members(block: &Block) -> String {
    let Block { call_id: id, text: arguments, .. } = block;
    let name = &block.tool.name;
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
