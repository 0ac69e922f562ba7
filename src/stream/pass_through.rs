//! Forwards a provider's stream in its own bytes: only whole, sound events pass, and its end is never in doubt.

use std::ops::ControlFlow::{self, Break, Continue};

use super::decoder::{DecodedFrame, Decoder, Flow};
use super::meaning::Meaning;
use super::pricing::{PricedUsage, Pricing};
use super::transcript::Transcript;
use crate::api::protocol::Protocol;
use crate::api::request::Request;
use crate::config::{Provider, usd_text};
use crate::provider::failure::Failure;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::answer::calls::CallHolder;
use crate::translate::answer::event::Event;
use crate::translate::reader::{Detail, ReplyReading};
use crate::translate::sent::Identity;

/// Calls that grow past this are let go before they are whole.
const MOST_HELD_BYTES: usize = 16 << 20;

pub(crate) struct PassThrough {
    protocol: &'static dyn Protocol,
    identity: Identity,
    has_sent_usage: bool,
    calls: CallHolder,
    /// From the first call on, events wait for the end of the answer.
    holds_calls: bool,
    keeps_plain_stop: bool,
    /// Only usage and the last event are still to come.
    is_over: bool,
}

impl PassThrough {
    pub(crate) fn new(request: &Request, holds_calls: bool) -> Self {
        Self {
            protocol: request.protocol(),
            identity: Identity::default(),
            has_sent_usage: false,
            calls: CallHolder::default(),
            holds_calls,
            keeps_plain_stop: request.forces_named_function(),
            is_over: false,
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.calls.held_bytes()
    }

    pub(crate) fn is_holding_call(&self) -> bool {
        self.calls.is_holding()
    }

    /// Appends the events that waited to `out`.
    pub(crate) fn stop_holding_calls(&mut self, transcript: &mut Transcript, out: &mut Vec<u8>) {
        self.holds_calls = false;
        self.calls.stop_holding(&mut |event| {
            let Event::Verbatim { name, data } = event else { return };
            transcript.stop_following();
            let data = Json::new(&data);
            let mut patches = Patches::of(data);
            if rejoin(transcript, data, &mut patches) {
                write_event(out, &name, &patches.apply());
                transcript.events += 1;
            }
        });
    }

    /// Returns what to forward, or `None` where that is the chunk itself.
    pub(crate) fn forward(
        &mut self,
        transcript: &mut Transcript,
        decoder: &mut Decoder,
        provider: &Provider,
        chunk: &[u8],
        end: bool,
        pricing: Pricing,
    ) -> Option<Vec<u8>> {
        let mut output = EditedChunk { chunk, unchanged: 0, changed: (decoder.held_bytes() > 0).then(Vec::new) };
        let failure = decoder.read_stream(provider, chunk, end, Detail::Calls, |decoder, frame| {
            if !frame.is_whole {
                output.copy();
            }
            self.release_calls_if_due(transcript, decoder, frame, &mut output)?;
            let is_kept = match frame.meaning {
                Meaning::Data(..) if matches!(decoder.flow(), Flow::Broken(_)) => false,
                Meaning::Data(data, reading) => match self.patches(transcript, decoder, *data, reading, pricing) {
                    Some(patches) => self.pass_event(transcript, decoder, frame, patches, &mut output),
                    None => false,
                },
                Meaning::Comment if frame.is_whole => true,
                _ if decoder.flow() == Flow::Finished => {
                    self.pass_end(transcript, decoder, frame, pricing, &mut output)
                }
                _ => false,
            };
            output.advance(frame, is_kept);
            Continue(())
        });
        if let Some(failure) = failure {
            decoder.overrule(Flow::Broken(failure));
        }
        output.finish()
    }

    /// Breaks if the answer is over and a call in it is not whole.
    fn release_calls_if_due(
        &mut self,
        transcript: &mut Transcript,
        decoder: &Decoder,
        frame: &DecodedFrame,
        output: &mut EditedChunk,
    ) -> ControlFlow<Failure> {
        let mut is_within_bounds = self.calls.held_bytes() <= MOST_HELD_BYTES;
        if let Meaning::Data(_, reading) = frame.meaning {
            for event in &reading.events {
                self.calls.observe(event);
            }
            is_within_bounds &= !reading.has_too_many_events;
        }
        let is_over = decoder.all_finished() || decoder.flow() == Flow::Finished;
        if is_over && is_within_bounds && self.calls.has_half_call() {
            return Break(Failure::BROKEN);
        }
        self.is_over = is_over;
        if (is_over || !is_within_bounds) && self.calls.is_holding() {
            self.stop_holding_calls(transcript, output.copy());
        }
        Continue(())
    }

    /// Repairs the event, tags what only its author can use, and adds the cost to usage. `None` for usage that the client
    /// did not ask for.
    fn patches<'a>(
        &mut self,
        transcript: &Transcript,
        decoder: &Decoder,
        data: Json<'a>,
        reading: &ReplyReading,
        pricing: Pricing,
    ) -> Option<Patches<'a>> {
        self.identity.learn(&reading.head);
        let mut patches = decoder.rules().tags(data);
        for repair in reading.repairs.iter().chain(reading.stop_repair.as_ref().filter(|_| !self.keeps_plain_stop)) {
            patches.set_member(repair.object, repair.name, &repair.value);
        }
        if !reading.usage.is_object() {
            return Some(patches);
        }
        if !transcript.answer.wants_usage {
            let is_only_usage = !reading.is_output() && (reading.choices == 0 || decoder.all_finished());
            return (!is_only_usage).then_some(patches);
        }
        self.has_sent_usage = true;
        if let PricedUsage { usage, cost: Some(cost) } = pricing.of(decoder) {
            let mut fields = Fields::of(reading.usage);
            fields.set("cost", usd_text(cost));
            if usage.estimated {
                fields.set("estimated", "true");
            }
            patches.replace(reading.usage, fields.finish());
        }
        Some(patches)
    }

    /// Holds the event, or writes it with its patches. Returns true instead where the frame can go as it is.
    fn pass_event(
        &mut self,
        transcript: &mut Transcript,
        decoder: &Decoder,
        frame: &DecodedFrame,
        mut patches: Patches,
        output: &mut EditedChunk,
    ) -> bool {
        let Meaning::Data(data, reading) = frame.meaning else { return false };
        let lacks_name = frame.event.name.is_empty() && self.protocol.facts().needs_event_names;
        let name = || if lacks_name { data.get("type").text() } else { String::from_utf8_lossy(frame.event.name) };
        // The end of half a call waits too, so that the client can still be sent the rest.
        let must_wait = (self.holds_calls && reading.starts_call) || self.calls.has_ended_half_call();
        if !self.is_over && (must_wait || self.calls.is_holding()) {
            self.calls.push(Event::Verbatim { name: name().into_owned(), data: patches.apply() }, &mut |_| {});
            return false;
        }
        if !rejoin(transcript, *data, &mut patches) {
            return false;
        }
        transcript.follow(reading, &mut patches, decoder.counter().output_tokens());
        if patches.is_empty() && !lacks_name {
            return true;
        }
        write_event(output.copy(), &name(), &patches.apply());
        false
    }

    /// Writes any usage that the client asked for and did not get, then the terminal event of a complete answer. Returns
    /// true instead of writing that where the frame will do.
    fn pass_end(
        &self,
        transcript: &Transcript,
        decoder: &Decoder,
        frame: &DecodedFrame,
        pricing: Pricing,
        output: &mut EditedChunk,
    ) -> bool {
        if transcript.answer.wants_usage && !self.has_sent_usage {
            let PricedUsage { usage, cost } = pricing.of(decoder);
            self.protocol.write_usage(
                &self.identity,
                &usage,
                cost,
                &mut SseWriter::new(output.copy(), transcript.events),
            );
        }
        // An SDK would take a `[DONE]` with whitespace before it for JSON.
        let is_plain_done = self.protocol.facts().ends_with_done
            && matches!(frame.meaning, Meaning::Done)
            && frame.event.data.as_deref().is_some_and(|data| data.starts_with(b"[DONE]"));
        if !is_plain_done {
            self.protocol.write_end(&mut SseWriter::new(output.copy(), transcript.events));
        }
        is_plain_done
    }
}

