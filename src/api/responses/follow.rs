//! Follows the items of a stream that passes through, since the event that ends a stream has to repeat them all.

use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::answer::event::BlockKind;
use crate::translate::answer::{Answer, Block};
use crate::translate::author::Author;
use crate::translate::sent::Identity;
use crate::translate::summary::{Excerpt, Summary};

/// False where the stream is not one item after another, or a message has more than one part.
pub fn follow(event: Json, summary: &Summary, answer: &mut Answer) -> bool {
    if summary.excerpt.content.is_set() {
        return answer.note_piece(BlockKind::Text, summary.excerpt.content.escaped());
    }
    let [kind, index, part_index, summary_index, item, delta, response] =
        event.pick(["type", "output_index", "content_index", "summary_index", "item", "delta", "response"]);
    let mut change =
        |kind, change: fn(&mut Block)| answer.open_block().filter(|it| it.kind == kind).into_iter().for_each(change);
    match kind.escaped().strip_prefix("response.").unwrap_or_default() {
        "content_part.added" if part_index.is_set() => {
            return answer.open_block().is_none_or(|it| it.kind != BlockKind::Text);
        }
        // The gateway can end only a first part. A later part of a summary ends with its item.
        "content_part.added" => change(BlockKind::Text, |block| block.has_part = true),
        "reasoning_summary_part.added" if !summary_index.is_set() => {
            change(BlockKind::Reasoning, |block| block.has_part = true)
        }
        "output_text.done" => change(BlockKind::Text, |block| block.is_complete = true),
        "reasoning_summary_text.done" => change(BlockKind::Reasoning, |block| block.is_complete = true),
        "content_part.done" => change(BlockKind::Text, |block| block.has_part = false),
        "reasoning_summary_part.done" => change(BlockKind::Reasoning, |block| block.has_part = false),
        "created" => adopt(response, answer),
        "output_item.added" => return answer.adopt_block(index.count(), block_for(item)),
        "reasoning_summary_text.delta" => return answer.note_piece(BlockKind::Reasoning, delta.escaped()),
        "output_item.done" => {
            let is_unseen =
                |block: &Block| block.kind == BlockKind::Text && block.text.is_empty() && summary.has_output;
            return answer.open_block().is_some_and(|block| !is_unseen(block)) && answer.note_item(item.raw());
        }
        _ => {}
    }
    true
}

fn adopt(response: Json, answer: &mut Answer) {
    let ([id, created, model], mut identity) = (response.pick(["id", "created_at", "model"]), Identity::default());
    identity.learn(&Excerpt { id, created, model, ..Excerpt::default() });
    answer.adopt(&identity, Some(identity.id.clone()));
}

fn block_for(item: Json) -> Block {
    let [kind, id] = item.pick(["type", "id"]);
    let block = Block { item_id: Some(id.escaped().to_owned()), ..Block::default() };
    match kind.escaped() {
        "message" => block,
        // Reasoning that breaks off is the gateway's, so no provider is ever sent it.
        "reasoning" => Block { kind: BlockKind::Reasoning, signature: Author::GATEWAY.to_string(), ..block },
        _ => Block { kind: BlockKind::Call, ..block },
    }
}

/// The gateway's keep-alives have opened the stream and taken numbers. False for the provider's own opener.
pub fn rejoin<'a>(event: Json<'a>, answer: &Answer, number: u64, patches: &mut Patches<'a>) -> bool {
    let [kind, sequence_number, response] = event.pick(["type", "sequence_number", "response"]);
    patches.replace(sequence_number, number.to_string());
    if answer.is_id_fixed {
        patches.replace_whole(response.get("id"), format!("\"{}\"", super::write_reply::response_id(answer)));
    }
    !kind.is("response.created")
}
