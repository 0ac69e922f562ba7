//! Reads the pieces of a chat completion's tool calls, and repairs those that an SDK would put together wrongly.

use xxhash_rust::xxh3::xxh3_64;

use crate::syntax::brackets::Brackets;
use crate::syntax::compose::unescape;
use crate::syntax::json::Json;
use crate::translate::answer::event::Event;
use crate::translate::conversation::part::Arguments;
use crate::translate::reader::{Detail, ReplyReading};

/// A piece of a call is looked for among this many of the latest.
const MOST_OPEN_CALLS: usize = 128;
const LONGEST_LABEL: usize = 256;

#[derive(Default)]
pub(super) struct CallReader {
    calls: Vec<SeenCall>,
    next_key: u64,
}

/// Where a piece stands.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub chunk: Json<'a>,
    pub choice: u64,
    pub is_whole_reply: bool,
}

#[derive(Default)]
struct SeenCall {
    key: u64,
    choice: u64,
    /// Among the calls of its choice, which is the index that the client is given.
    position: u64,
    index: Option<u64>,
    id: String,
    name: String,
    has_opened: bool,
    brackets: Brackets,
    /// Of its arguments so far.
    digest: u64,
}

impl CallReader {
    pub(super) fn has_call_in(&self, choice: u64) -> bool {
        self.calls.iter().any(|call| call.choice == choice)
    }

    pub(super) fn read<'a>(&mut self, piece: Json<'a>, place: Place, reading: &mut ReplyReading<'a>) {
        let [index, id, kind, function, extra] = piece.pick(["index", "id", "type", "function", "extra_content"]);
        let [name, arguments] = function.pick(["name", "arguments"]);
        reading.count(name);
        reading.count(arguments);
        if reading.detail < Detail::Calls {
            return;
        }
        let text =
            if arguments.is_set() || arguments.is_object() { Arguments::read(arguments).as_text() } else { "".into() };
        let labels = (label(id), label(name));
        let position = self.position_of(place, index.count(), labels, &text);
        let is_new = position.is_none();
        let has_own_id = !labels.0.is_empty() && self.calls.iter().all(|call| call.id != labels.0);
        let Some(call) = self.call_at(position, place, index.count(), labels.0) else { return };
        let key = call.key;
        // Some servers end a call with all of it again.
        let is_repeat = name.is_set() && call.brackets.is_whole() && call.digest == digest(0, &text);

        if index.raw().parse() != Ok(call.position) {
            reading.repair(piece, "index", || call.position.to_string());
        }
        if is_new && !has_own_id {
            reading.repair(piece, "id", || format!(r#""call_{:016x}_{key}""#, xxh3_64(place.chunk.raw().as_bytes())));
        } else if !is_new && id.string_len() > 0 {
            reading.repair(piece, "id", || "null".to_owned());
        }
        if is_new && function.is_object() && kind.string_len() == 0 {
            reading.repair(piece, "type", || r#""function""#.to_owned());
        }
        if name.is_set() && call.name == labels.1 {
            reading.repair(function, "name", || "null".to_owned());
        }
        reading.is_beyond_rescue |= google_signature(extra).is_set() || kind.is("custom");

        if !call.has_opened && (name.is_set() || arguments.is_set()) {
            call.has_opened = true;
            labels.1.clone_into(&mut call.name);
            let signature = google_signature(extra);
            if signature.string_len() > 0 {
                reading.emit(Detail::Answer, || Event::Signature(signature.escaped().into()));
            }
            reading.emit(Detail::Calls, || Event::Call {
                key,
                id: call.id.clone().into(),
                name: name.escaped().into(),
            });
        }
        let text = if is_repeat { "".into() } else { text };
        if text != arguments.escaped() {
            reading.repair(function, "arguments", || format!(r#""{text}""#));
        }
        if !text.is_empty() {
            call.brackets.follow(&unescape(&text));
            call.digest = digest(call.digest, &text);
            reading.emit(Detail::Calls, || Event::Arguments { key, piece: text });
        }
        if place.is_whole_reply {
            reading.emit(Detail::Calls, || Event::BlockEnd { key });
        }
    }

    /// The pieces that give an empty object to each call of a choice that has ended without arguments.
    pub(super) fn missing_arguments(&mut self, choice: u64) -> Vec<String> {
        let bare = self.calls.iter_mut().filter(|it| it.choice == choice && it.has_opened && it.brackets.is_blank());
        let piece = |call: &mut SeenCall| {
            call.brackets.follow("{}");
            format!(r#"{{"index":{},"function":{{"arguments":"{{}}"}}}}"#, call.position)
        };
        bare.map(piece).collect()
    }

    /// Of the call that a piece goes on with. Some providers give every call the index 0 or none, and no id of its own.
    fn position_of(&self, place: Place, index: Option<u64>, (id, name): (&str, &str), text: &str) -> Option<usize> {
        let is_continued = |call: &SeenCall| {
            let is_same = match id {
                "" if !name.is_empty() => index.is_some() || !call.has_opened,
                "" => true,
                _ => call.id == id || (name.is_empty() && index.is_some()),
            };
            let is_unlabelled = index.is_none() && id.is_empty() && name.is_empty();
            call.choice == place.choice && (call.index == index || is_unlabelled) && is_same
        };
        let position = self.calls.iter().rposition(is_continued).filter(|_| !place.is_whole_reply)?;
        let call = self.calls.get(position)?;
        // Under one id, a server may send the whole call again, or begin with an empty object as a placeholder.
        let is_placeholder = call.digest == digest(0, "{}");
        let is_same_call = !id.is_empty() && call.name == name && (is_placeholder || call.digest == digest(0, text));
        let follows_whole = call.brackets.is_whole() && (call.name != name || !text.is_empty());
        let follows_bare = call.has_opened && call.brackets.is_blank() && call.name != name && !text.is_empty();
        let opens_another = !name.is_empty() && (follows_whole || (follows_bare && id.is_empty()));
        (is_same_call || !opens_another).then_some(position)
    }

    /// A new call without a `position`.
    fn call_at(
        &mut self,
        position: Option<usize>,
        place: Place,
        index: Option<u64>,
        id: &str,
    ) -> Option<&mut SeenCall> {
        if let Some(position) = position {
            return self.calls.get_mut(position);
        }
        let choice = place.choice;
        let position = self.calls.iter().rfind(|call| call.choice == choice).map_or(0, |last| last.position + 1);
        if self.calls.len() == MOST_OPEN_CALLS {
            self.calls.remove(0);
        }
        self.calls.push(SeenCall {
            key: self.next_key,
            choice,
            position,
            index,
            id: id.to_owned(),
            ..SeenCall::default()
        });
        self.next_key += 1;
        self.calls.last_mut()
    }
}

fn label(string: Json<'_>) -> &str {
    string.escaped().get(..LONGEST_LABEL).unwrap_or(string.escaped())
}

/// The same however the text is cut into pieces.
fn digest(before: u64, text: &str) -> u64 {
    text.bytes().fold(before, |digest, byte| digest.wrapping_mul(0x100_0000_01b3).wrapping_add(byte.into()))
}

pub(crate) fn google_signature(extra_content: Json) -> Json {
    extra_content.get("google").get("thought_signature")
}
