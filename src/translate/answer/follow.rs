//! Brings an answer up to date with events that the client got in the provider's own bytes. No step is written for them.

use xxhash_rust::xxh3::xxh3_64;

use super::event::{BlockKind, Event, StopReason};
use super::{Answer, Block, OnStep};
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::author::Author;
use crate::translate::reader::{Head, ReplyReading, StreamChange};
use crate::translate::sent::Identity;

impl Answer {
    /// The client got the event with these `patches`. False where the answer can no longer describe the stream, which
    /// has to be one block after another, with one part in each text.
    pub(crate) fn follow(&mut self, reading: &ReplyReading, patches: &mut Patches) -> bool {
        // An item's last event may bring arguments that came in no piece.
        if matches!(reading.change, StreamChange::ItemEnd(_)) {
            return self.follow_calls(reading) && self.follow_change(reading, patches);
        }
        self.follow_change(reading, patches) && self.follow_calls(reading)
    }

    /// False where the pieces of calls interleave.
    fn follow_calls(&mut self, reading: &ReplyReading) -> bool {
        reading.events.iter().all(|event| match event {
            Event::Call { key, id, name } => {
                // Chunks have no blocks, so nothing else opens one.
                if self.can_be_closed() {
                    self.follow_block(None, Block { kind: BlockKind::Call, ..Block::default() });
                }
                self.change_open_block(BlockKind::Call, |block| {
                    block.call_id = id.to_string();
                    block.tool.name = name.to_string();
                });
                self.bytes += id.len() + name.len();
                self.calls += 1;
                self.followed_call = Some(*key);
                true
            }
            Event::Arguments { key, piece } => {
                self.bytes += piece.len();
                self.change_open_block(BlockKind::Call, |block| block.text.push_str(piece));
                self.followed_call == Some(*key)
            }
            _ => true,
        })
    }

    fn follow_change(&mut self, reading: &ReplyReading, patches: &mut Patches) -> bool {
        match reading.change {
            StreamChange::StreamStart if !self.has_begun => self.follow_start(&reading.head, patches),
            StreamChange::StreamStart | StreamChange::None => {}
            StreamChange::BlockStart { index, kind, id, awaits_signature } => {
                let item_id = id.map(|id| Json::new(&patches.applied_to(id)).escaped().to_owned());
                // Reasoning that breaks off is signed by the gateway, so no provider is ever sent it.
                let signature = if awaits_signature { Author::GATEWAY.to_string() } else { String::new() };
                return self.follow_block(index, Block { kind, item_id, signature, ..Block::default() });
            }
            StreamChange::Piece(kind, piece) => {
                self.bytes += piece.len();
                self.change_open_block(kind, |block| block.text.push_str(piece));
                return self.is_in(kind);
            }
            StreamChange::Signature => self.change_open_block(BlockKind::Reasoning, |block| block.signature.clear()),
            StreamChange::FirstPartStart(kind) => self.change_open_block(kind, |block| block.has_part = true),
            StreamChange::LaterPartStart => return !self.is_in(BlockKind::Text),
            StreamChange::TextEnd(kind) => self.change_open_block(kind, |block| block.is_complete = true),
            StreamChange::PartEnd(kind) => self.change_open_block(kind, |block| block.has_part = false),
            StreamChange::BlockEnd => self.is_open = false,
            StreamChange::ItemEnd(item) => return self.follow_item(patches.applied_to(item), reading.has_output),
        }
        true
    }

    fn follow_start(&mut self, head: &Head, patches: &mut Patches) {
        let id = patches.applied_to(head.id);
        let mut provider = Identity::default();
        provider.learn(&Head { id: Json::new(&id), ..*head });
        self.identity = Identity { id: format!("{:016x}", xxh3_64(provider.id.as_bytes())), ..provider };
        self.client_id = Some(provider.id);
        self.has_begun = true;
    }

    /// False unless the block comes next, and the one before it is closed.
    fn follow_block(&mut self, index: Option<u64>, block: Block) -> bool {
        let is_next = self.has_begun && !self.is_open && index == Some(self.blocks.len() as u64);
        self.bytes += size_of::<Block>() + block.item_id.as_ref().map_or(0, String::len);
        self.blocks.push(block);
        self.is_open = true;
        is_next
    }

    /// False unless a block was open, and any text in it came in pieces.
    fn follow_item(&mut self, item: String, has_output: bool) -> bool {
        self.bytes += item.len();
        let Some(block) = self.open_block() else { return false };
        let has_missed_text = has_output && block.kind == BlockKind::Text && block.text.is_empty();
        block.item = Some(item);
        self.is_open = false;
        !has_missed_text
    }

    fn open_block(&mut self) -> Option<&mut Block> {
        self.blocks.last_mut().filter(|_| self.is_open)
    }

    fn change_open_block(&mut self, kind: BlockKind, change: impl FnOnce(&mut Block)) {
        if let Some(block) = self.open_block().filter(|block| block.kind == kind) {
            change(block);
        }
    }

    pub(crate) fn forget_blocks(&mut self) {
        self.blocks = Vec::new();
        self.bytes = 0;
        self.is_open = false;
    }

    /// False while a block is open of which the gateway knows too little to write its end.
    pub(crate) fn can_be_closed(&self) -> bool {
        !self.is_in(BlockKind::Call) || self.blocks.last().is_some_and(|block| !block.tool.name.is_empty())
    }

    /// Another provider goes on from here. It can add to open text or arguments, but not to another's reasoning.
    pub(crate) fn interrupt(&mut self, on_step: OnStep) {
        self.stop = StopReason::End;
        if self
            .open_block()
            .is_some_and(|block| !matches!(block.kind, BlockKind::Text | BlockKind::Call) || block.is_complete)
        {
            self.close(on_step);
        }
    }
}
