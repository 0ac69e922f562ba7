//! How a model is asked to go on with a text that broke off.

pub(crate) const LAST_WORDS_BYTES: usize = 40;
/// Fewer may repeat by chance.
const FEWEST_LAST_WORDS_BYTES: usize = 12;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ResumeMethod {
    #[default]
    Instruct,
    Prefill,
    /// The model did not see the whitespace at the end of the text.
    TrimmedPrefill,
}

/// The end of the text, from the start of a word where there is one.
pub(crate) fn last_words(sent: &str) -> &str {
    let sent = sent.trim();
    let from = sent.len().saturating_sub(LAST_WORDS_BYTES);
    let tail = (from..sent.len()).find_map(|at| sent.get(at..)).unwrap_or_default();
    match tail.split_once(char::is_whitespace) {
        Some((_, words)) if from > 0 && words.len() >= FEWEST_LAST_WORDS_BYTES => words.trim_start(),
        _ => tail,
    }
}

/// Asks a model to go on after `sent`.
pub(crate) fn instruction(sent: &str) -> String {
    // Chat models drop a leading space, so only repeated words show whether the cut fell within a word.
    format!(
        "Your reply was cut off. Continue it from exactly where it stopped, in the same language and format. Do not \
        start again, apologise or comment. Begin by repeating its last words, then go on. They are:\n\n{}",
        last_words(sent)
    )
}
