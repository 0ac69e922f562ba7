//! What a reply may have before the last words. It is discarded, so it must be something that cannot be new text.

use std::ops::Range;

use super::{LONGEST_REMARK, NotJoined};
use crate::syntax::brackets::Brackets;
use crate::translate::last_words::{folded, is_at_break, is_distinct, is_quote, letters};

const LONGEST_WORD: usize = 24;
const LONGEST_BRIEF_REMARK: usize = 80;
const FENCE: &str = "```";

#[derive(Clone, Copy)]
pub(super) struct LeadIn {
    /// It opens a quote, which has to close after the words.
    pub is_quoted: bool,
    has_remark: bool,
    /// The reply begins at the start of an earlier line or sentence.
    repeats_more: bool,
}

impl LeadIn {
    pub(super) const PLAIN: Self = Self { is_quoted: false, has_remark: false, repeats_more: false };

    /// Whether the reply can be trusted if it goes on with this white space after the words.
    pub(super) fn allows(self, space: &str, is_cut_at_break: bool) -> bool {
        let ends_line = space.contains('\n');
        // A whole line or sentence may be meant twice.
        let may_be_new = self.repeats_more && (is_cut_at_break || ends_line);
        // Words on a line of their own after a remark are only being quoted.
        let may_be_quoted = self.has_remark && ends_line && !is_cut_at_break;
        !may_be_new && !may_be_quoted
    }
}

/// `found` is where `written` has the last `words_len` letters of `sent`.
pub(super) fn read(
    sent: &str,
    words_len: usize,
    written: &str,
    found: &Range<usize>,
    is_json: bool,
) -> Result<LeadIn, NotJoined> {
    let words_start = letters(sent).nth_back(words_len.saturating_sub(1)).map_or(0, |(at, _)| at);
    let head = sent.get(..words_start).unwrap_or_default();
    let before = written.get(..found.start).unwrap_or_default();
    let may_open_fence = is_json || !sent.matches(FENCE).count().is_multiple_of(2);
    let opening = |length: usize| read_opening(before.get(..length).unwrap_or_default(), may_open_fence);

    // Each place at which the reply may have begun to copy the text, from the nearest.
    let copied = || {
        let pairs = letters(head).rev().zip(letters(before).rev());
        pairs.take_while(|((_, old), (_, new))| old == new).map(|((old, _), (new, _))| (old, new))
    };
    let starts_line = |old: &usize| head.get(..*old).is_some_and(is_at_break);
    let (old, new) = copied().last().unwrap_or((head.len(), before.len()));
    let (old_head, new_head) = (head.get(..old).unwrap_or_default(), before.get(..new).unwrap_or_default());

    let is_faithful = |old: usize, new: usize| {
        let copy = written.get(new..found.end).unwrap_or_default();
        let words = |text: &str| text.split_whitespace().count();
        if is_json { is_same_json(sent, old, copy) } else { is_distinct(sent) || words(sent) == words(copy) }
    };

    if old_head.trim().is_empty() {
        let opening = opening(new).filter(|opening| match opening.kind {
            Kind::Blank => true,
            Kind::Marks => is_distinct(sent),
            Kind::Remark => is_distinct(sent) && introduces_restart(new_head, sent),
        });
        return opening.map(Opening::lead_in).filter(|_| is_faithful(old, new)).ok_or(NotJoined);
    }
    if !is_json && differ_by_one_word(old_head, new_head, head.len() - old) {
        return Ok(LeadIn::PLAIN);
    }
    let line_start = copied().filter(|(old, _)| starts_line(old)).last();
    // After a remark, a line that comes again may be new text, as in a list whose items begin alike.
    let from_line = line_start.and_then(|(_, new)| opening(new)).filter(|it| !matches!(it.kind, Kind::Remark));
    let from_line = from_line.map(|it| LeadIn { repeats_more: true, ..it.lead_in() });
    from_line
        .or_else(|| opening(before.len()).map(Opening::lead_in))
        .filter(|_| is_faithful(words_start, found.start))
        .ok_or(NotJoined)
}

