//! The reader that each API has for its replies, and what it finds, in terms that are the same for every API.
//!
//! One pass over a reply or an event serves all that the gateway does with it: judging and counting it, following a
//! stream that passes through, and writing it anew as a translation or a continuation.

use std::borrow::Cow;

use memchr::memchr_iter;

use super::answer::event::{BlockKind, Event, StopReason};
use crate::provider::units::ReportedUnits;
use crate::provider::usage::TokenCounter;
use crate::syntax::json::Json;

/// Far more than an answer within its bounds has. A reply of many tiny items would otherwise multiply in memory.
const MOST_EVENTS: usize = 1 << 16;

/// Reads one provider's reply. Each method returns `None` for text that is not a JSON object.
pub trait ReplyReader {
    fn read_event<'a>(&mut self, event: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>>;

    fn read_whole<'a>(&mut self, reply: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>>;

    /// What all that it has read says of a task's units.
    fn units(&self) -> ReportedUnits {
        ReportedUnits::default()
    }
}

/// Which events a reading lists. Each level includes the one before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// None.
    #[default]
    Summary,
    /// Those that show whether tool calls are whole, and the repairs, for a stream that passes through.
    Calls,
    /// All that it takes to write the answer in another API.
    Answer,
    /// For a client of the same API, with the calls that only that API can describe.
    AnswerInSameApi,
}

/// What a whole reply or one event says.
#[derive(Default)]
pub struct ReplyReading<'a> {
    pub(crate) detail: Detail,
    pub(crate) events: Vec<Event<'a>>,
    /// Further events were left out of the list.
    pub(crate) has_too_many_events: bool,
    pub(crate) head: Head<'a>,
    pub(crate) change: StreamChange<'a>,
    /// Where this is set, the rest of the reading does not count.
    pub(crate) error: Option<Json<'a>>,
    /// A finish that is an error unless there was output before it.
    pub(crate) error_if_empty: Option<Json<'a>>,
    /// A keep-alive that is not an event of this API.
    pub(crate) is_noise: bool,
    /// The stream's last event.
    pub(crate) is_terminal: bool,
    /// One bit for each choice that is mentioned, and for each that ends here.
    pub(crate) choices: u128,
    pub(crate) finished: u128,
    /// Text, a tool call, reasoning or a refusal.
    pub(crate) has_output: bool,
    pub(crate) output_bytes: usize,
    /// Its output is all reasoning, which some providers do not count against a request's limit.
    pub(crate) is_reasoning: bool,
    /// It holds a tool call that the client is to run, or the start of one.
    pub(crate) starts_call: bool,
    /// It holds output that another model could not take over.
    pub(crate) is_beyond_rescue: bool,
    /// A hosted tool has been called, and its result has yet to come.
    pub(crate) awaits_hosted_result: bool,
    /// What an SDK needs changed in the event, if that passes through.
    pub(crate) repairs: Vec<Repair<'a>>,
    /// The same for a plain stop after a call, which is right where the request named the function.
    pub(crate) stop_repair: Option<Repair<'a>>,
    /// What it adds to the text that another model could finish, as one JSON string.
    pub(crate) text: Option<Cow<'a, str>>,
    /// Usage where the API puts it, and where only some provider does.
    pub(crate) usage: Json<'a>,
    pub(crate) other_usage: Json<'a>,
    /// What OpenAI bills for, but reports outside its usage.
    pub(crate) searches: u64,
    pub(crate) service_tier: Json<'a>,
}

/// Gives an object's member a new value, which is JSON.
pub(crate) struct Repair<'a> {
    pub object: Json<'a>,
    pub name: &'static str,
    pub value: String,
}

/// The members that name a reply.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head<'a> {
    pub id: Json<'a>,
    pub created: Json<'a>,
    pub model: Json<'a>,
}

