//! The rest of a text, which streams on as soon as it has joined, or of JSON, which waits until it is whole.

use super::Document;
use crate::api::request::Request;
use crate::stream::join::{Join, NotJoined};
use crate::syntax::compose::{escape, unescape};
use crate::translate::answer::event::{BlockKind, Emit, Event, StopReason};
use crate::translate::resume::ResumeMethod;
use crate::translate::sent::{OutputForm, Sent};

pub(crate) struct TextRest {
    /// `None` once the reply's text has been given up, and only its call is wanted.
    join: Option<Join>,
    json: Option<Document>,
    awaits_call: bool,
    is_prefill: bool,
    could_end_here: bool,
    could_call_here: bool,
    has_written: bool,
    has_reasoned: bool,
    has_added: bool,
    has_called: bool,
    stop: StopReason,
    /// The items of hosted tools that ran before the join. They follow the text, which they would otherwise split.
    hosted: Vec<Event<'static>>,
    hosted_bytes: usize,
}

impl TextRest {
    pub(super) fn new(sent: &Sent, method: ResumeMethod, request: &Request) -> Self {
        let is_json = sent.is_json();
        // Further text could only spoil structured output.
        let takes_text = is_json || sent.form() != OutputForm::Json;
        let could_end_here = could_end_here(sent.text());
        Self {
            join: takes_text.then(|| Join::new(sent.text(), method, is_json)),
            json: is_json.then(|| Document::new(sent.text(), request.output_schema())),
            awaits_call: sent.awaits_call(),
            is_prefill: method.prefill().is_some(),
            could_end_here,
            could_call_here: could_end_here || sent.text().trim_end().ends_with([':', '：']),
            has_written: false,
            has_reasoned: false,
            has_added: false,
            has_called: false,
            stop: StopReason::End,
            hosted: Vec::new(),
            hosted_bytes: 0,
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        let json = self.json.as_ref().map_or(0, Document::held_bytes);
        self.join.as_ref().map_or(0, Join::held_bytes) + json + self.hosted_bytes
    }

    fn has_joined(&self) -> bool {
        self.join.as_ref().is_some_and(Join::has_joined)
    }

    pub(super) fn push(&mut self, event: Event, emit: Emit) -> Result<(), NotJoined> {
        match &event {
            _ if self.has_called => {}
            Event::Piece(BlockKind::Text, piece) => return self.add_text(&unescape(piece), emit),
            Event::Piece(BlockKind::Reasoning, _) => self.has_reasoned = true,
            Event::Piece(..) if !self.has_joined() || self.json.is_some() => return Err(NotJoined),
            Event::Piece(..) => self.has_added = true,
            Event::Call { .. } | Event::Item(_) => self.begin_call(emit)?,
            Event::HostedItem(_) if !self.has_joined() || self.json.is_some() => {
                self.hosted_bytes += event.size();
                self.hosted.push(event.into_owned());
                return Ok(());
            }
            // The text's block stays open until another opens, since this reply may yet prove useless.
            Event::BlockEnd { .. } => return Ok(()),
            Event::Stop(reason) => self.stop = *reason,
            _ => {}
        }
        emit(event);
        Ok(())
    }

    fn add_text(&mut self, piece: &str, emit: Emit) -> Result<(), NotJoined> {
        self.has_written |= !piece.trim().is_empty();
        match self.join.as_mut().map(|join| join.push(piece)) {
            Some(Ok(new)) => self.pass(&new, emit),
            Some(Err(NotJoined)) if !self.awaits_call => return Err(NotJoined),
            _ => self.join = None,
        }
        Ok(())
    }

    fn pass(&mut self, new: &str, emit: Emit) {
        self.has_added |= !new.trim().is_empty();
        match &mut self.json {
            Some(json) => json.add(new),
            None if new.is_empty() => {}
            None => emit(Event::Piece(BlockKind::Text, escape(new).into())),
        }
    }

    fn end_text(&mut self, emit: Emit) -> Result<(), NotJoined> {
        let new = self.join.as_mut().ok_or(NotJoined)?.finish()?;
        self.pass(&new, emit);
        Ok(())
    }

    /// A call may follow only a text that is complete.
    fn begin_call(&mut self, emit: Emit) -> Result<(), NotJoined> {
        if self.json.is_some() {
            return Err(NotJoined);
        }
        self.has_called = true;
        let has_joined = self.has_written && self.end_text(emit).is_ok();
        let is_complete = has_joined || self.awaits_call || (!self.has_written && self.could_call_here);
        is_complete.then_some(()).ok_or(NotJoined)
    }

    pub(super) fn finish(&mut self, emit: Emit) -> Result<(), NotJoined> {
        if !self.has_called && self.stop != StopReason::Filtered {
            self.finish_text(emit)?;
        }
        self.hosted.drain(..).for_each(emit);
        Ok(())
    }

    fn finish_text(&mut self, emit: Emit) -> Result<(), NotJoined> {
        let is_cut = self.stop == StopReason::Length && self.json.is_none();
        // The request's limit left no room beyond the last words, and the client is told so.
        if is_cut && self.has_written && self.join.as_ref().is_some_and(|join| join.is_still_repeating()) {
            return Ok(());
        }
        self.end_text(emit)?;
        if let Some(json) = &self.json {
            let rest = json.valid_rest()?;
            if !rest.is_empty() {
                emit(Event::Piece(BlockKind::Text, escape(rest).into()));
            }
            return Ok(());
        }
        // Small models often repeat the last words and stop. One that was given the text as its own may find it complete.
        let is_complete = self.is_prefill && self.could_end_here && !self.has_reasoned;
        (self.has_added || is_cut || is_complete).then_some(()).ok_or(NotJoined)
    }
}

/// Whether the text ends with a whole sentence or a closed block of code.
fn could_end_here(sent: &str) -> bool {
    let Some(line) = sent.trim_end().lines().next_back() else { return true };
    if !sent.matches("```").count().is_multiple_of(2) {
        return false;
    }
    let bare = line.trim_end_matches(['"', '”', '\'', '’', ')', '*', '_']);
    // A list's "3." is no sentence.
    let is_sentence = bare.ends_with(['.', '!', '?', '。', '！', '？']) && bare.contains(char::is_alphabetic);
    is_sentence || line.ends_with("```")
}
