//! The wire formats. Bodies are written after the providers' documentation and SDKs; none was recorded.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::string_slice)]

mod billing;
mod bodies;
mod clouds;
mod failures;
mod forwarder;
mod gate;
mod hints;
mod kinds;
mod requests;
mod resp;
mod resume;
mod splicing;
mod streams;
mod translation;
mod usage;

use std::sync::Arc;

use fusebox::api::protocol::usage::Usage;
use fusebox::api::request::Request;
use fusebox::config::{Api, Config, Target};
use fusebox::provider::failure::Failure;
use fusebox::stream::compat::{Forwarder, judge};
use fusebox::stream::decoder::{Flow, Verdict};
use fusebox::syntax::http::Headers;
use serde_json::{Value, json};

/// 2027-01-15T08:00:00Z
const NOW: u64 = 1_800_000_000_000;

pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    base
}

/// A target with the model `m`, and with these keys for its provider and for itself.
fn target_with(provider: Value, target: Value) -> Arc<Target> {
    let config = json!({
        "providers": {"p": merged(json!({"base_url": "https://llm.example/v1"}), provider)},
        "targets": {"t": merged(json!({"provider": "p", "model": "m"}), target)},
        "routes": {"*": {"targets": ["t"]}},
    });
    Arc::clone(&Config::parse(config.to_string().as_bytes()).unwrap().targets["t"])
}

fn target(kind: &str) -> Arc<Target> {
    target_with(json!({"kind": kind}), Value::Null)
}

fn parse(api: Api, body: &str) -> Request {
    Request::parse(api, body.into()).unwrap()
}

/// The smallest request to an API, with more fields.
fn request(api: Api, more: Value) -> Request {
    let prompt = match api {
        Api::Chat | Api::Messages => json!({"model": "any", "messages": [{"role": "user", "content": "Hello"}]}),
        Api::Completions => json!({"model": "any", "prompt": "Hello"}),
        Api::Embeddings | Api::Responses => json!({"model": "any", "input": "Hello"}),
    };
    parse(api, &merged(prompt, more).to_string())
}

fn stream_request(api: Api) -> Request {
    request(api, json!({"stream": true, "stream_options": {"include_usage": true}}))
}

fn headers(pairs: &[(&str, &str)]) -> Headers {
    pairs.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
}

fn json_of(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn verdict(api: Api, status: u16, pairs: &[(&str, &str)], body: impl AsRef<[u8]>) -> Verdict {
    judge(&request(api, Value::Null), &target("compatible").provider, status, &headers(pairs), body.as_ref(), NOW)
}

fn failure(status: u16, pairs: &[(&str, &str)], body: impl AsRef<[u8]>) -> Failure {
    match verdict(Api::Chat, status, pairs, body) {
        Verdict::Failed(failure) => failure,
        Verdict::Answer(_) => panic!("it was taken for an answer"),
    }
}

fn tokens(input: u64, cached_input: u64, cache_write: u64, output: u64) -> Usage {
    Usage { input, cached_input, cache_write, output, estimated: false }
}

/// A millionth of a dollar for every token.
fn price(usage: &Usage) -> Option<u64> {
    Some(usage.total() * 1000)
}

/// A forwarder, and all that it has let through.
struct Client {
    forwarder: Forwarder,
    target: Arc<Target>,
    received: Vec<u8>,
}

impl Client {
    fn new(request: &Request) -> Self {
        Self::at(target("compatible"), request)
    }

    fn at(target: Arc<Target>, request: &Request) -> Self {
        Self { forwarder: Forwarder::new(request, request.is_resumable()), target, received: Vec::new() }
    }

    fn after(request: &Request, whole_stream: impl AsRef<[u8]>) -> Self {
        let mut client = Self::new(request);
        client.feed(whole_stream, true);
        client
    }

    fn feed(&mut self, chunk: impl AsRef<[u8]>, end: bool) -> Flow {
        let changed = self.forwarder.feed(&self.target.provider, chunk.as_ref(), end, &price);
        self.received.extend_from_slice(changed.as_deref().unwrap_or(chunk.as_ref()));
        self.forwarder.flow()
    }

    fn raw(&self) -> &str {
        str::from_utf8(&self.received).unwrap()
    }

    fn events(&self) -> Vec<Value> {
        events_in(&self.received)
    }
}

/// Each event's JSON, and `[DONE]` as a string.
fn events_in(stream: &[u8]) -> Vec<Value> {
    let data = str::from_utf8(stream).unwrap().lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim);
    data.map(|data| if data == "[DONE]" { data.into() } else { json_of(data.as_bytes()) }).collect()
}
