//! Requests and replies in each API.
//! Bodies are written after the providers' documentation and SDKs; none was recorded.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::string_slice)]

mod billing;
mod bodies;
mod clouds;
mod failures;
mod fit;
mod forms;
mod hints;
mod joining;
mod kinds;
mod opening;
mod pass_through;
mod registry;
mod repairs;
mod requests;
mod resume;
mod splicing;
mod streams;
mod tasks;
mod translation;
mod usage;
mod validation;

use std::sync::Arc;

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::{Api, Config, Target};
use fusebox::fit::plan::Plan;
use fusebox::provider::extras::Extras;
use fusebox::provider::failure::Failure;
use fusebox::provider::usage::Usage;
use fusebox::stream::decoder::{Decoder, Flow, Verdict};
use fusebox::stream::pricing::Pricer;
use fusebox::stream::writer::StreamWriter;
use fusebox::syntax::http::Headers;
use fusebox::translate::sent::Sent;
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
    Request::parse(api, Operation::Generate, body.into()).unwrap()
}

/// The smallest request to an API, with more fields.
fn request(api: Api, more: Value) -> Request {
    let prompt = match api {
        Api::Chat | Api::Messages => json!({"model": "any", "messages": [{"role": "user", "content": "Hello"}]}),
        Api::Completions => json!({"model": "any", "prompt": "Hello"}),
        Api::Gemini => json!({"model": "any", "contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}),
        _ => json!({"model": "any", "input": "Hello"}),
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

/// The body for a target that speaks the request's API. With `sent`, it asks for a continuation.
fn body_for(request: &Request, target: &Target, sent: Option<&Sent>) -> Vec<u8> {
    Plan::for_home(request.api(), target).body(request, target, sent)
}

fn path_for(request: &Request, target: &Target, client_query: Option<&str>, sent: Option<&Sent>) -> String {
    Plan::for_home(request.api(), target).path(request, target, client_query, sent)
}

fn decoder_for(request: &Request, target: &Target) -> Decoder {
    Plan::for_home(request.api(), target).decoder(request, NOW)
}

fn judge(request: &Request, target: &Target, status: u16, headers: &Headers, body: &[u8]) -> Verdict {
    decoder_for(request, target).read_whole(request, &target.provider, status, headers, body, NOW)
}

fn verdict(api: Api, status: u16, pairs: &[(&str, &str)], body: impl AsRef<[u8]>) -> Verdict {
    judge(&request(api, Value::Null), &target("compatible"), status, &headers(pairs), body.as_ref())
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
fn price(usage: &Usage, _: &Extras) -> Option<u64> {
    Some(usage.total() * 1000)
}

/// A stream from one target, and all that its client has received.
struct Client {
    request: Request,
    target: Arc<Target>,
    decoder: Decoder,
    writer: StreamWriter,
    received: Vec<u8>,
}

impl Client {
    fn new(request: &Request) -> Self {
        Self::at(target("compatible"), request)
    }

    fn at(target: Arc<Target>, request: &Request) -> Self {
        Self {
            request: parse(request.api(), request.text()),
            decoder: decoder_for(request, &target),
            writer: StreamWriter::new(request, true),
            target,
            received: Vec::new(),
        }
    }

    fn after(request: &Request, whole_stream: impl AsRef<[u8]>) -> Self {
        let mut client = Self::new(request);
        client.feed(whole_stream, true);
        client
    }

    /// What the client would get in place of `chunk`, or `None` where that is the chunk itself.
    fn forward(&mut self, chunk: &[u8], end: bool, price: Pricer) -> Option<Vec<u8>> {
        self.writer.forward(&mut self.decoder, &self.request, &self.target.provider, chunk, end, price)
    }

    fn feed(&mut self, chunk: impl AsRef<[u8]>, end: bool) -> Flow {
        let changed = self.forward(chunk.as_ref(), end, &price);
        self.received.extend_from_slice(changed.as_deref().unwrap_or(chunk.as_ref()));
        self.decoder.flow()
    }

    fn usage(&self) -> Usage {
        self.decoder.usage(&self.request)
    }

    fn held_bytes(&self) -> usize {
        self.decoder.held_bytes() + self.writer.held_bytes()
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
