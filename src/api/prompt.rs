//! What can be told from a prompt without a tokenizer: its rough size, and the conversation that it belongs to.

use memchr::{memchr, memchr_iter};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::provider::usage::tokens_in;
use crate::syntax::body::JsonBody;
use crate::syntax::json::Json;

/// About what providers charge for one image. Its size in base64 says nothing about that.
const TOKENS_PER_ATTACHMENT: u64 = 1000;
const SHORTEST_ATTACHMENT: usize = 256;
#[rustfmt::skip]
const PROMPT_FIELDS: [&str; 11] = [
    "messages", "contents", "system", "input", "instructions", "prompt", "suffix", "tools", "functions", "query",
    "documents",
];
const BINARY_FIELDS: [&str; 7] =
    ["data", "file_data", "images", "result", "encrypted_content", "signature", "thoughtSignature"];

pub(crate) fn estimated_tokens(body: &JsonBody) -> u64 {
    PROMPT_FIELDS.iter().map(|name| tokens_of(body.field(name))).sum::<u64>().max(1)
}

/// Keys count as text, which stands in for the tokens that frame each message.
fn tokens_of(value: Json) -> u64 {
    let bytes = value.raw().as_bytes();
    if value.is_array() && value.is_set() && memchr(b'"', bytes).is_none() {
        // The prompt is already a list of token numbers.
        return memchr_iter(b',', bytes).count() as u64 + 1;
    }
    let mut text_bytes = 0;
    let mut attachments = 0;
    let mut key = "";
    for text in value.strings() {
        if is_attachment(key, text) {
            attachments += 1;
        } else {
            text_bytes += text.len() as u64;
            key = text;
        }
    }
    tokens_in(text_bytes) + attachments * TOKENS_PER_ATTACHMENT
}

pub(super) fn is_attachment(key: &str, text: &str) -> bool {
    let Some(start) = text.get(..SHORTEST_ATTACHMENT) else { return false };
    let is_binary_field = BINARY_FIELDS.contains(&key);
    let is_data_url = start.starts_with("data:") && start.contains(";base64,");
    (is_data_url && (is_binary_field || key.ends_with("url"))) || (is_binary_field && !start.contains(' '))
}

pub(crate) fn conversation_key(body: &JsonBody) -> u64 {
    let conversation = body.field("conversation");
    let named = [body.field("prompt_cache_key"), conversation.get("id"), conversation];
    if let Some(name) = named.iter().find(|name| name.string_len() > 0) {
        return xxh3_64(name.text().as_bytes());
    }
    let mut hash = Xxh3Default::new();
    let system = body.field("system");
    add_content(&mut hash, system.get("parts").or(system).or(body.field("instructions")));
    let turns = ["messages", "contents", "input", "prompt"]
        .map(|name| body.field(name))
        .into_iter()
        .fold(Json::default(), Json::or);
    if turns.is_string() {
        add_content(&mut hash, turns);
    }
    turns.any(|turn| {
        let [role, content, parts] = turn.pick(["role", "content", "parts"]);
        add_content(&mut hash, if turn.is_object() { content.or(parts) } else { turn });
        role.is("user") || !turn.is_object()
    });
    hash.digest()
}

/// A string and a single text block hash alike: clients turn one into the other to put a cache mark on it.
fn add_content(hash: &mut Xxh3Default, content: Json) {
    let mut add = |text: &str| {
        hash.update(text.as_bytes());
        hash.update(&[0xff]);
    };
    if let Some(text) = content.string() {
        add(&text);
    }
    content.each(|part| {
        let [text, image, source, file, audio, url] =
            part.pick(["text", "image_url", "source", "file", "input_audio", "file_url"]);
        match text.string() {
            Some(text) => add(&text),
            None => image.or(source).or(file).or(audio).or(url).strings().for_each(&mut add),
        }
    });
}
