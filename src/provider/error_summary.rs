//! What a provider said about a call, cut down to what an operator may be shown.

use super::error::ProviderError;
use crate::syntax::http::{Headers, header, is_compressed};

const LONGEST_MESSAGE: usize = 300;
/// Keys are looked for in this much, so that one which crosses the cut is found too.
const READ_CHARS: usize = 4 * LONGEST_MESSAGE;
/// A web page may have this much before its title.
const READ_BYTES: usize = 8 << 10;
const LONGEST_CODE: usize = 64;
const LONGEST_ID: usize = 128;
const ID_HEADERS: [&str; 5] =
    ["request-id", "x-request-id", "x-amzn-requestid", "apim-request-id", "mistral-correlation-id"];
const REDACTED: &str = "[redacted]";

#[derive(Clone, Default)]
pub(crate) struct ErrorSummary {
    pub code: Option<String>,
    pub message: Option<String>,
}

impl ErrorSummary {
    /// `redact` takes the keys that the gateway knows out of a text.
    pub(crate) fn read(status: u16, headers: &Headers, body: &[u8], redact: impl Fn(String) -> String) -> Self {
        if is_compressed(headers) {
            return Self::default();
        }
        let error = ProviderError::read(status, body);
        let plain = || without_markup(&String::from_utf8_lossy(body.get(..READ_BYTES).unwrap_or(body)));
        let words = error.words().or_else(|| (!error.is_json).then(plain)).unwrap_or_default();
        let words = redact(words.chars().take(READ_CHARS).collect());
        let sets_direction = |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let words: Vec<_> = words
            .split(|it: char| it.is_whitespace() || it.is_control() || sets_direction(it))
            .filter(|it| !it.is_empty())
            .collect();
        let words = words
            .into_iter()
            .map(|word| if looks_like_key(word) { REDACTED } else { word })
            .collect::<Vec<_>>()
            .join(" ");
        let cut = if words.chars().count() > LONGEST_MESSAGE { "…" } else { "" };
        let message: String = words.chars().take(LONGEST_MESSAGE).chain(cut.chars()).collect();
        let is_label = |code: &&String| {
            (1..=LONGEST_CODE).contains(&code.len())
                && code.starts_with(|first: char| first.is_ascii_alphabetic())
                && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
                && !looks_like_key(code)
        };
        let code = error.codes.iter().find(is_label).cloned().map(redact);
        Self { code, message: Some(message).filter(|message| !message.is_empty()) }
    }
}

/// A proxy's error is often a web page. Its title says what is wrong, and otherwise its text does.
fn without_markup(body: &str) -> String {
    if !body.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).starts_with('<') {
        return body.to_owned();
    }
    let mut texts = Vec::new();
    for (tag, text) in body.split('<').filter_map(|piece| piece.split_once('>')) {
        match tag.split_whitespace().next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "title" if !text.trim().is_empty() => return text.to_owned(),
            "style" | "script" => {}
            _ => texts.push(text),
        }
    }
    texts.join(" ")
}

/// For keys that the gateway does not know: a user's own in a prompt, or one that the provider has half masked.
fn looks_like_key(word: &str) -> bool {
    let has_prefix = word
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '-')
        .any(|part| part.starts_with("sk-") || part.starts_with("AIza"));
    let is_random = |run: &str| run.len() >= 20 && run.contains(|it: char| it.is_ascii_digit());
    has_prefix || word.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random)
}

/// The id under which the provider's support knows a call.
pub(crate) fn provider_request_id(headers: &Headers) -> Option<&str> {
    let id = ID_HEADERS.iter().find_map(|name| header(headers, name))?;
    str::from_utf8(id).ok().filter(|id| (1..=LONGEST_ID).contains(&id.len()))
}
