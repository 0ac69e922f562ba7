//! Trims a continuation as it arrives. Text is held back only for as long as it may still turn out to be a repeat.

use super::{LONGEST_PREAMBLE, SHORTEST_RESTART, could_end_here, unseen};
use crate::translate::resume::{LAST_WORDS_BYTES, ResumeMethod, last_words};

/// Each search reads all the text that was sent, so a continuation gets only this many.
const MOST_SEARCHES: u32 = 64;
/// How an instructed model opens a remark before the words that it was asked to repeat.
const REMARKS: [&str; 12] = [
    "Apolog",
    "Certainly",
    "Continuing",
    "Here is",
    "Here's",
    "I apolog",
    "I'll continue",
    "Of course",
    "Okay,",
    "Sorry",
    "Sure,",
    "Sure!",
];

pub(crate) struct Trimmer {
    sent: String,
    method: ResumeMethod,
    /// `None` once the overlap is known, and text passes as it comes.
    held: Option<String>,
    /// Where the held text occurs in the sent text, and how much of it is known to.
    occurrence: Option<(usize, usize)>,
    searches: u32,
    /// The model began again, and has since drifted from the first one's wording.
    has_drifted: bool,
    /// How much of the held text has been searched for the last words.
    searched: usize,
    has_added: bool,
}

impl Trimmer {
    pub(crate) fn new(sent: &str, method: ResumeMethod) -> Self {
        Self {
            sent: sent.to_owned(),
            method,
            held: Some(String::new()),
            occurrence: Some((0, 0)),
            searches: 0,
            has_drifted: false,
            searched: 0,
            has_added: false,
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.sent.len() + self.held.as_ref().map_or(0, String::len)
    }

    /// Returns the text that the client may have now.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        let Some(mut held) = self.held.take() else { return self.note(piece.to_owned()) };
        held.push_str(piece);
        let must_wait = self.is_repeating(held.trim()) || self.awaits_last_words(held.trim());
        self.held = Some(held);
        if must_wait { String::new() } else { self.flush() }
    }

    /// Decides with what there is.
    pub(crate) fn flush(&mut self) -> String {
        let held = self.held.take_if(|held| !held.is_empty());
        held.map(|held| self.note(unseen(&self.sent, &held, self.method))).unwrap_or_default()
    }

    /// Whether the answer is still cut off if the model stops here. Small models often repeat the last words and stop.
    pub(crate) fn leaves_it_cut(&self) -> bool {
        !self.has_added && (self.method == ResumeMethod::Instruct || !could_end_here(&self.sent))
    }

    fn note(&mut self, text: String) -> String {
        self.has_added |= !text.trim().is_empty();
        text
    }

    /// Whether all of `new` occurs in the sent text, so that it may go on to its end.
    fn is_repeating(&mut self, new: &str) -> bool {
        let Some((at, matched)) = self.occurrence.take() else { return false };
        let old = self.sent.trim();
        let goes_on = old.get(at + matched..).zip(new.get(matched..)).is_some_and(|(old, new)| old.starts_with(new));
        let could_start = |at: &usize| {
            let is_in_a_word =
                old.get(..*at).is_some_and(|before| before.ends_with(|it: char| it.is_ascii_alphanumeric()));
            !is_in_a_word || old.len() - at <= LAST_WORDS_BYTES
        };
        self.searches += u32::from(!goes_on);
        let search = || old.match_indices(new).map(|(at, _)| at).find(could_start);
        let found = if goes_on { Some(at) } else { (self.searches <= MOST_SEARCHES).then(search).flatten() };
        self.occurrence = found.map(|at| (at, new.len()));
        let repeated_start = || old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
        self.has_drifted = found.is_none() && (SHORTEST_RESTART..old.len()).contains(&repeated_start());
        found.is_some()
    }

    /// After a drift or a remark, only the last words show where the new text begins.
    fn awaits_last_words(&mut self, new: &str) -> bool {
        let words = last_words(&self.sent);
        let longest = match self.has_drifted {
            true => self.sent.len() + LONGEST_PREAMBLE,
            false if self.method == ResumeMethod::Instruct && may_be_preamble(new, words) => {
                LONGEST_PREAMBLE + words.len()
            }
            false => return false,
        };
        // The first letter may have become a capital, and a quote that follows the words has to be seen too.
        let tail = words.get(words.ceil_char_boundary(1)..).unwrap_or_default();
        let from =
            new.floor_char_boundary(std::mem::replace(&mut self.searched, new.len()).saturating_sub(words.len()));
        let has_passed =
            new.get(from..).and_then(|new| new.split_once(tail)).is_some_and(|(_, after)| !after.is_empty());
        !has_passed && new.len() <= longest
    }
}

/// Whether the last words may yet come: after a remark, dots, a quote or a code fence, or with a capital.
fn may_be_preamble(new: &str, last_words: &str) -> bool {
    let is_remark = |remark: &&str| new.starts_with(remark) || (remark.starts_with(new) && new.len() > 1);
    let unfenced = new.strip_prefix("```").map_or(new, |fenced| fenced.split_once('\n').unwrap_or_default().1);
    let bare = unfenced.trim_start_matches(['"', '“', '`', '.', '…', ' ']);
    REMARKS.iter().any(is_remark)
        || (bare.len() <= last_words.len() && last_words.to_lowercase().starts_with(&bare.to_lowercase()))
}
