//! Forwards a provider's stream in its own bytes: only whole, sound events pass, and its end is never in doubt.

use std::ops::ControlFlow::{Break, Continue};

use super::decoder::{Decoded, Decoder, Flow};
use super::meaning::Meaning;
use super::transcript::Transcript;
use crate::api::chat;
use crate::api::protocol::Protocol;
use crate::api::translator::Translator;
use crate::config::{Provider, usd_text};
use crate::provider::failure::Failure;
use crate::provider::usage::Pricing;
use crate::syntax::fields::Fields;
use crate::syntax::json::{BOM, Json};
use crate::syntax::patches::Patches;
use crate::syntax::sse::write_event;
use crate::translate::answer::sequence::Sequencer;
use crate::translate::sent::Identity;
use crate::translate::summary::Summary;

/// Calls that grow past this are let go before they are whole.
const MOST_HELD_BYTES: usize = 16 << 20;

/// What becomes of one of the provider's frames.
enum Edit {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

pub struct PassThrough {
    protocol: &'static dyn Protocol,
    identity: Identity,
    usage_sent: bool,
    holds_calls: bool,
    /// The name and the data of each event from the first tool call on, until the answer is complete.
    held: Vec<(Vec<u8>, String)>,
    held_bytes: usize,
}

impl PassThrough {
    pub fn new(protocol: &'static dyn Protocol, holds_calls: bool) -> Self {
        Self {
            protocol,
            identity: Identity::default(),
            usage_sent: false,
            holds_calls,
            held: Vec::new(),
            held_bytes: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Returns what to forward, or `None` where that is the chunk itself.
    pub fn forward(
        &mut self,
        transcript: &mut Transcript,
        decoder: &mut Decoder,
        provider: &Provider,
        (chunk, end): (&[u8], bool),
        pricing: Pricing,
    ) -> Option<Vec<u8>> {
        let mut output = EditedChunk { chunk, unchanged: 0, changed: (decoder.held_bytes() > 0).then(Vec::new) };
        let failure = decoder.read_stream(provider, chunk, end, |decoder, decoded| {
            if !decoded.is_whole {
                output.copy();
            }
            if self.holds_calls
                && (decoder.all_finished() || decoder.flow() == Flow::Finished || self.held_bytes > MOST_HELD_BYTES)
            {
                if self.held_bytes <= MOST_HELD_BYTES && self.has_half_call(decoded.meaning) {
                    return Break(Failure::BROKEN);
                }
                self.release(transcript, &mut output);
            }
            output.apply(self.edit(transcript, decoder, decoded, pricing), decoded.frame);
            Continue(())
        });
        failure.into_iter().for_each(|failure| decoder.overrule(Flow::Broken(failure)));
        output.finish()
    }

    /// Some servers end a stream in good form when their model has died. `last` is the event that ends it.
    fn has_half_call(&self, last: &Meaning) -> bool {
        let Some(mut reader) = self.protocol.translator().map(|it| it.reply_reader()) else { return false };
        let last = if let Meaning::Data(data, _) = last { Some(*data) } else { None };
        let mut sequencer = Sequencer::default();
        for event in self.held.iter().map(|(_, data)| Json::new(data)).chain(last) {
            reader.read_event(event, &mut |event| sequencer.push(event, &mut |_| {}));
        }
        sequencer.has_half_call()
    }

    fn release(&mut self, transcript: &mut Transcript, output: &mut EditedChunk) {
        (self.holds_calls, self.held_bytes) = (false, 0);
        for (name, data) in std::mem::take(&mut self.held) {
            transcript.lose_track();
            if let Some(data) = rejoin(transcript, Json::new(&data), Patches::of(Json::new(&data))) {
                write_event(output.copy(), &name, &data.apply());
                transcript.events += 1;
            }
        }
    }

    fn edit(&mut self, transcript: &mut Transcript, decoder: &Decoder, decoded: &Decoded, pricing: Pricing) -> Edit {
        let (data, summary) = match decoded.meaning {
            Meaning::Comment if decoded.is_whole => return Edit::Keep,
            Meaning::Data(data, summary) => (*data, summary),
            _ if decoder.flow() == Flow::Finished => return self.ending(transcript, decoder, decoded, pricing),
            _ => return Edit::Drop,
        };
        self.identity.learn(&summary.excerpt);
        let Some(patches) = self.patches(transcript, decoder, data, summary, pricing) else { return Edit::Drop };
        if self.holds_calls && (summary.starts_call || !self.held.is_empty()) {
            self.held_bytes += data.raw().len();
            self.held.push((decoded.event.name.to_vec(), patches.apply()));
            return Edit::Drop;
        }
        let Some(patches) = rejoin(transcript, data, patches) else { return Edit::Drop };
        let edited = (!patches.is_empty()).then(|| patches.apply());
        follow(transcript, edited.as_deref().map_or(data, Json::new), summary, decoder.counter().output_tokens());
        let Some(edited) = edited else { return Edit::Keep };
        let mut frame = Vec::with_capacity(edited.len() + 64);
        write_event(&mut frame, decoded.event.name, &edited);
        Edit::Replace(frame)
    }

    /// Tags what only its author can use, and adds the cost to usage. `None` for usage that the client did not ask for.
    fn patches<'a>(
        &mut self,
        transcript: &Transcript,
        decoder: &Decoder,
        data: Json<'a>,
        summary: &Summary,
        pricing: Pricing,
    ) -> Option<Patches<'a>> {
        let mut patches = decoder.rules().tags(data);
        if summary.usage.is_object() && transcript.answer.wants_usage {
            self.usage_sent = true;
            let usage = decoder.counter().usage(pricing.estimate_input);
            if let Some(cost) = (pricing.price)(&usage, decoder.extras()) {
                let mut fields = Fields::of(summary.usage);
                fields.set("cost", usd_text(cost));
                if usage.estimated {
                    fields.set("estimated", "true");
                }
                patches.replace(summary.usage, fields.finish());
            }
        } else if summary.usage.is_object() && !summary.is_output() && (summary.choices == 0 || decoder.all_finished())
        {
            return None;
        }
        Some(patches)
    }

