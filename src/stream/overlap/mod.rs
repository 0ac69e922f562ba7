//! Joins two models' text so that the client reads nothing twice. Time is linear in the text.

mod trimmer;

pub(crate) use self::trimmer::Trimmer;
use crate::translate::resume::{ResumeMethod, last_words};

/// Shorter repeats may be chance, or meant.
const SHORTEST_OVERLAP: usize = 12;
const SHORTEST_OVERLAP_OF_WORDS: usize = 7;
/// This much in common with the beginning shows that a model has started again.
const SHORTEST_RESTART: usize = 24;
const LONGEST_REPEATED_LINE_START: usize = 80;
const LONGEST_PREAMBLE: usize = 200;

/// What counts as a repeat although it is shorter than a phrase. An instructed model was told to repeat itself.
#[derive(Clone, Copy)]
enum ShortRepeat {
    None,
    WholeWord,
    /// With no space on either side of the cut, the word would run into itself.
    StartOfAWord,
}

/// Whether the text is empty, or ends with a whole sentence or a closed block of code.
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

/// What to send after `sent`, given that the second model wrote `written`.
fn unseen(sent: &str, written: &str, method: ResumeMethod) -> String {
    let space_sent = sent.get(sent.trim_end().len()..).unwrap_or_default();
    if let Some(new) = after_repeat(sent, written, method) {
        return after_common_start(new, space_sent).to_owned();
    }
    let doubles_space = match method {
        ResumeMethod::TrimmedPrefill => true,
        // A second line break may be a new paragraph.
        ResumeMethod::Instruct => space_sent != "\n",
        ResumeMethod::Prefill => space_sent == " ",
    };
    let new = if doubles_space { after_common_start(written, space_sent) } else { written };
    let space = if method == ResumeMethod::Instruct && lacks_space(sent, new) { " " } else { "" };
    format!("{space}{new}")
}

fn after_common_start<'a>(text: &'a str, other: &str) -> &'a str {
    let common = text.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(letter, _)| letter.len_utf8());
    text.get(common.sum::<usize>()..).unwrap_or_default()
}

/// What follows the part of `written` that the client has, if it starts with such a part.
fn after_repeat<'a>(sent: &str, written: &'a str, method: ResumeMethod) -> Option<&'a str> {
    let old = sent.trim();
    let new = written.trim_start();
    if old.is_empty() {
        return None;
    }
    let around_cut = [sent.get(sent.trim_end().len()..), written.strip_suffix(new)].map(Option::unwrap_or_default);
    let short_repeat = match (method, around_cut) {
        (ResumeMethod::Instruct, ["", ""]) => ShortRepeat::StartOfAWord,
        // Two lines of code may well be alike.
        (ResumeMethod::Instruct, spaces) if !spaces.iter().any(|space| space.contains('\n')) => ShortRepeat::WholeWord,
        _ => ShortRepeat::None,
    };
    let from_the_start = || new.strip_prefix(old).filter(|_| written.len() == new.len() || is_phrase(old));
    let as_instructed =
        || new.strip_prefix(last_words(old)).filter(|_| method == ResumeMethod::Instruct && is_phrase(old));
    // A model that was given the text as its own has no reason to repeat a line, unless the line belongs there twice.
    let may_overlap = method == ResumeMethod::Instruct || !sent.trim_end_matches(' ').ends_with('\n');
    from_the_start()
        .or_else(|| after_overlap(old, new, short_repeat).filter(|_| may_overlap))
        .or_else(as_instructed)
        .or_else(|| after_restart(sent, new))
        .or_else(|| after_preamble(last_words(old), new).filter(|_| method == ResumeMethod::Instruct))
}

/// The words that were asked for may come after a remark, dots, a quote or a code fence, and with a capital.
fn after_preamble<'a>(words: &str, new: &'a str) -> Option<&'a str> {
    let mut letters = words.chars();
    let first = letters.next()?;
    let others = letters.as_str();
    let (before, after) = new.split_once(others).filter(|_| others.len() >= SHORTEST_OVERLAP && is_phrase(others))?;
    let preamble = before.strip_suffix(|letter: char| letter.to_lowercase().eq(first.to_lowercase()))?;
    let unquoted = after.strip_prefix(['"', '”']).filter(|_| preamble.ends_with(['"', '“']));
    (preamble.len() <= LONGEST_PREAMBLE).then_some(unquoted.unwrap_or(after))
}

