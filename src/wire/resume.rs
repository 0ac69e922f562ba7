//! Finishing a broken chat stream: asking another target for the rest, and writing that as the same stream.

use std::ops::ControlFlow::{Break, Continue};

use serde_json::{Map, Value, json};

use super::api::{self, Meaning, Reading, chat};
use super::fields::Fields;
use super::json::{Json, quoted};
use super::kinds::{Prefill, Quirks};
use super::rewrite::limit_names;
use super::seam::{self, Method};
use super::sse::{Event, Frame, Framer, write_event};
use super::usage::{Meter, tokens_in};
use super::{Failure, Request, Usage};
use crate::config::{Api, Nanos, Resume, Target, usd_text};

/// A stream that has sent more text than this is not resumed.
pub const MAX_RESUMED_TEXT_BYTES: usize = 1 << 20;
const MOST_TOOL_CALLS: usize = 128;
const LONGEST_LABEL: usize = 256;

/// Chat models drop a leading space, so only repeated words show whether the cut fell within a word.
const INSTRUCTION: &str = "Your reply was cut off. Continue it from exactly where it stopped, in the same language and \
    format. Do not start again, apologise or comment. Begin by repeating its last words, then go on. They are:\n\n";

/// The part of an answer that the client already has.
#[derive(Default)]
pub struct Sent {
    text: String,
    /// Reasoning included.
    tokens: u64,
}

impl Sent {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// False if the text would grow past its bound.
    pub(super) fn add(&mut self, text: &str, tokens_so_far: u64) -> bool {
        let fits = self.text.len() + text.len() <= MAX_RESUMED_TEXT_BYTES;
        if fits {
            self.text.push_str(text);
            self.tokens = tokens_so_far;
        }
        fits
    }

