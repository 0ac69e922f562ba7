//! Decodes a reply that is bytes. Nothing in them says whether they are complete, so only the carrier can.

use super::{Decoder, Flow, Opening};
use crate::provider::failure::Failure;

impl Decoder {
    pub(crate) fn expect_audio(&mut self) {
        self.is_audio = true;
    }

    pub(crate) fn is_audio(&self) -> bool {
        self.is_audio
    }

    pub(super) fn read_audio_opening(&mut self, chunk: &[u8], end: bool) -> Opening {
        if !chunk.is_empty() {
            self.opening = Opening::Output;
        } else if end {
            self.opening = Opening::Failed(Failure::BROKEN);
        }
        self.opening
    }

    pub(crate) fn read_audio(&mut self, chunk: &[u8], end: bool) {
        self.output_events += u64::from(!chunk.is_empty());
        if end && self.flow == Flow::Running {
            self.flow = Flow::Finished;
        }
    }

    /// The carrier has ended without the reply's end. In events, that mostly shows by itself.
    pub(crate) fn note_reset(&mut self) {
        self.was_reset = true;
        if self.is_audio && self.flow == Flow::Running {
            self.flow = Flow::Broken(Failure::BROKEN);
        }
    }
}
