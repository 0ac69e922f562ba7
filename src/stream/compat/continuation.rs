//! A broken chat stream's continuation, read and written in one piece, as the released `Forwarder` offers it.

use std::ops::ControlFlow::Continue;

use serde_json::{Map, Value, json};

use crate::api::chat;
use crate::api::protocol::sent::{Identity, Sent};
use crate::api::protocol::summary::Summary;
use crate::api::protocol::usage::{Usage, tokens_in};
use crate::api::request::Request;
use crate::config::Target;
use crate::provider::failure::Failure;
use crate::provider::kinds::Prefill;
use crate::stream::decoder::{Decoder, Flow};
use crate::stream::meaning::Meaning;
use crate::stream::overlap::{self, ResumeMethod};
use crate::syntax::json::Json;

const MOST_TOOL_CALLS: usize = 128;

/// The second part of an answer, with nothing in it that the client already has.
#[derive(Default)]
pub struct Continuation {
    pub usage: Usage,
    /// The usage of the part that the client already has.
    earlier: Usage,
    identity: Identity,
    text: String,
    refusal: String,
    tool_calls: Vec<ToolCall>,
    finish_reason: Option<String>,
}

struct ToolCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Gemini wants `extra_content` back with the call's result.
    extra_content: Option<Value>,
}

/// A reply to the request for a continuation that is of no use.
#[derive(Debug)]
pub struct ContinuationError {
    pub failure: Failure,
    /// The usage, if the target wrote anything.
    pub usage: Option<Usage>,
}

impl Continuation {
    pub(super) fn read(
        decoder: &mut Decoder,
        request: &Request,
        target: &Target,
        sent: &Sent,
        earlier: Usage,
        body: &[u8],
    ) -> Result<Self, ContinuationError> {
        let mut continuation = Self { earlier, ..Self::default() };
        let read = continuation.add_reply(decoder, target, body);
        continuation.usage =
            decoder.counter().usage(|| request.estimated_input_tokens() + tokens_in(sent.text().len() as u64));
        let method = match Prefill::of(target) {
            None => ResumeMethod::Instruct,
            Some(Prefill::WithoutTrailingSpace) => ResumeMethod::TrimmedPrefill,
            Some(_) => ResumeMethod::Prefill,
        };
        continuation.text = overlap::unseen(sent.text(), &continuation.text, method);
        // Small models often repeat the last words and stop, which would make the cut answer look whole.
        let gave_up =
            method == ResumeMethod::Instruct && continuation.adds_nothing() && !overlap::could_end_here(sent.text());
        if let Some(failure) = read.err().or(gave_up.then_some(Failure::UNUSABLE)) {
            return Err(ContinuationError {
                failure,
                usage: (decoder.output_events() > 0).then_some(continuation.usage),
            });
        }
        if continuation.identity.model.is_empty() {
            continuation.identity.model.clone_from(&target.model);
        }
        Ok(continuation)
    }

    pub(super) fn total_usage(&self) -> Usage {
        self.earlier.plus(&self.usage)
    }

    /// The stream keeps its id, and names the model that goes on.
    pub(super) fn identity_after(&self, first: &Identity) -> Identity {
        Identity { model: self.identity.model.clone(), ..first.clone() }
    }

    fn adds_nothing(&self) -> bool {
        let says_why = self.finish_reason.as_deref().is_some_and(|reason| reason != "stop");
        self.text.trim().is_empty() && self.refusal.is_empty() && self.tool_calls.is_empty() && !says_why
    }

    fn add_reply(&mut self, decoder: &mut Decoder, target: &Target, body: &[u8]) -> Result<(), Failure> {
        match decoder.summarize_reply(body) {
            Some(Summary { error: Some(error), .. }) => {
                return Err(Failure::in_stream(&target.provider, error.raw().as_bytes()));
            }
            Some(summary) => {
                decoder.note(&summary);
                self.add(&summary, true);
            }
            None => {
                _ = decoder.read_stream::<()>(&target.provider, body, true, |_, decoded| {
                    if let Meaning::Data(_, summary) = decoded.meaning {
                        self.add(summary, false);
                    }
                    Continue(())
                })
            }
        }
        match decoder.flow() {
            Flow::Broken(failure) if self.finish_reason.is_none() => Err(failure),
            _ if decoder.output_events() == 0 => Err(Failure::BROKEN),
            _ => Ok(()),
        }
    }

    fn add(&mut self, summary: &Summary, whole: bool) {
        self.identity.learn(&summary.excerpt);
        self.text += &chat::decode::text_of(summary.excerpt.content);
        self.refusal += &summary.excerpt.refusal.text();
        summary.excerpt.tool_calls.each(|call| self.add_to_tool_call(call, whole));
        if summary.finished != 0 {
            self.finish_reason = Some(summary.excerpt.finish_reason.text().into_owned());
        }
    }

    /// Some providers give every call the index 0, or none, so a new id starts a new call too.
    fn add_to_tool_call(&mut self, piece: Json, whole: bool) {
        let [index, id, function, extra] = piece.pick(["index", "id", "function", "extra_content"]);
        let [name, arguments] = function.pick(["name", "arguments"]).map(Json::text);
        let (index, id) = (index.count(), id.text());
        let room = self.tool_calls.len() < MOST_TOOL_CALLS;
        let continues = |call: &&mut ToolCall| !whole && call.index == index && (id.is_empty() || call.id == id);
        match self.tool_calls.iter_mut().rfind(continues) {
            Some(call) => {
                call.arguments += &arguments;
                if call.name.is_empty() {
                    call.name = name.into();
                }
            }
            None if room => self.tool_calls.push(ToolCall {
                index,
                id: id.into(),
                name: name.into(),
                arguments: arguments.into(),
                extra_content: serde_json::from_str(extra.raw()).unwrap_or_default(),
            }),
            None => {}
        }
    }

    /// One chunk with all the output, and one with the finish.
    pub(super) fn events(&self, identity: &Identity) -> Vec<u8> {
        let mut delta = Map::new();
        for (name, text) in [("content", &self.text), ("refusal", &self.refusal)] {
            if !text.is_empty() {
                delta.insert(name.into(), text.as_str().into());
            }
        }
        if !self.tool_calls.is_empty() {
            delta.insert("tool_calls".into(), self.tool_calls.iter().enumerate().map(ToolCall::as_delta).collect());
        }
        let chunk = |delta: Map<_, _>, finish_reason: Option<&str>| {
            let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
            chat::encode::chunk(identity, chat::encode::CHUNK, &format!(r#""choices":{choices}"#))
        };
        let mut events = if delta.is_empty() { Vec::new() } else { chunk(delta, None) };
        let implied = if self.tool_calls.is_empty() { "stop" } else { "tool_calls" };
        events.extend(chunk(Map::new(), Some(self.finish_reason.as_deref().unwrap_or(implied))));
        events
    }
}

impl ToolCall {
    fn as_delta((index, call): (usize, &Self)) -> Value {
        let function = json!({"name": call.name, "arguments": call.arguments});
        let mut delta = json!({"index": index, "id": call.id, "type": "function", "function": function});
        if let Some((delta, extra)) = delta.as_object_mut().zip(call.extra_content.clone()) {
            delta.insert("extra_content".into(), extra);
        }
        delta
    }
}
