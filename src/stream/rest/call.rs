//! The rest of a call whose arguments were streaming live. It waits for the end of the reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Document;
use crate::api::request::Request;
use crate::stream::join::{Join, NotJoined};
use crate::stream::rules::ReplyRules;
use crate::syntax::compose::{escape, unescape};
use crate::syntax::json::Json;
use crate::syntax::validate::is_valid;
use crate::translate::answer::Answer;
use crate::translate::answer::event::{BlockKind, Emit, Event, StopReason};
use crate::translate::conversation::tools::ClientTools;
use crate::translate::resume::ResumeMethod;
use crate::translate::sent::{Sent, SentCall};

const MOST_CALLS: usize = 128;

pub(crate) struct CallRest {
    /// The client's calls before the last.
    earlier: Vec<SentCall>,
    last: SentCall,
    /// The client has not been told that the last call is complete.
    is_open: bool,
    schema: String,
    tools: Arc<ClientTools>,
    /// The reply's calls, and the position of each by its key.
    made: Vec<MadeCall>,
    positions: BTreeMap<u64, usize>,
    /// A model that is not held to a call may go on with the arguments as text.
    text: String,
    stop: StopReason,
    bytes: usize,
}

struct MadeCall {
    opening: Event<'static>,
    call: SentCall,
}

impl CallRest {
    pub(super) fn of(sent: &Sent, answer: &Answer, rules: &ReplyRules, request: &Request) -> Option<Self> {
        let (last, earlier) = sent.calls().split_last()?;
        let schema = request.tool_schema(&last.name).raw().to_owned();
        Some(Self {
            bytes: sent.held_bytes() + schema.len(),
            earlier: earlier.to_vec(),
            last: last.clone(),
            is_open: answer.is_in(BlockKind::Call),
            schema,
            tools: Arc::clone(&rules.tools),
            made: Vec::new(),
            positions: BTreeMap::new(),
            text: String::new(),
            stop: StopReason::End,
        })
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, event: Event, emit: Emit) -> Result<(), NotJoined> {
        match &event {
            Event::Call { .. } if self.made.len() == MOST_CALLS => return Err(NotJoined),
            Event::Item(_) => return Err(NotJoined),
            Event::Call { key, name, .. } => {
                let name = unescape(self.tools.get(&**name).map_or(name, |tool| &tool.name)).into_owned();
                self.positions.insert(*key, self.made.len());
                self.bytes += event.size();
                self.made
                    .push(MadeCall { opening: event.into_owned(), call: SentCall { name, arguments: String::new() } });
            }
            Event::Arguments { key, piece } => {
                if let Some(made) = self.positions.get(key).and_then(|position| self.made.get_mut(*position)) {
                    made.call.arguments.push_str(piece);
                    self.bytes += piece.len();
                }
            }
            Event::Piece(BlockKind::Text, piece) => {
                self.text.push_str(piece);
                self.bytes += piece.len();
            }
            Event::Stop(reason) => self.stop = *reason,
            _ => emit(Event::KeepAlive),
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, emit: Emit) -> Result<(), NotJoined> {
        if self.stop != StopReason::End {
            return Err(NotJoined);
        }
        let mut made = std::mem::take(&mut self.made);
        // The client has these already, so a model that makes them again adds nothing.
        let mut not_repeated = Vec::new();
        let mut values: Vec<_> = made.iter().map(|made| parsed(&unescape(&made.call.arguments))).collect();
        for earlier in &self.earlier {
            let schema = parsed(&earlier.arguments).map(|old| json!({"const": old})).unwrap_or_default();
            let is_same = |(made, value): (&MadeCall, &Option<Value>)| {
                made.call.name == earlier.name && value.as_ref().is_some_and(|value| is_valid(value, &schema))
            };
            match made.iter().zip(&values).position(is_same) {
                Some(position) => drop((made.remove(position), values.remove(position))),
                None => not_repeated.push(&earlier.name),
            }
        }
        let again = made.iter().position(|made| made.call.name == self.last.name).map(|position| made.remove(position));
        // A further call may be an earlier one in other words, which must not run twice.
        if made.iter().any(|made| not_repeated.contains(&&made.call.name)) {
            return Err(NotJoined);
        }
        let rest = match &again {
            Some(again) => self.rest_in(or_empty(&unescape(&again.call.arguments)))?,
            None => self.rest_in(&unescape(&self.text))?,
        };
        if !rest.is_empty() {
            self.is_open.then(|| emit(Event::Piece(BlockKind::Call, escape(&rest).into()))).ok_or(NotJoined)?;
        }
        for MadeCall { opening, call } in made {
            let Event::Call { key, .. } = opening else { continue };
            emit(opening);
            emit(Event::Arguments { key, piece: call.arguments.into() });
            emit(Event::BlockEnd { key });
        }
        Ok(())
    }

    fn rest_in(&self, written: &str) -> Result<String, NotJoined> {
        let sent = if self.is_open { &self.last.arguments } else { or_empty(&self.last.arguments) };
        let mut document = Document::new(sent, Json::new(&self.schema));
        if sent.trim().is_empty() {
            document.add(written);
        } else {
            let mut join = Join::new(sent, ResumeMethod::Instruct, true);
            document.add(&join.push(written)?);
            document.add(&join.finish()?);
        }
        document.valid_rest().map(str::to_owned)
    }
}

/// A call without arguments has an empty object.
fn or_empty(arguments: &str) -> &str {
    if arguments.trim().is_empty() { "{}" } else { arguments }
}

fn parsed(arguments: &str) -> Option<Value> {
    serde_json::from_str(or_empty(arguments)).ok()
}