/// Whether `copy` is the JSON from `start` on, but for white space between its values. In a string, every byte counts.
fn is_same_json(json: &str, start: usize, copy: &str) -> bool {
    let (before, original) = json.split_at_checked(start).unwrap_or_default();
    let compact = |text: &str| {
        let mut brackets = Brackets::of(before);
        let is_kept = |letter: &char| {
            brackets.follow(letter.encode_utf8(&mut [0; 4]));
            brackets.is_in_string() || !letter.is_whitespace()
        };
        text.trim().chars().filter(is_kept).collect::<String>()
    };
    compact(original) == compact(copy)
}

/// Whether a remark cannot be part of an answer that comes back to its own first words later on.
fn introduces_restart(remark: &str, sent: &str) -> bool {
    let (old, new) = (folded(sent), folded(remark));
    let halves = old.split_at(old.floor_char_boundary(old.len() / 2));
    let is_other_start = new.contains(halves.0) || new.contains(halves.1);
    let is_brief = remark.len() <= LONGEST_BRIEF_REMARK && !is_at_break(sent);
    !is_other_start && (is_brief || remark.trim_end().ends_with([':', '：']))
}

#[derive(Clone, Copy)]
struct Opening {
    kind: Kind,
    is_quoted: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Blank,
    /// Dots, a quote or a code fence.
    Marks,
    Remark,
}

impl Opening {
    fn lead_in(self) -> LeadIn {
        LeadIn { is_quoted: self.is_quoted, has_remark: matches!(self.kind, Kind::Remark), ..LeadIn::PLAIN }
    }
}

/// `None` unless the text only introduces what follows it.
fn read_opening(text: &str, may_open_fence: bool) -> Option<Opening> {
    if text.trim().is_empty() {
        return Some(Opening { kind: Kind::Blank, is_quoted: false });
    }
    let undotted = without_dots(text);
    let unquoted = undotted.strip_suffix(is_quote);
    let mut remark = unquoted.map_or(undotted, without_dots);
    if let Some((before, language)) = remark.split_once(FENCE) {
        let is_opening_line = language.contains('\n') && language.trim().chars().all(char::is_alphanumeric);
        remark = (may_open_fence && is_opening_line).then_some(before)?;
    }
    let is_remark = remark.len() <= LONGEST_REMARK
        && remark.trim_start().starts_with(|first: char| first.is_alphabetic() && !first.is_lowercase())
        && is_at_break(remark);
    let kind = if remark.trim().is_empty() { Kind::Marks } else { is_remark.then_some(Kind::Remark)? };
    Some(Opening { kind, is_quoted: unquoted.is_some() })
}

/// Without dots at its end that stand by themselves.
fn without_dots(text: &str) -> &str {
    let spaced = text.trim_end_matches(' ');
    let rest = spaced.strip_suffix("...").or_else(|| spaced.strip_suffix('…'));
    rest.filter(|rest| !rest.ends_with(char::is_alphanumeric)).unwrap_or(text)
}

/// Whether two beginnings are the same but for one word at their end. `common_end` more bytes follow in both. Rows and
/// lines of code that differ in a number or a sign are new text.
fn differ_by_one_word(old: &str, new: &str, common_end: usize) -> bool {
    let common = letters(old).zip(letters(new)).take_while(|((_, old), (_, new))| old == new).count();
    let changed = |text: &'_ str| {
        let rest = letters(text).nth(common).and_then(|(at, _)| text.get(at..)).unwrap_or_default().trim_end();
        (rest.len() <= LONGEST_WORD && rest.chars().all(char::is_alphabetic)).then_some(rest.len())
    };
    // A reply that goes on in mid-sentence does not begin as the text does.
    let is_capital = |text: &str| text.trim_start().chars().next().map(char::is_uppercase);
    is_capital(old) == is_capital(new)
        && changed(old).zip(changed(new)).is_some_and(|(old, new)| old.max(new) <= common + common_end)
}
