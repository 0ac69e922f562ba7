//! The words and the numbers of a refusal, whatever its shape and its language.

use xxhash_rust::xxh3::Xxh3Default;

use crate::syntax::json::Json;

/// A longer body is read as plain text, and of that only the start counts.
const LONGEST_JSON: usize = 1 << 20;
const LONGEST_TEXT: usize = 4096;
const MOST_WORDS: usize = 1024;
const DEEPEST: usize = 6;
/// A field's name may be written as this many words, as in "tool call id".
const MOST_WORDS_IN_A_NAME: usize = 4;

/// Their values name the field that is blamed.
const POINTERS: [&str; 9] =
    ["param", "parameter", "loc", "location", "field", "path", "pointer", "property", "argument"];
/// Their values repeat the request, or describe the call and not the fault.
#[rustfmt::skip]
const NOT_READ: &[&str] = &[
    "input", "body", "request", "received", "failedgeneration", "url", "docurl", "requestid", "id", "userid", "traceid",
    "model", "timestamp", "created", "status", "statuscode",
];
/// The usual keys of an error. Any other key may be the name of a field.
#[rustfmt::skip]
const ENVELOPE: &[&str] = &[
    "error", "errors", "message", "msg", "type", "code", "detail", "details", "metadata", "object", "reason", "ctx",
    "raw", "description", "title", "text", "data", "providername",
];
/// How providers say that they do not know a field at all, whatever its value.
#[rustfmt::skip]
const UNKNOWN_FIELD: &[&str] = &[
    "extraforbidden", "extrainputs", "extrafields", "unknownparameter", "unknownfield", "unknownname", "unknownargument",
    "unrecognizedrequestargument", "unrecognizedrequestarguments", "unexpectedkeyword",
];

/// How clearly a refusal names something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Emphasis {
    /// As an ordinary word, which may be chance.
    Plain,
    /// In quotes, in a path, or spelt as only code is.
    Marked,
    /// In a member of the error that is meant for it.
    Pointed,
}

struct Word {
    /// As `spelling` gives it.
    text: String,
    emphasis: Emphasis,
}

#[derive(Clone, Copy)]
pub(super) struct Mention {
    pub emphasis: Emphasis,
    pub position: usize,
}

#[derive(Default)]
pub(super) struct RefusalText {
    words: Vec<Word>,
    /// Those that stand alone, and so are no part of a name, a path or an id.
    pub numbers: Vec<f64>,
}

