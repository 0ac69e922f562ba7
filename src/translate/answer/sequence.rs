//! Puts a reply's blocks one after the other, as strict clients need. Only what interrupts a call has to wait.

use std::collections::{BTreeMap, VecDeque};

use super::event::{Emit, Event, StopReason};
use crate::syntax::compose::unescape;

#[derive(Default)]
pub struct Sequencer {
    open: Option<OpenCall>,
    waiting: VecDeque<Event<'static>>,
    /// The arguments of the calls that wait.
    arguments: BTreeMap<u64, WaitingCall>,
    held_bytes: usize,
    /// Everything from the first call on waits for the end of the reply.
    pub holds_calls: bool,
    is_holding: bool,
    has_passed_half_call: bool,
    stop: StopReason,
}

#[derive(Default)]
struct WaitingCall {
    arguments: String,
    has_ended: bool,
}

/// Follows the brackets of a call's arguments, since chat has no event for the end of a call.
#[derive(Default)]
struct OpenCall {
    key: u64,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    is_whole: bool,
    /// Whether the arguments open as an object. A custom tool's may be bare text, with any brackets.
    is_object: Option<bool>,
}

impl OpenCall {
    fn is_half(&self) -> bool {
        self.is_object == Some(true) && self.depth > 0
    }

    fn follow(&mut self, piece: &str) {
        for byte in unescape(piece).bytes() {
            self.is_object = self.is_object.or((!byte.is_ascii_whitespace()).then_some(byte == b'{'));
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'\\' => self.after_backslash = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => (self.depth, self.is_whole) = (self.depth + 1, false),
                b'}' | b']' if !self.in_string => {
                    self.depth = self.depth.saturating_sub(1);
                    self.is_whole = self.depth == 0;
                }
                _ => {}
            }
        }
    }
}

impl Sequencer {
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn push(&mut self, event: Event, emit: Emit) {
        self.is_holding |= self.holds_calls && matches!(event, Event::Call { .. } | Event::Item(_));
        let open_key = self.open.as_ref().map(|call| call.key);
        match event {
            Event::Arguments { key, .. } | Event::BlockEnd { key } if Some(key) == open_key => self.pass(event, emit),
            Event::Arguments { key, piece } => {
                if let Some(call) = self.arguments.get_mut(&key) {
                    call.arguments.push_str(&piece);
                    self.held_bytes += piece.len();
                }
            }
            Event::BlockEnd { key } if self.arguments.contains_key(&key) => {
                self.arguments.entry(key).or_default().has_ended = true;
            }
            // It comes after what waits, since it marks the block that is then open as cut.
            Event::Stop(reason) => {
                self.stop = reason;
                if self.waiting.is_empty() || reason == StopReason::Failed {
                    emit(event)
                }
            }
            Event::KeepAlive => emit(event),
            _ if self.is_blocked() => {
                if let Event::Call { key, .. } = event {
                    self.arguments.insert(key, WaitingCall::default());
                }
                self.held_bytes += event.size();
                self.waiting.push_back(event.into_owned());
            }
            _ => self.pass(event, emit),
        }
        while !self.is_blocked() && self.release_next(emit) {}
    }

    /// The reply is over, so nothing has to wait any longer.
    pub fn flush(&mut self, emit: Emit) {
        while self.release_next(emit) {}
        if self.stop != StopReason::End {
            emit(Event::Stop(self.stop));
        }
    }

    /// Whether a call stops in mid-argument, though no limit or filter has ended the reply.
    pub fn has_half_call(&self) -> bool {
        let is_half = |waiting: &WaitingCall| {
            let mut call = OpenCall::default();
            call.follow(&waiting.arguments);
            call.is_half()
        };
        self.stop == StopReason::End
            && (self.has_passed_half_call
                || self.open.iter().any(OpenCall::is_half)
                || self.arguments.values().any(is_half))
    }

    fn is_blocked(&self) -> bool {
        self.is_holding || self.open.as_ref().is_some_and(|call| !call.is_whole)
    }

    fn release_next(&mut self, emit: Emit) -> bool {
        let Some(event) = self.waiting.pop_front() else { return false };
        self.held_bytes = self.held_bytes.saturating_sub(event.size());
        let call = if let Event::Call { key, .. } = event { self.arguments.remove_entry(&key) } else { None };
        self.pass(event, emit);
        if let Some((key, call)) = call {
            self.held_bytes = self.held_bytes.saturating_sub(call.arguments.len());
            self.pass(Event::Arguments { key, piece: call.arguments.into() }, emit);
            if call.has_ended {
                self.pass(Event::BlockEnd { key }, emit);
            }
        }
        true
    }

    fn pass(&mut self, event: Event, emit: Emit) {
        self.has_passed_half_call |=
            !matches!(event, Event::Arguments { .. }) && self.open.iter().any(OpenCall::is_half);
        match (&event, &mut self.open) {
            (Event::Call { key, .. }, open) => *open = Some(OpenCall { key: *key, ..OpenCall::default() }),
            (Event::Arguments { piece, .. }, Some(call)) => call.follow(piece),
            (_, open) => *open = None,
        }
        emit(event);
    }
}