    /// The terminal event of a complete answer, after any usage that the client asked for and did not get.
    fn ending(&self, transcript: &Transcript, decoder: &Decoder, decoded: &Decoded, pricing: Pricing) -> Edit {
        let facts = self.protocol.facts();
        let is_owed = transcript.answer.wants_usage && !self.usage_sent;
        let owed = is_owed.then(|| decoder.counter().usage(pricing.estimate_input));
        let usage = owed.and_then(|usage| {
            self.protocol.usage_event(&self.identity, &usage, (pricing.price)(&usage, decoder.extras()))
        });
        // An SDK would take a `[DONE]` with whitespace before it for JSON.
        let is_plain_done = facts.ends_with_done
            && matches!(decoded.meaning, Meaning::Done)
            && decoded.event.data.as_deref().is_some_and(|data| data.starts_with(b"[DONE]"));
        let terminal = if is_plain_done { decoded.frame } else { facts.terminal_event };
        match usage {
            None if is_plain_done => Edit::Keep,
            usage => Edit::Replace([&usage.unwrap_or_default(), terminal].concat()),
        }
    }
}

/// Fits a provider's event in after the gateway's own. `None` if the client has its like already.
fn rejoin<'a>(transcript: &Transcript, event: Json<'a>, mut patches: Patches<'a>) -> Option<Patches<'a>> {
    let translator = transcript.translator.filter(|_| transcript.has_own_events);
    let is_new =
        |translator: &dyn Translator| translator.rejoin(event, &transcript.answer, transcript.events, &mut patches);
    translator.is_none_or(is_new).then_some(patches)
}

/// Notes an event as the client gets it.
fn follow(transcript: &mut Transcript, event: Json, summary: &Summary, tokens: u64) {
    transcript.events += 1;
    if !transcript.is_known {
        return;
    }
    let follows = transcript.translator.is_some_and(|it| it.follow(event, summary, &mut transcript.answer));
    if !follows || summary.choices > 1 || transcript.answer.is_too_large(0) {
        transcript.lose_track();
    } else if summary.excerpt.beyond_text {
        transcript.sent = None;
    } else if transcript.sent.is_some() {
        transcript.note_text(&chat::decode::text_of(summary.excerpt.content), tokens);
    }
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

    fn apply(&mut self, edit: Edit, frame: &[u8]) {
        // An SDK would take a byte order mark for part of the first field's name.
        let without_bom = frame.strip_prefix(BOM.as_bytes());
        match edit {
            Edit::Keep if self.changed.is_none() && without_bom.is_none() => self.unchanged += frame.len(),
            Edit::Keep => self.copy().extend_from_slice(without_bom.unwrap_or(frame)),
            Edit::Replace(bytes) => self.copy().extend(bytes),
            Edit::Drop => _ = self.copy(),
        }
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if self.unchanged < self.chunk.len() {
            self.copy();
        }
        self.changed
    }
}
