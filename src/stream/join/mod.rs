//! Finds where a second model's text joins the first one's, or that it does not. Time is linear in the text.
//!
//! Nothing is guessed: a reply that could be read in two ways does not join.

mod lead_in;
mod search;

use self::lead_in::LeadIn;
use self::search::WordSearch;
use crate::provider::kinds::Echo;
use crate::syntax::brackets::Brackets;
use crate::translate::last_words::{folded, is_at_break, is_distinct, is_quote, last_words, letters, period};
use crate::translate::resume::ResumeMethod;

/// What a reply may have before the last words, beyond the text's own length.
const LONGEST_REMARK: usize = 300;
const LONGEST_SPACE: usize = 4096;

/// The reply does not go on from the text.
#[derive(Debug)]
pub(crate) struct NotJoined;

pub(crate) struct Join {
    sent: String,
    is_json: bool,
    /// The reply so far, until it has joined.
    written: String,
    stage: Stage,
}

enum Stage {
    /// A prefilled model's reply may yet prove to be an echo, of which this much has been compared.
    Echoing {
        echo: Echo,
        is_trimmed: bool,
        compared: usize,
    },
    Searching(WordSearch),
    /// The reply has caught up with the text at `end`, and its next letters show whether it goes on from there.
    CaughtUp {
        end: usize,
        lead_in: LeadIn,
        again: Vec<Pattern>,
    },
    Joined,
}

/// The letters with which a reply would repeat the text, its last words or itself, and how far it has done so.
struct Pattern {
    letters: String,
    matched: usize,
    read: usize,
}

impl Join {
    /// `sent` is not blank.
    pub(crate) fn new(sent: &str, method: ResumeMethod, is_json: bool) -> Self {
        let stage = match method.prefill() {
            Some(prefill) => Stage::Echoing { echo: prefill.echo(), is_trimmed: prefill.is_trimmed(), compared: 0 },
            None => Stage::Searching(WordSearch::new(last_words(sent))),
        };
        Self { sent: sent.to_owned(), is_json, written: String::new(), stage }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let search = if let Stage::Searching(search) = &self.stage { search.held_bytes() } else { 0 };
        self.sent.len() + self.written.len() + search
    }

    pub(crate) fn has_joined(&self) -> bool {
        matches!(self.stage, Stage::Joined)
    }

    /// Whether all that the reply has written is a start on the words that it was asked for.
    pub(crate) fn is_still_repeating(&self) -> bool {
        folded(last_words(&self.sent)).starts_with(&folded(&self.written))
    }

    /// Returns the text that the client may have now.
    pub(crate) fn push(&mut self, piece: &str) -> Result<String, NotJoined> {
        if self.has_joined() {
            return Ok(piece.to_owned());
        }
        self.written.push_str(piece);
        let new = if piece.trim().is_empty() { String::new() } else { self.advance(false)? };
        // Endless white space would never be decided.
        let is_within_bounds = self.written.len() <= 3 * self.sent.len() + LONGEST_REMARK + LONGEST_SPACE;
        is_within_bounds.then_some(new).ok_or(NotJoined)
    }

    /// The reply's text has ended, so this decides with what there is.
    pub(crate) fn finish(&mut self) -> Result<String, NotJoined> {
        self.advance(true)
    }

