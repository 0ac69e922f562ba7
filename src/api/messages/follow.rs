//! Follows the blocks of a stream that passes through, so that the gateway can go on with the right index.

use crate::syntax::json::Json;
use crate::translate::answer::event::BlockKind;
use crate::translate::answer::{Answer, Block};
use crate::translate::author::Author;
use crate::translate::sent::Identity;

/// False where the stream is not one block after another.
pub fn follow(event: Json, answer: &mut Answer) -> bool {
    let [kind, index, block, delta] = event.pick(["type", "index", "content_block", "delta"]);
    match kind.escaped() {
        "message_start" => answer.adopt(&Identity::default(), None),
        "content_block_start" => {
            let (kind, signature) = match block.get("type").escaped() {
                "text" => (BlockKind::Text, String::new()),
                // Thinking that breaks off is signed by the gateway, so no provider is ever sent it.
                "thinking" => (BlockKind::Reasoning, Author::GATEWAY.to_string()),
                "redacted_thinking" => (BlockKind::Reasoning, String::new()),
                _ => (BlockKind::Call, String::new()),
            };
            return answer.adopt_block(index.count(), Block { kind, signature, ..Block::default() });
        }
        "content_block_delta" if delta.get("signature").is_set() => {
            answer.open_block().into_iter().for_each(|block| block.signature.clear());
        }
        "content_block_stop" => answer.note_closed(),
        _ => {}
    }
    true
}