/// What an event opens, adds to or closes for a client that gets it in the provider's own bytes.
#[derive(Clone, Copy, Default)]
pub(crate) enum StreamChange<'a> {
    #[default]
    None,
    StreamStart,
    BlockStart {
        index: Option<u64>,
        kind: BlockKind,
        /// In an API whose blocks have ids.
        id: Option<Json<'a>>,
        awaits_signature: bool,
    },
    /// Escaped text that the API repeats when the block ends.
    Piece(BlockKind, &'a str),
    Signature,
    FirstPartStart(BlockKind),
    LaterPartStart,
    TextEnd(BlockKind),
    PartEnd(BlockKind),
    BlockEnd,
    /// The block ends as this item, which the API repeats when the stream ends.
    ItemEnd(Json<'a>),
}

impl<'a> ReplyReading<'a> {
    pub(crate) fn new(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    pub(crate) fn failed(error: Json<'a>) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Whether the provider has begun to answer. A finish with no text is an answer too.
    pub(crate) fn is_output(&self) -> bool {
        self.has_output || self.finished != 0
    }

    /// Whether the answer would be another without it.
    pub(crate) fn is_part_of_answer(&self) -> bool {
        self.is_output() || !matches!(self.change, StreamChange::None)
    }

    /// Whether it ends the wait for a forced call: with one, or with a refusal or a limit, which the client must be told.
    /// It needs `Detail::Answer`.
    pub(crate) fn settles_forced_call(&self) -> bool {
        let is_cut = |event: &Event| {
            matches!(
                event,
                Event::Piece(BlockKind::Refusal, _) | Event::Stop(StopReason::Length | StopReason::Filtered)
            )
        };
        self.starts_call || self.events.iter().any(is_cut)
    }

    pub(crate) fn measure(&self, counter: &mut TokenCounter) {
        counter.saw_output(self.output_bytes);
        counter.report(self.other_usage);
        counter.report(self.usage);
        counter.report_beside_usage(self.searches, self.service_tier);
    }

    /// Makes the event only for a reading of this much detail.
    pub(crate) fn emit(&mut self, least: Detail, event: impl FnOnce() -> Event<'a>) {
        if self.detail < least {
            return;
        }
        if self.events.len() < MOST_EVENTS {
            self.events.push(event());
        } else {
            self.has_too_many_events = true;
        }
    }

    pub(crate) fn repair(&mut self, object: Json<'a>, name: &'static str, value: impl FnOnce() -> String) {
        if self.detail == Detail::Calls && self.repairs.len() < MOST_EVENTS {
            self.repairs.push(Repair { object, name, value: value() });
        }
    }

    /// Counts a string as output.
    pub(crate) fn count(&mut self, text: Json) {
        let written = text.escaped().as_bytes();
        if written.is_empty() {
            return;
        }
        // Python's servers write each letter outside ASCII in six bytes, where UTF-8 takes about two.
        let escapes = memchr_iter(b'\\', written).filter(|at| written.get(at + 1) == Some(&b'u')).count();
        self.has_output = true;
        self.output_bytes += written.len().saturating_sub(4 * escapes);
    }

    /// Counts a piece of a block, and emits it.
    pub(crate) fn add_piece(&mut self, kind: BlockKind, piece: Json<'a>) {
        if piece.string_len() > 0 {
            self.count(piece);
            self.emit(Detail::Answer, || Event::Piece(kind, piece.escaped().into()));
        }
    }

    /// As `add_piece`, for text that the client has not had before.
    pub(crate) fn add_text(&mut self, piece: Json<'a>) {
        if piece.string_len() == 0 {
            return;
        }
        self.add_piece(BlockKind::Text, piece);
        match &mut self.text {
            None => self.text = Some(piece.raw().into()),
            Some(text) => {
                let text = text.to_mut();
                text.pop();
                text.push_str(piece.escaped());
                text.push('"');
            }
        }
    }

    /// The text that `add_text` was given, without its escapes.
    pub(crate) fn plain_text(&self) -> Cow<'_, str> {
        self.text.as_deref().map_or(Cow::Borrowed(""), |text| Json::new(text).text())
    }
}