fn is_phrase(text: &str) -> bool {
    let shortest = if text.contains(char::is_whitespace) { SHORTEST_OVERLAP_OF_WORDS } else { SHORTEST_OVERLAP };
    text.len() >= shortest && text.contains(char::is_alphanumeric)
}

fn after_overlap<'a>(old: &str, new: &'a str, short_repeat: ShortRepeat) -> Option<&'a str> {
    let (length, periodic) = longest_overlap(old.as_bytes(), new.as_bytes());
    let (overlap, after) = new.split_at_checked(length)?;
    let starts_a_word = !old.strip_suffix(overlap)?.ends_with(char::is_alphanumeric);
    let is_word = starts_a_word && length > 1 && overlap.starts_with(char::is_alphabetic);
    let repeats_a_word = match short_repeat {
        ShortRepeat::None => false,
        ShortRepeat::WholeWord => is_word && !periodic && !after.starts_with(char::is_alphanumeric),
        ShortRepeat::StartOfAWord => is_word,
    };
    // A run such as "0, 0, 0, " overlaps with its own continuation.
    (repeats_a_word || (is_phrase(overlap) && !periodic)).then_some(after)
}

/// The longest end of `old` that `new` starts with, by Knuth-Morris-Pratt, and whether that is one pattern repeated.
fn longest_overlap(old: &[u8], new: &[u8]) -> (usize, bool) {
    let most = old.len().min(new.len());
    let pattern = new.get(..most).unwrap_or_default();
    let border = |borders: &[usize], length: usize| length.checked_sub(1).and_then(|at| borders.get(at).copied());
    let step = |borders: &[usize], mut matched: usize, byte: &u8| loop {
        if pattern.get(matched) == Some(byte) {
            return matched + 1;
        }
        let Some(shorter) = border(borders, matched) else { return 0 };
        matched = shorter;
    };
    let mut borders = vec![0];
    for byte in pattern.iter().skip(1) {
        borders.push(step(&borders, borders.last().copied().unwrap_or(0), byte));
    }
    let length = old.iter().skip(old.len() - most).fold(0, |matched, byte| step(&borders, matched, byte));
    let repeated = border(&borders, length).unwrap_or(0);
    // The last repeat lacks its separator, so "ha ha" counts.
    (length, repeated > 0 && repeated * 2 + 2 >= length)
}

/// A model that starts again may open with a remark, or drift from the first one's wording.
fn after_restart<'a>(sent: &str, new: &'a str) -> Option<&'a str> {
    let old = sent.trim();
    if old.len() < SHORTEST_RESTART {
        return None;
    }
    if let Some((_, after)) = new.split_once(old).filter(|(preamble, _)| preamble.len() <= LONGEST_PREAMBLE) {
        return Some(after);
    }
    let after_common = after_common_start(new, old);
    let common = new.strip_suffix(after_common)?;
    // The items of a list may all begin alike.
    let next_item = sent.ends_with('\n') && !common.contains('\n') && common.len() < LONGEST_REPEATED_LINE_START;
    if common.len() < SHORTEST_RESTART || next_item || old.matches(common).nth(1).is_some() {
        return None;
    }
    if let Some((_, after)) = new.split_once(last_words(old)) {
        return Some(after);
    }
    let last_word_start = common.rfind(char::is_whitespace).filter(|_| !after_common.is_empty());
    new.get(last_word_start.unwrap_or(common.len())..)
}

/// Only after punctuation in prose is it certain that a space belongs at the cut.
fn lacks_space(sent: &str, new: &str) -> bool {
    let mut ending = sent.chars().rev();
    let needed = match (ending.next(), new.chars().next()) {
        (Some('.' | '!' | '?'), Some(next)) => next.is_uppercase(),
        (Some(',' | ';'), Some(next)) => next.is_ascii_alphabetic(),
        _ => false,
    };
    needed && ending.next().is_some_and(char::is_lowercase) && sent.matches('`').count().is_multiple_of(2)
}
