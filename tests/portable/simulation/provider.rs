//! What a simulated provider sends, and when.

use serde_json::{Value, json};

pub const ANSWER: &str = "alpha beta gamma delta epsilon zeta eta theta";

#[derive(Clone)]
pub enum Signal {
    Head { status: u16, headers: Vec<(&'static str, &'static str)> },
    Piece(String),
    End,
    Reset,
}

/// Signals, each with the time since the one before. A script that lacks an ending hangs.
pub fn script(request: &Value, fails: bool, rng: &mut fastrand::Rng) -> Vec<(u64, Signal)> {
    let streams = request["stream"] == true;
    let said = request["messages"].get(1).and_then(|turn| turn["content"].as_str()).unwrap_or("");
    let text = ANSWER.strip_prefix(said).unwrap_or(ANSWER);
    let mut signals = if streams { stream(text) } else { whole(text) };
    let refusal = |status, headers| vec![Signal::Head { status, headers }, Signal::Piece("{}".into()), Signal::End];
    match if fails { rng.u8(..24) } else { u8::MAX } {
        0..4 => signals = refusal(500, vec![]),
        4..6 => signals = refusal(429, vec![("retry-after", "1")]),
        6 => signals = refusal(400, vec![]),
        7..24 => {
            // Short of the finish, so that the answer is never whole.
            signals.truncate(rng.usize(..signals.len() - 2));
            let clean_end = if signals.is_empty() { Signal::Reset } else { Signal::End };
            signals.extend(rng.choice([Some(Signal::Reset), Some(clean_end), None]).flatten());
        }
        _ => {}
    }
    let first_wait = if rng.u8(..8) == 0 { rng.u64(..900) } else { rng.u64(..60) };
    let waits = [first_wait].into_iter().chain(std::iter::repeat_with(|| rng.u64(..20)));
    waits.zip(signals).collect()
}

fn usage(text: &str) -> Value {
    json!({"prompt_tokens": 10, "completion_tokens": text.split(' ').count()})
}

fn head(content_type: &'static str) -> Signal {
    Signal::Head { status: 200, headers: vec![("content-type", content_type)] }
}

fn whole(text: &str) -> Vec<Signal> {
    let body = json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage(text)});
    let mut first = body.to_string();
    let second = first.split_off(first.len() / 2);
    vec![head("application/json"), Signal::Piece(first), Signal::Piece(second), Signal::End]
}

fn stream(text: &str) -> Vec<Signal> {
    let event = |choice: Value| format!("data: {}\n\n", json!({"id": "c", "choices": [choice]}));
    let words = text.split_inclusive(' ').map(|word| event(json!({"index": 0, "delta": {"content": word}})));
    let opener = event(json!({"index": 0, "delta": {"role": "assistant"}}));
    let finish = event(json!({"index": 0, "delta": {}, "finish_reason": "stop"}));
    let ending = format!("{finish}data: {}\n\ndata: [DONE]\n\n", json!({"choices": [], "usage": usage(text)}));
    let pieces = [opener].into_iter().chain(words).chain([ending]).map(Signal::Piece);
    [head("text/event-stream")].into_iter().chain(pieces).chain([Signal::End]).collect()
}

/// The text of a whole reply or of a stream, if it claims to be complete.
pub fn complete_text(body: &[u8]) -> Option<String> {
    let body = str::from_utf8(body).ok()?;
    if let Ok(whole) = serde_json::from_str::<Value>(body) {
        return whole.pointer("/choices/0/message/content")?.as_str().map(str::to_owned);
    }
    let events = body.strip_suffix("data: [DONE]\n\n")?.split_terminator("\n\n");
    let text = |event: &str| {
        let chunk: Value = serde_json::from_str(event.strip_prefix("data: ")?).ok()?;
        Some(chunk.pointer("/choices/0/delta/content").and_then(Value::as_str).unwrap_or("").to_owned())
    };
    events.map(text).collect()
}