    fn advance(&mut self, is_over: bool) -> Result<String, NotJoined> {
        match &mut self.stage {
            Stage::Joined => Ok(String::new()),
            Stage::Echoing { echo, is_trimmed, compared } => {
                let (old, new) = (self.sent.trim(), self.written.trim_start());
                let common = old.len().min(new.len());
                let is_alike = old.as_bytes().get(*compared..common) == new.as_bytes().get(*compared..common);
                *compared = common;
                match (is_alike, new.len() >= old.len()) {
                    (true, true) if !is_echo(*echo, old) => Err(NotJoined),
                    (true, true) => self.catch_up(self.written.len() - new.len() + old.len(), is_over),
                    (true, false) if !is_over => Ok(String::new()),
                    _ if *is_trimmed => self.catch_up(0, is_over),
                    _ => Ok(self.join_at(0)),
                }
            }
            Stage::Searching(search) => match search.read_on(&self.written) {
                Some(found) => {
                    let lead_in = lead_in::read(&self.sent, search.words_len(), &self.written, &found, self.is_json)?;
                    // A model is not shown a very short text as its own, so its reply can only begin with that.
                    let copy = self.written.get(..found.end).unwrap_or_default();
                    let repeatable = [last_words(&self.sent), &self.sent, copy];
                    let repeatable = repeatable.into_iter().filter(|text| is_distinct(text));
                    let again = repeatable.map(Pattern::of).collect();
                    self.stage = Stage::CaughtUp { end: found.end, lead_in, again };
                    self.advance(is_over)
                }
                None if is_over || search.letters_read() > self.sent.len() + LONGEST_REMARK => Err(NotJoined),
                None => Ok(String::new()),
            },
            Stage::CaughtUp { end, lead_in, again } => {
                let after = self.written.get(*end..).unwrap_or_default();
                let after = if lead_in.is_quoted { after_closing_quote(after, is_over)? } else { Some(after) };
                let Some(after) = after.filter(|after| is_over || !is_only_dots(after)) else {
                    return Ok(String::new());
                };
                // A model that trails off has added nothing.
                if !again.is_empty() && matches!(after.trim(), "..." | "…") {
                    return Err(NotJoined);
                }
                let may_repeat = again.iter_mut().try_fold(false, |any, it| Ok(it.may_follow(after)? || any))?;
                if may_repeat && !is_over {
                    return Ok(String::new());
                }
                let space = after.strip_suffix(after.trim_start()).unwrap_or_default();
                if !lead_in.allows(space, is_at_break(&self.sent)) {
                    return Err(NotJoined);
                }
                let start = self.written.len() - after.len();
                let had = self.space_already_sent(space, after.trim().is_empty())?;
                Ok(self.join_at(start + had))
            }
        }
    }

    /// A prefilled model's own text begins at `end`.
    fn catch_up(&mut self, end: usize, is_over: bool) -> Result<String, NotJoined> {
        self.stage = Stage::CaughtUp { end, lead_in: LeadIn::PLAIN, again: Vec::new() };
        self.advance(is_over)
    }

    /// How much of the white space with which the reply goes on the client has already. A line break or an indent that
    /// the model did not mean would change code, so the two must agree.
    fn space_already_sent(&self, space: &str, is_last: bool) -> Result<usize, NotJoined> {
        let sent_space = self.sent.strip_prefix(self.sent.trim_end()).unwrap_or_default();
        let is_between_values = || self.is_json && !Brackets::of(&self.sent).is_in_string();
        match space.strip_prefix(sent_space) {
            Some(_) => Ok(sent_space.len()),
            None if is_last || is_between_values() => Ok(space.len()),
            None => Err(NotJoined),
        }
    }

    fn join_at(&mut self, start: usize) -> String {
        self.stage = Stage::Joined;
        self.sent = String::new();
        std::mem::take(&mut self.written).get(start..).unwrap_or_default().to_owned()
    }
}

/// Whether a prefilled model's reply that begins with the whole text is an echo, rather than a repeat or a fresh start.
fn is_echo(echo: Echo, sent: &str) -> bool {
    match echo {
        Echo::Always => true,
        Echo::Maybe => is_distinct(sent) && Pattern::of(sent).letters.len() == folded(sent).len(),
        Echo::Never => false,
    }
}

/// Whether it may yet be an ellipsis with nothing after it.
fn is_only_dots(text: &str) -> bool {
    matches!(text.trim(), "" | "." | ".." | "..." | "…")
}

/// `None` while it is too early to tell. A quote that ends a line or a clause is talk about the words.
fn after_closing_quote(after: &str, is_over: bool) -> Result<Option<&str>, NotJoined> {
    match after.strip_prefix(is_quote) {
        None if after.is_empty() && !is_over => Ok(None),
        Some(rest) if !rest.starts_with(['\n', '\r', ':', '.']) => Ok(Some(rest)),
        _ => Err(NotJoined),
    }
}

impl Pattern {
    fn of(text: &str) -> Self {
        let mut letters = folded(text);
        letters.truncate(period(&letters));
        Self { letters, matched: 0, read: 0 }
    }

    /// True while `after` may still begin with the pattern. If it does, nobody can tell which copy is new.
    fn may_follow(&mut self, after: &str) -> Result<bool, NotJoined> {
        for (_, letter) in letters(after.get(self.read..).unwrap_or_default()) {
            if !self.letters.get(self.matched..).is_some_and(|rest| rest.starts_with(letter)) {
                return Ok(false);
            }
            self.matched += letter.len_utf8();
            if self.matched == self.letters.len() {
                return Err(NotJoined);
            }
        }
        self.read = after.len();
        Ok(true)
    }
}
