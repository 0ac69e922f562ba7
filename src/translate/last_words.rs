//! The words by which a continuation shows where it joins a text.

use memchr::memmem;

/// A text shorter than this may begin any reply by chance.
const SHORTEST_DISTINCT_TEXT: usize = 12;
const FEWEST_BYTES: usize = 40;
/// How far back a good first word is looked for.
const LONGEST_LOOK_BACK: usize = 80;
/// A text with no more than this before its last words is asked for whole.
const SHORTEST_HEAD: usize = 20;

/// A text's letters as they are compared, each with its position: without white space, case or kinds of quote.
pub(crate) fn letters(text: &str) -> impl DoubleEndedIterator<Item = (usize, char)> {
    text.char_indices().filter(|(_, letter)| !letter.is_whitespace()).map(|(at, letter)| (at, fold(letter)))
}

fn fold(letter: char) -> char {
    if is_quote(letter) { '"' } else { letter.to_lowercase().next().unwrap_or(letter) }
}

pub(crate) fn is_quote(letter: char) -> bool {
    matches!(letter, '"' | '\'' | '‘' | '’' | '‚' | '“' | '”' | '„' | '«' | '»')
}

pub(crate) fn folded(text: &str) -> String {
    letters(text).map(|(_, letter)| letter).collect()
}

/// Whether a line or a sentence ends with this text, or nothing has begun.
pub(crate) fn is_at_break(text: &str) -> bool {
    let bare = text.trim_end_matches([' ', '\t']);
    bare.is_empty() || bare.ends_with(['\n', '\r', '.', ':', '!', '?', '…', '。', '：', '！', '？'])
}

pub(crate) fn is_distinct(text: &str) -> bool {
    text.trim().len() >= SHORTEST_DISTINCT_TEXT
}

/// The length of the shortest run of letters of which these are nothing but copies. Mostly that is their own.
pub(crate) fn period(letters: &str) -> usize {
    let twice = letters.repeat(2);
    let later = twice.as_bytes().get(1..).and_then(|later| memmem::find(later, letters.as_bytes()));
    later.map_or(letters.len(), |at| at + 1)
}

/// The end of the text, long enough to occur in it only once.
pub(crate) fn last_words(text: &str) -> &str {
    let text = text.trim();
    let whole = folded(text);
    let mut length = FEWEST_BYTES;
    while length + SHORTEST_HEAD < text.len() {
        let words = text.get(start_near(text, text.len() - length)..).unwrap_or(text);
        let wanted = folded(words);
        let is_unique = memmem::find(whole.as_bytes(), wanted.as_bytes()) == Some(whole.len() - wanted.len());
        // A run of one pattern may well go on, and would then look like these words again.
        if is_unique && period(&wanted) == wanted.len() {
            return if text.len() - words.len() > SHORTEST_HEAD { words } else { text };
        }
        length = 2 * words.len().max(length);
    }
    text
}

/// The nearest place at or before `latest` where the words may start, in the middle of a line if there is one.
fn start_near(text: &str, latest: usize) -> usize {
    let ending = last_letter(text);
    let places = || {
        let nearest_first = (latest.saturating_sub(LONGEST_LOOK_BACK)..=latest).rev();
        let splits = nearest_first.filter_map(|at| text.split_at_checked(at));
        splits.filter(|(_, words)| !words.starts_with(char::is_whitespace))
    };
    // New text could well begin with a whole line again, or with one more round of a pattern.
    let is_good = |(head, _): &(&str, &str)| !is_at_break(head) && last_letter(head) != ending;
    let at_word = places().filter(|(head, _)| head.ends_with(char::is_whitespace)).find(is_good);
    let best = at_word.or_else(|| places().find(is_good)).or_else(|| places().next());
    best.map_or_else(|| text.floor_char_boundary(latest), |(head, _)| head.len())
}

fn last_letter(text: &str) -> Option<char> {
    letters(text).next_back().map(|(_, letter)| letter)
}
