//! Holds back what a client must not have yet because of a tool call, and tells whether the calls are whole.

use std::collections::{BTreeMap, VecDeque};

use super::event::{Emit, Event, StopReason};
use crate::syntax::brackets::Brackets;
use crate::syntax::compose::unescape;

/// Chat never says that a call has ended, so the oldest is taken to have.
const MOST_OPEN_CALLS: usize = 4096;

/// Puts a reply's blocks one after the other, as strict clients need: what interrupts a call waits for the call's end.
#[derive(Default)]
pub(crate) struct CallHolder {
    /// Everything from the first call on waits for the end of the reply, so that another target could redo it.
    holds_to_the_end: bool,
    is_holding: bool,
    /// The key of the call whose arguments are going out.
    open_call: Option<u64>,
    waiting: VecDeque<Event<'static>>,
    waiting_calls: BTreeMap<u64, WaitingCall>,
    held_bytes: usize,
    /// Of each call that has not ended, whether it waits or not.
    brackets: BTreeMap<u64, Brackets>,
    has_ended_half_call: bool,
    stop: StopReason,
}

#[derive(Default)]
struct WaitingCall {
    arguments: String,
    has_ended: bool,
}

impl CallHolder {
    pub(crate) fn new(holds_to_the_end: bool) -> Self {
        Self { holds_to_the_end, ..Self::default() }
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Whether a call has ended in mid-argument, which only a limit or a filter can excuse.
    pub(crate) fn has_ended_half_call(&self) -> bool {
        self.has_ended_half_call
    }

    /// From now on, calls go out as they come.
    pub(crate) fn stop_holding(&mut self, emit: Emit) {
        self.holds_to_the_end = false;
        self.is_holding = false;
        while !self.is_blocked() && self.release_next(emit) {}
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Follows an event without keeping it, for a stream whose events are held verbatim.
    pub(crate) fn observe(&mut self, event: &Event) {
        let ended = match event {
            Event::Call { key, .. } => {
                let oldest = (self.brackets.len() >= MOST_OPEN_CALLS).then(|| self.brackets.pop_first()).flatten();
                self.brackets.insert(*key, Brackets::default()).or(oldest.map(|(_, brackets)| brackets))
            }
            // A call that waits takes arguments until it is released.
            Event::BlockEnd { key } if !self.waiting_calls.contains_key(key) => self.brackets.remove(key),
            Event::Arguments { key, piece } => {
                self.brackets.entry(*key).and_modify(|brackets| brackets.follow(&unescape(piece)));
                None
            }
            // Of several choices, one that was cut short explains any half call.
            Event::Stop(reason) if self.stop == StopReason::End => {
                self.stop = *reason;
                None
            }
            _ => None,
        };
        self.has_ended_half_call |= ended.is_some_and(|brackets| brackets.is_half());
    }

    /// Emits what the client may have now.
    pub(crate) fn push(&mut self, event: Event, emit: Emit) {
        let is_call = matches!(event, Event::Call { .. } | Event::Item(_));
        self.is_holding |= (self.holds_to_the_end && is_call) || matches!(event, Event::Verbatim { .. });
        let was_blocked = self.is_blocked();
        self.observe(&event);
        match event {
            Event::Arguments { key, .. } | Event::BlockEnd { key } if Some(key) == self.open_call => {
                self.pass(event, emit);
            }
            Event::Arguments { key, piece } => {
                if let Some(call) = self.waiting_calls.get_mut(&key) {
                    call.arguments.push_str(&piece);
                    self.held_bytes += piece.len();
                }
            }
            Event::BlockEnd { key } if self.waiting_calls.contains_key(&key) => {
                self.waiting_calls.entry(key).and_modify(|call| call.has_ended = true);
            }
            // A stop comes after what waits, since it marks the block that is then open as cut.
            Event::Stop(reason) if reason != StopReason::Failed && !self.waiting.is_empty() => {}
            Event::Stop(_) | Event::KeepAlive => emit(event),
            _ if was_blocked => self.hold(event),
            _ => self.pass(event, emit),
        }
        while !self.is_blocked() && self.release_next(emit) {}
    }

    /// The reply is over, so nothing has to wait any longer.
    pub(crate) fn flush(&mut self, emit: Emit) {
        while self.release_next(emit) {}
        if self.stop != StopReason::End {
            emit(Event::Stop(self.stop));
        }
    }

    /// Whether a call stops in mid-argument, though no limit or filter has ended the reply. Some servers end a stream in
    /// good form when their model has died.
    pub(crate) fn has_half_call(&self) -> bool {
        self.stop == StopReason::End && (self.has_ended_half_call || self.brackets.values().any(Brackets::is_half))
    }

    fn is_blocked(&self) -> bool {
        let open_call = self.open_call.and_then(|key| self.brackets.get(&key));
        self.is_holding || open_call.is_some_and(|brackets| !brackets.is_whole())
    }

    fn hold(&mut self, event: Event) {
        if let Event::Call { key, .. } = event {
            self.waiting_calls.insert(key, WaitingCall::default());
        }
        self.held_bytes += event.size();
        self.waiting.push_back(event.into_owned());
    }

    /// False if nothing waits.
    fn release_next(&mut self, emit: Emit) -> bool {
        let Some(event) = self.waiting.pop_front() else { return false };
        self.held_bytes = self.held_bytes.saturating_sub(event.size());
        let call = if let Event::Call { key, .. } = event { self.waiting_calls.remove_entry(&key) } else { None };
        self.pass(event, emit);
        if let Some((key, call)) = call {
            self.held_bytes = self.held_bytes.saturating_sub(call.arguments.len());
            self.pass(Event::Arguments { key, piece: call.arguments.into() }, emit);
            if call.has_ended {
                self.observe(&Event::BlockEnd { key });
                self.pass(Event::BlockEnd { key }, emit);
            }
        }
        true
    }

    fn pass(&mut self, event: Event, emit: Emit) {
        self.open_call = match event {
            Event::Call { key, .. } | Event::Arguments { key, .. } => Some(key),
            _ => None,
        };
        emit(event);
    }
}