/// Fits a provider's event in after the gateway's own. False if the client has its like already.
fn rejoin(transcript: &Transcript, event: Json, patches: &mut Patches) -> bool {
    match transcript.translator {
        Some(translator) if transcript.has_own_events => {
            translator.rejoin(event, &transcript.answer, transcript.events, patches)
        }
        _ => true,
    }
}

/// An empty `name` is left out.
fn write_event(out: &mut Vec<u8>, name: &str, data: &str) {
    const FRAMING_BYTES: usize = "event: \ndata: \n\n".len();
    out.reserve(name.len() + data.len() + FRAMING_BYTES);
    SseWriter::new(out, 0).event(Some(name).filter(|name| !name.is_empty()), &data);
}

/// What one call forwards. Nothing is copied while that is still a prefix of the chunk.
struct EditedChunk<'a> {
    chunk: &'a [u8],
    unchanged: usize,
    changed: Option<Vec<u8>>,
}

impl EditedChunk<'_> {
    fn copy(&mut self) -> &mut Vec<u8> {
        self.changed.get_or_insert_with(|| self.chunk.get(..self.unchanged).unwrap_or_default().to_vec())
    }

    /// Moves past a frame, which is either kept or left out.
    fn advance(&mut self, frame: &DecodedFrame, is_kept: bool) {
        let kept = frame.event.bytes;
        if !is_kept {
            self.copy();
        } else if self.changed.is_none() && kept.len() == frame.size {
            self.unchanged += frame.size;
        } else {
            self.copy().extend_from_slice(kept);
        }
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if self.unchanged < self.chunk.len() {
            self.copy();
        }
        self.changed
    }
}