    pub(super) fn ask_for_the_rest(&self, fields: &mut Fields, target: &Target) {
        for name in limit_names(&target.params) {
            if let Some(limit) = fields.get(name).count().filter(|limit| *limit > 0) {
                fields.set(name, limit.saturating_sub(self.tokens).max(1).to_string());
            }
        }
        let messages = fields.get("messages");
        // Providers refuse a blank assistant turn, and with no text there is nothing to continue.
        if self.text.trim().is_empty() || !messages.is_array() {
            return;
        }
        let (end, comma) = (messages.raw().len() - 1, if messages.is_set() { "," } else { "" });
        let assistant = |text, flag| format!(r#"{{"role":"assistant","content":{}{flag}}}"#, quoted(text));
        let turns = match prefill_of(target) {
            None => {
                let instruction = quoted(&format!("{INSTRUCTION}{}", seam::last_words(&self.text)));
                format!(r#"{},{{"role":"user","content":{instruction}}}"#, assistant(&self.text, ""))
            }
            Some(Prefill::Plain) => assistant(&self.text, ""),
            Some(Prefill::WithoutTrailingSpace) => assistant(self.text.trim_end(), ""),
            Some(Prefill::PrefixFlag | Prefill::PrefixFlagAtBetaPath) => assistant(&self.text, r#","prefix":true"#),
            Some(Prefill::ContinueFinalMessage) => {
                fields.set("continue_final_message", "true");
                fields.set("add_generation_prompt", "false");
                assistant(&self.text, "")
            }
        };
        fields.patch("messages", vec![(end..end, format!("{comma}{turns}"))]);
    }
}

fn prefill_of(target: &Target) -> Option<Prefill> {
    (target.resume == Resume::Prefill).then(|| Quirks::of(&target.provider).prefill)
}

/// What the chunks of one stream have in common.
#[derive(Clone, Default)]
pub struct Identity {
    id: String,
    created: u64,
    model: String,
}

impl Identity {
    /// Azure's first chunk leaves these empty.
    pub fn learn(&mut self, chunk: &chat::Parts) {
        for (known, label) in [(&mut self.id, chunk.id), (&mut self.model, chunk.model)] {
            if known.is_empty() && label.string_len() <= LONGEST_LABEL {
                known.push_str(&label.text());
            }
        }
        if self.created == 0 {
            self.created = chunk.created.count().unwrap_or(0);
        }
    }

    pub fn continued_by(&self, rest: &Rest) -> Self {
        Self { model: rest.identity.model.clone(), ..self.clone() }
    }

    fn event(&self, api: Api, members: &str) -> Vec<u8> {
        let object = if api == Api::Completions { "text_completion" } else { "chat.completion.chunk" };
        let (id, created, model) = (quoted(&self.id), self.created, quoted(&self.model));
        let chunk = format!(r#"{{"id":{id},"object":"{object}","created":{created},"model":{model},{members}}}"#);
        let mut event = Vec::new();
        write_event(&mut event, b"", &chunk);
        event
    }

    pub fn usage_event(&self, api: Api, usage: &Usage, cost: Option<Nanos>) -> Vec<u8> {
        let mut fields = Fields::of(Json::default());
        fields.set("prompt_tokens", usage.all_input().to_string());
        fields.set("completion_tokens", usage.output.to_string());
        fields.set("total_tokens", usage.total().to_string());
        if usage.all_input() > usage.input {
            let details = json!({"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write});
            fields.set("prompt_tokens_details", details.to_string());
        }
        if let Some(cost) = cost {
            fields.set("cost", usd_text(cost));
        }
        if usage.estimated {
            fields.set("estimated", "true");
        }
        self.event(api, &format!(r#""choices":[],"usage":{}"#, fields.finish()))
    }
}

/// The second part of an answer, with nothing in it that the client already has.
#[derive(Default)]
pub struct Rest {
    pub usage: Usage,
    identity: Identity,
    text: String,
    refusal: String,
    tool_calls: Vec<ToolCall>,
    finish_reason: Option<String>,
    has_output: bool,
}

struct ToolCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Gemini wants this back with the call's result.
    extra_content: Option<Value>,
}

/// A reply to the request for the rest that is of no use.
#[derive(Debug)]
pub struct NoRest {
    pub failure: Failure,
    /// If it wrote anything.
    pub usage: Option<Usage>,
}

impl Rest {
    pub(super) fn read(request: &Request, target: &Target, sent: &Sent, body: &[u8]) -> Result<Self, NoRest> {
        let mut rest = Self::default();
        let mut meter = Meter::new(Api::Chat);
        let read = rest.add_reply(target, body, &mut meter);
        rest.usage = meter.usage(|| request.estimated_input_tokens() + tokens_in(sent.text.len() as u64));
        let method = match prefill_of(target) {
            None => Method::Instruct,
            Some(Prefill::WithoutTrailingSpace) => Method::TrimmedPrefill,
            Some(_) => Method::Prefill,
        };
        rest.text = seam::unseen(&sent.text, &rest.text, method);
        // Small models often repeat the last words and stop, which would make the cut answer look whole.
        let gave_up = method == Method::Instruct && rest.adds_nothing() && !seam::could_end_here(&sent.text);
        if let Some(failure) = read.err().or(gave_up.then_some(Failure::UNUSABLE)) {
            return Err(NoRest { failure, usage: rest.has_output.then_some(rest.usage) });
        }
        if rest.identity.model.is_empty() {
            rest.identity.model.clone_from(&target.model);
        }
        Ok(rest)
    }

    fn adds_nothing(&self) -> bool {
        let says_why = self.finish_reason.as_deref().is_some_and(|reason| reason != "stop");
        self.text.trim().is_empty() && self.refusal.is_empty() && self.tool_calls.is_empty() && !says_why
    }

    fn add_reply(&mut self, target: &Target, body: &[u8], meter: &mut Meter) -> Result<(), Failure> {
        match Json::from_bytes(body).and_then(|reply| api::read_reply(Api::Chat, reply)) {
            Some(Reading { error: Some(error), .. }) => {
                return Err(Failure::in_stream(&target.provider, error.raw().as_bytes()));
            }
            Some(reading) => self.add(&reading, meter, true),
            None => self.add_stream(target, body, meter)?,
        }
        if self.has_output { Ok(()) } else { Err(Failure::BROKEN) }
    }

    fn add_stream(&mut self, target: &Target, body: &[u8], meter: &mut Meter) -> Result<(), Failure> {
        let ending = Framer::default().feed(body, true, |frame| {
            let (Frame::Whole(frame) | Frame::Last(frame)) = frame else { return Break(Err(Failure::BROKEN)) };
            match api::read_event(Api::Chat, &Event::read(frame), frame) {
                Meaning::Done => return Break(Ok(())),
                Meaning::Corrupt => return Break(Err(Failure::BROKEN)),
                Meaning::Failed { error, .. } => return Break(Err(Failure::in_stream(&target.provider, error))),
                Meaning::Data(_, reading) => self.add(&reading, meter, false),
                Meaning::Comment | Meaning::Noise => {}
            }
            Continue(())
        });
        if self.finish_reason.is_some() { Ok(()) } else { ending.break_value().unwrap_or(Err(Failure::BROKEN)) }
    }

    fn add(&mut self, reading: &Reading, meter: &mut Meter, whole: bool) {
        reading.measure(meter);
        self.has_output |= reading.is_output();
        self.identity.learn(&reading.chat);
        self.text += &chat::text_of(reading.chat.content);
        self.refusal += &reading.chat.refusal.text();
        reading.chat.tool_calls.each(|call| self.add_to_tool_call(call, whole));
        if reading.finished != 0 {
            self.finish_reason = Some(reading.chat.finish_reason.text().into_owned());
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
            identity.event(Api::Chat, &format!(r#""choices":{choices}"#))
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
