//! Writes an answer as a message, whole or streamed.

use crate::provider::usage::Usage;
use crate::syntax::compose::put_item;
use crate::syntax::json::quoted;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::event::{BlockKind, StopReason};
use crate::translate::answer::{Answer, Block, Step};
use crate::translate::conversation::part::Arguments;

pub(crate) fn write_step(step: Step, answer: &Answer, out: &mut SseWriter) {
    let index = answer.blocks.len().saturating_sub(1);
    let mut delta = |kind: &str, member: &str, text: &str| {
        let delta = format_args!(r#"{{"type":"{kind}_delta","{member}":"{text}"}}"#);
        out.typed("content_block_delta", format_args!(r#","index":{index},"delta":{delta}"#));
    };
    match (step, answer.blocks.last()) {
        (Step::Begin, _) => out.typed("message_start", format_args!(r#","message":{}"#, message(answer, "[]", "null"))),
        (Step::Open, Some(block)) => {
            out.typed(
                "content_block_start",
                format_args!(r#","index":{index},"content_block":{}"#, content(block, "")),
            );
        }
        (Step::Piece(piece), Some(block)) => match block.kind {
            BlockKind::Text | BlockKind::Refusal => delta("text", "text", piece),
            BlockKind::Reasoning => delta("thinking", "thinking", piece),
            BlockKind::Call => delta("input_json", "partial_json", piece),
        },
        (Step::Close, Some(block)) => {
            if !block.signature.is_empty() {
                delta("signature", "signature", &block.signature);
            }
            out.typed("content_block_stop", format_args!(r#","index":{index}"#));
        }
        (Step::End, _) => {
            let sequence = stop_sequence(answer);
            let delta = format_args!(r#"{{"stop_reason":{},"stop_sequence":{sequence}}}"#, stop_reason(answer));
            out.typed("message_delta", format_args!(r#","delta":{delta},"usage":{}"#, usage(answer)));
            out.typed("message_stop", "");
        }
        (Step::KeepAlive, _) => out.typed("ping", ""),
        (_, None) => {}
    }
}

pub(crate) fn write_reply(answer: &Answer) -> String {
    let mut blocks = String::from("[");
    for block in &answer.blocks {
        put_item!(&mut blocks, "{}", content(block, &block.signature));
    }
    message(answer, &(blocks + "]"), stop_reason(answer))
}

fn message(answer: &Answer, content: &str, stop_reason: &str) -> String {
    let id = &answer.identity.id;
    let model = answer.model();
    let usage = usage(answer);
    let sequence = stop_sequence(answer);
    let head = format_args!(r#""id":"msg_{id}","type":"message","role":"assistant","model":"{model}""#);
    format!(r#"{{{head},"content":{content},"stop_reason":{stop_reason},"stop_sequence":{sequence},"usage":{usage}}}"#)
}

fn content(block: &Block, signature: &str) -> String {
    let text = &block.text;
    match block.kind {
        BlockKind::Text | BlockKind::Refusal => format!(r#"{{"type":"text","text":"{text}"}}"#),
        BlockKind::Reasoning => format!(r#"{{"type":"thinking","thinking":"{text}","signature":"{signature}"}}"#),
        BlockKind::Call => {
            let id = &block.call_id;
            let name = &block.tool.name;
            let input = Arguments::Text(text).as_object();
            format!(r#"{{"type":"tool_use","id":"{id}","name":"{name}","input":{input}}}"#)
        }
    }
}

fn usage(answer: &Answer) -> String {
    let Usage { input, cached_input, cache_write, output, .. } = answer.usage;
    let cache = format_args!(r#""cache_creation_input_tokens":{cache_write},"cache_read_input_tokens":{cached_input}"#);
    format!(r#"{{"input_tokens":{input},{cache},"output_tokens":{output}{}}}"#, answer.usage_members())
}

fn stop_sequence(answer: &Answer) -> String {
    answer.stop_sequence.as_deref().filter(|_| answer.stop == StopReason::End).map_or_else(|| "null".to_owned(), quoted)
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.stop {
        StopReason::End if answer.stop_sequence.is_some() => "\"stop_sequence\"",
        StopReason::End if answer.blocks.iter().any(|block| block.kind == BlockKind::Refusal) => "\"refusal\"",
        StopReason::End | StopReason::Failed => "\"end_turn\"",
        StopReason::ToolUse => "\"tool_use\"",
        StopReason::Length => "\"max_tokens\"",
        StopReason::Filtered => "\"refusal\"",
    }
}
