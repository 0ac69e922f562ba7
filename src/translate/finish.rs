//! What a finish reason says. Servers make up their own, so they are known by the words in them.

use super::answer::event::StopReason;

#[rustfmt::skip]
const FAILURE_WORDS: &[&str] = &[
    "abort", "cancel", "crash", "deadline", "disconnect", "error", "exception", "fail", "insufficient", "interrupt",
    "kill", "malformed", "overload", "rate_limit", "reset", "throttl", "timed_out", "timed out", "timeout",
    "unavailable", "upstream",
];

/// The first row with a word in the reason decides.
#[rustfmt::skip]
const STOP_WORDS: &[(&[&str], StopReason)] = &[
    (&["block", "filter", "guardrail", "prohibited", "recitation", "refusal", "safety", "sensitive"], StopReason::Filtered),
    (&["incomplete", "length", "limit", "max"], StopReason::Length),
    (&["complete", "done", "end", "eos", "finish", "function", "none", "normal", "null", "stop", "success", "tool"], StopReason::End),
];
/// Longer text is no label, and is not searched.
const LONGEST_REASON: usize = 128;

fn label(reason: &str) -> String {
    reason.get(..reason.floor_char_boundary(LONGEST_REASON)).unwrap_or_default().to_ascii_lowercase()
}

/// What nearly every answer ends with, so that it need not be searched.
fn is_usual_end(reason: &str) -> bool {
    matches!(reason, "stop" | "tool_calls" | "end_turn" | "tool_use")
}

pub(crate) fn reports_failure(reason: &str) -> bool {
    if is_usual_end(reason) {
        return false;
    }
    let reason = label(reason);
    FAILURE_WORDS.iter().any(|word| reason.contains(word))
}

/// For a client that will not see the reason itself. An unknown one may mean a cut answer, which must not look whole.
pub(crate) fn stop_reason(reason: &str) -> StopReason {
    if is_usual_end(reason) {
        return StopReason::End;
    }
    let reason = label(reason);
    let row = STOP_WORDS.iter().find(|(words, _)| words.iter().any(|word| reason.contains(word)));
    row.map_or(StopReason::Length, |(_, stop)| *stop)
}