/// The same for `top_p`, `topP` and `TOP-P`.
pub(super) fn spelling(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// Whether a number of tokens looks like a model's limit.
pub(super) fn is_round(tokens: u64) -> bool {
    tokens.is_multiple_of(512) || tokens.is_multiple_of(1000)
}

impl RefusalText {
    pub(super) fn read(status: u16, body: &[u8]) -> Self {
        let mut text = Self::default();
        match Json::from_bytes(body).filter(|_| body.len() <= LONGEST_JSON) {
            Some(json) if json.is_array() || json.try_pick([]).is_some() => text.add_value(json, Emphasis::Plain, 0),
            _ => text.add_text(&String::from_utf8_lossy(body.get(..LONGEST_TEXT).unwrap_or(body)), Emphasis::Plain),
        }
        text.numbers.retain(|number| *number != f64::from(status));
        text
    }

    fn add_value(&mut self, value: Json, emphasis: Emphasis, depth: usize) {
        if depth > DEEPEST || self.words.len() >= MOST_WORDS {
            return;
        }
        match value.string() {
            Some(text) => self.add_text(&text, emphasis),
            None if emphasis == Emphasis::Plain => {
                self.numbers.extend(value.number().filter(|_| self.numbers.len() < MOST_WORDS))
            }
            None => {}
        }
        value.each(|item| self.add_value(item, emphasis, depth + 1));
        value.each_member(&mut |key, inner| {
            let name = spelling(key.escaped());
            let is_pointer = POINTERS.contains(&name.as_str());
            if NOT_READ.contains(&name.as_str()) || (name == "code" && inner.count().is_some()) {
                return;
            }
            if !is_pointer && !ENVELOPE.contains(&name.as_str()) {
                self.add_text(key.escaped(), Emphasis::Marked);
            }
            // Many frameworks list their errors by field, and a field may have a usual key's name.
            if name == "errors" {
                inner.each_member(&mut |field, _| self.add_text(field.escaped(), Emphasis::Marked));
            }
            self.add_value(inner, if is_pointer { Emphasis::Pointed } else { emphasis }, depth + 1);
        });
    }

    fn add_text(&mut self, text: &str, least: Emphasis) {
        let text = text.get(..text.floor_char_boundary(LONGEST_TEXT)).unwrap_or_default();
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        for written in text.split(|letter| !is_in_word(letter)).filter(|word| !word.is_empty()) {
            let Some(span) = crate::syntax::json::span_in(written, text).filter(|_| self.words.len() < MOST_WORDS)
            else {
                break;
            };
            let before = text.get(..span.start).unwrap_or_default();
            let after = text.get(span.end..).unwrap_or_default();
            if written.bytes().all(|byte| byte.is_ascii_digit()) {
                self.numbers.extend(
                    number_at(before, text.get(span.start..).unwrap_or_default()).filter(|_| least == Emphasis::Plain),
                );
                continue;
            }
            let is_code = written.contains('_')
                || (written.contains(char::is_lowercase) && written.chars().skip(1).any(char::is_uppercase));
            let is_set_off = before.ends_with(['\'', '"', '`', '.', '[']) || after.starts_with([':', '[', '=']);
            let emphasis = least.max(if is_code || is_set_off { Emphasis::Marked } else { Emphasis::Plain });
            self.words.push(Word { text: spelling(written), emphasis });
        }
    }

    /// The clearest mention of a name, as `spelling` gives it.
    pub(super) fn mention(&self, name: &str) -> Option<Mention> {
        let mention_at = |position: usize| {
            let mut rest = name;
            let mut emphasis = Emphasis::Pointed;
            for word in self.words.iter().skip(position).take(MOST_WORDS_IN_A_NAME) {
                rest = rest.strip_prefix(word.text.as_str()).filter(|_| !word.text.is_empty())?;
                emphasis = emphasis.min(word.emphasis);
                if rest.is_empty() {
                    return Some(Mention { emphasis, position });
                }
            }
            None
        };
        (0..self.words.len()).rev().filter_map(mention_at).max_by_key(|mention| mention.emphasis)
    }

    pub(super) fn mentions(&self, name: &str) -> bool {
        self.mention(name).is_some()
    }

    pub(super) fn calls_field_unknown(&self) -> bool {
        UNKNOWN_FIELD.iter().any(|sign| self.mentions(sign))
    }

    /// The same for the same refusal. A word with a digit may be an id, which differs each time.
    pub(super) fn digest(&self) -> u64 {
        let mut hash = Xxh3Default::new();
        for word in self.words.iter().filter(|word| !word.text.contains(|letter: char| letter.is_ascii_digit())) {
            hash.update(word.text.as_bytes());
        }
        hash.digest()
    }
}

/// The number with which `text` begins, such as `8,192` or `0.5`. `None` within a name, a path or another number.
fn number_at(before: &str, text: &str) -> Option<f64> {
    let mut earlier = before.chars().rev();
    let (joint, ahead) = earlier.next().map_or((' ', ' '), |joint| (joint, earlier.next().unwrap_or(' ')));
    let is_thousands = |digits: &str| digits.bytes().take_while(u8::is_ascii_digit).count() == 3;
    let continues_number = joint == ',' && ahead.is_ascii_digit() && is_thousands(text);
    let is_joined = matches!(joint, '-' | '.' | '[' | '/') && ahead.is_ascii_alphanumeric();
    let is_range_end = joint == '-'
        && before.trim_end_matches('-').trim_end_matches(|it: char| it.is_ascii_digit()).ends_with([' ', '(']);
    if continues_number || (is_joined && !is_range_end) {
        return None;
    }
    let mut digits = String::new();
    for (at, letter) in text.char_indices() {
        let rest = text.get(at + letter.len_utf8()..).unwrap_or_default();
        match letter {
            '0'..='9' => digits.push(letter),
            ',' if is_thousands(rest) => {}
            '.' if rest.starts_with(|next: char| next.is_ascii_digit()) => digits.push(letter),
            _ => break,
        }
    }
    digits.parse().ok().map(|number: f64| if joint == '-' && !is_range_end { -number } else { number })
}
