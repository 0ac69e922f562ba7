//! What a simulated provider sends, and when.

use fusebox::syntax::message::{Reply, pair};
use serde_json::{Value, json};

use super::stream::{Part, reply_parts};

pub const ANSWER: &str = "alpha beta gamma delta epsilon zeta eta theta";

/// The prices in the simulation's configuration, in billionths of a dollar.
pub const PRICES: (u64, u64) = (1_000, 2_000);
const PROMPT_TOKENS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conduct {
    Answers,
    /// With an error status, for which it charges nothing.
    Refuses,
    /// With a reset, an early end or silence.
    BreaksOff,
}

pub struct Script {
    /// Each with the time since the one before. A script that lacks an ending hangs.
    pub parts: Vec<(u64, Part)>,
    /// What the provider charges once it has sent them all.
    pub cost: u64,
}

pub fn script(request: &Value, conduct: Conduct, rng: &mut fastrand::Rng) -> Script {
    // Asked to continue, it starts again.
    let mut parts = answer(request, ANSWER, &usage(ANSWER));
    match conduct {
        Conduct::Answers => {}
        Conduct::Refuses => {
            let status = rng.choice([500, 500, 500, 500, 429, 429, 400]).unwrap();
            let headers = (status == 429).then(|| pair("retry-after", "1")).into_iter().collect();
            parts = reply_parts(Reply { status, headers, body: "{}".into() });
        }
        Conduct::BreaksOff => {
            // Short of the finish, so that the answer is never whole.
            parts.truncate(rng.usize(..parts.len() - 2));
            let clean_end = if parts.is_empty() { Part::Reset } else { END };
            parts.extend(rng.choice([Some(Part::Reset), Some(clean_end), None]).flatten());
        }
    }
    let first_wait = if rng.u8(..8) == 0 { rng.u64(..900) } else { rng.u64(..60) };
    let waits = [first_wait].into_iter().chain(std::iter::repeat_with(|| rng.u64(..20)));
    let cost = if conduct == Conduct::Answers { PROMPT_TOKENS * PRICES.0 + tokens(ANSWER) * PRICES.1 } else { 0 };
    Script { parts: waits.zip(parts).collect(), cost }
}

pub fn answer(request: &Value, text: &str, usage: &Value) -> Vec<Part> {
    if request["stream"] == true { stream(text, usage) } else { whole(text, usage) }
}

const END: Part = Part::Body(Vec::new(), true);

fn tokens(text: &str) -> u64 {
    text.split(' ').count() as u64
}

fn usage(text: &str) -> Value {
    json!({"prompt_tokens": PROMPT_TOKENS, "completion_tokens": tokens(text)})
}

fn head(content_type: &str) -> Part {
    Part::Head(vec![pair(":status", "200"), pair("content-type", content_type)])
}

fn piece(text: String) -> Part {
    Part::Body(text.into(), false)
}

fn whole(text: &str, usage: &Value) -> Vec<Part> {
    let body = json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage});
    let mut first = body.to_string();
    let second = first.split_off(first.len() / 2);
    vec![head("application/json"), piece(first), piece(second), END]
}

fn stream(text: &str, usage: &Value) -> Vec<Part> {
    let event = |choice: Value| format!("data: {}\n\n", json!({"id": "c", "choices": [choice]}));
    let words = text.split_inclusive(' ').map(|word| event(json!({"index": 0, "delta": {"content": word}})));
    let opener = event(json!({"index": 0, "delta": {"role": "assistant"}}));
    let finish = event(json!({"index": 0, "delta": {}, "finish_reason": "stop"}));
    let ending = format!("{finish}data: {}\n\ndata: [DONE]\n\n", json!({"choices": [], "usage": usage}));
    let pieces = [opener].into_iter().chain(words).chain([ending]).map(piece);
    [head("text/event-stream")].into_iter().chain(pieces).chain([END]).collect()
}

/// The text of a whole reply or of a stream, if it claims to be complete.
pub fn complete_text(body: &[u8]) -> Option<String> {
    let body = str::from_utf8(body).ok()?;
    if let Ok(whole) = serde_json::from_str::<Value>(body) {
        return whole.pointer("/choices/0/message/content")?.as_str().map(str::to_owned);
    }
    let events =
        body.strip_suffix("data: [DONE]\n\n")?.split_terminator("\n\n").filter(|event| !event.starts_with(':'));
    let text = |event: &str| {
        let chunk: Value = serde_json::from_str(event.strip_prefix("data: ")?).ok()?;
        Some(chunk.pointer("/choices/0/delta/content").and_then(Value::as_str).unwrap_or("").to_owned())
    };
    events.map(text).collect()
}
