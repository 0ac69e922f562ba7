//! Brings an answer up to date with events that the client got in the provider's own bytes. No step is written for them.

use xxhash_rust::xxh3::xxh3_64;

use super::event::{BlockKind, StopReason};
use super::{Answer, Block, OnStep};
use crate::translate::sent::Identity;

impl Answer {
    /// The stream has opened. `client_id` is its id, where later events repeat that.
    pub fn adopt(&mut self, provider: &Identity, client_id: Option<String>) {
        let id = format!("{:016x}", xxh3_64(provider.id.as_bytes()));
        (self.identity, self.client_id, self.has_begun) = (Identity { id, ..provider.clone() }, client_id, true);
    }

    /// False unless the block comes next, and the one before it is closed.
    pub fn adopt_block(&mut self, index: Option<u64>, block: Block) -> bool {
        let is_next = self.has_begun && !self.is_open && index == Some(self.blocks.len() as u64);
        self.bytes += size_of::<Block>() + block.item_id.as_ref().map_or(0, String::len);
        self.blocks.push(block);
        self.is_open = true;
        is_next
    }

    pub fn open_block(&mut self) -> Option<&mut Block> {
        self.blocks.last_mut().filter(|_| self.is_open)
    }

    /// False unless a block of that kind is open.
    pub fn note_piece(&mut self, kind: BlockKind, piece: &str) -> bool {
        self.bytes += piece.len();
        self.open_block().filter(|block| block.kind == kind).map(|block| block.text.push_str(piece)).is_some()
    }

    pub fn note_closed(&mut self) {
        self.is_open = false;
    }

    /// The open block has closed as this item. False if none was open.
    pub fn note_item(&mut self, item: &str) -> bool {
        self.bytes += item.len();
        let was_open = self.open_block().map(|block| block.item = Some(item.to_owned())).is_some();
        self.note_closed();
        was_open
    }

    pub fn forget_blocks(&mut self) {
        (self.blocks, self.bytes, self.is_open) = (Vec::new(), 0, false);
    }

    /// False while an item is open of which the gateway knows too little to write its end.
    pub fn can_be_closed(&self) -> bool {
        !self.is_in(BlockKind::Call) || self.blocks.last().is_some_and(|block| block.item_id.is_none())
    }

    /// Another provider goes on from here. It can add to open text, but not to another's reasoning.
    pub fn interrupt(&mut self, on_step: OnStep) {
        self.stop = StopReason::End;
        if self.open_block().is_some_and(|block| block.kind != BlockKind::Text || block.is_complete) {
            self.close(on_step);
        }
    }
}
