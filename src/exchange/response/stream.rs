//! A streamed response that has begun. It outlives the attempt that feeds it.

use super::head::Answerer;
use crate::exchange::attempt::{Attempt, AttemptId};
use crate::exchange::carrier::Action;
use crate::exchange::context::EventContext;
use crate::policy::cost;
use crate::wire::{Request, StreamWriter};

/// What goes to the client for one piece of a stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Forwarded {
    /// `None` leaves the piece as it is.
    pub replacement: Option<Vec<u8>>,
    /// Keep the response open at its end, until `Action::EndStream`.
    pub hold: bool,
    /// The provider finished its answer, so nothing is lost if no replacement can be made.
    pub is_complete: bool,
}

pub struct Stream {
    pub writer: StreamWriter,
    /// The attempt whose bytes pass through the edge, and its target.
    pub source: AttemptId,
    pub answerer: Answerer,
    stage: StreamStage,
    end: SourceEnd,
    is_complete: bool,
}

enum StreamStage {
    Flowing,
    AwaitingContinuation,
    /// With the last bytes for the client, until they can be sent.
    Closing(Vec<u8>),
}

/// What has become of the end of the source's response, at the edge.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceEnd {
    NotSeen,
    Held,
    Passed,
}

impl Stream {
    pub fn new(source: &Attempt, request: &Request, keep_text: bool) -> Self {
        Self {
            writer: StreamWriter::new(request, keep_text),
            source: source.id,
            answerer: Answerer::of(source),
            stage: StreamStage::Flowing,
            end: SourceEnd::NotSeen,
            is_complete: false,
        }
    }

    pub fn is_flowing(&self) -> bool {
        matches!(self.stage, StreamStage::Flowing)
    }

    pub fn awaits_continuation(&self) -> bool {
        matches!(self.stage, StreamStage::AwaitingContinuation)
    }

    /// Returns what the client gets in place of the piece, or `None` where that is the piece itself.
    pub fn feed(
        &mut self,
        source: &mut Attempt,
        request: &Request,
        (piece, end): (&[u8], bool),
        cx: &mut EventContext,
    ) -> Option<Vec<u8>> {
        let (target, outputs) = (&self.answerer.target.config, source.decoder.output_events());
        let price = &|usage: &_| cost::at(target, usage);
        let replacement = self.writer.forward(&mut source.decoder, request, &target.provider, piece, end, price);
        source.note_piece(piece.len(), source.decoder.output_events() > outputs, cx);
        replacement
    }

    /// The source has finished its answer.
    pub fn finish(&mut self) {
        (self.stage, self.is_complete) = (StreamStage::Closing(Vec::new()), true);
    }

    pub fn await_continuation(&mut self) {
        self.stage = StreamStage::AwaitingContinuation;
    }

    /// Ends the stream with these bytes: now if the edge holds its end, or else with the source's next piece.
    pub fn close(&mut self, last: Vec<u8>, cx: &mut EventContext) {
        if self.end == SourceEnd::Held {
            (self.stage, self.end) = (StreamStage::Closing(Vec::new()), SourceEnd::Passed);
            cx.actions.push(Action::EndStream(last));
        } else {
            self.stage = StreamStage::Closing(last);
        }
    }

    /// Adds any last bytes to what goes out for a piece, and decides whether its end may pass.
    pub fn pass(&mut self, mut replacement: Option<Vec<u8>>, piece: &[u8], end: bool) -> Forwarded {
        if let StreamStage::Closing(last) = &mut self.stage
            && !last.is_empty()
        {
            replacement.get_or_insert_with(|| piece.to_vec()).append(last);
        }
        if end {
            self.end = if self.awaits_continuation() { SourceEnd::Held } else { SourceEnd::Passed };
        }
        Forwarded { replacement, hold: self.end == SourceEnd::Held, is_complete: self.is_complete }
    }
}
