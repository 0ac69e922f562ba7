//! Finish reasons that report a failure. Servers make up their own, so they are known by the words in them.

const FAILURE_WORDS: [&str; 17] = [
    "abort",
    "cancel",
    "crash",
    "disconnect",
    "error",
    "exception",
    "fail",
    "insufficient",
    "interrupt",
    "kill",
    "malformed",
    "overload",
    "timed_out",
    "timed out",
    "timeout",
    "unavailable",
    "upstream",
];
/// Longer text is no label, and is not searched.
const LONGEST_REASON: usize = 128;

pub fn reports_failure(reason: &str) -> bool {
    let reason = reason.get(..reason.floor_char_boundary(LONGEST_REASON)).unwrap_or_default().to_ascii_lowercase();
    FAILURE_WORDS.iter().any(|word| reason.contains(word))
}
