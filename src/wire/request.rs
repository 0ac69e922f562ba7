//! A client's request: its bytes, checked and indexed once.

use std::sync::OnceLock;

use memchr::memchr2_iter;

use super::fields::{Fields, Member, members};
use super::json::{Json, Token};
use super::prompt;
use crate::config::Api;

const DEEPEST_NESTING: usize = 128;
const SIMPLE_TEMPERATURE: &str = "0.7";
const SIMPLE_MAX_TOKENS: u64 = 1000;

/// Has no `Debug`, so that a prompt cannot end up in a log.
pub struct Request {
    api: Api,
    text: String,
    members: Vec<Member>,
    model: Option<String>,
    stream: bool,
    simple: bool,
    input_tokens: OnceLock<u64>,
}

impl Request {
    /// The error is the message of a 400.
    pub fn parse(api: Api, body: Vec<u8>) -> Result<Self, String> {
        let text = String::from_utf8(body)
            .map_err(|error| format!("the request body is not UTF-8 at byte {}", error.utf8_error().valid_up_to()))?;
        let request = Self::index(api, text)?;
        if api == Api::Completions && request.model.is_none() { request.simple_as_chat() } else { Ok(request) }
    }

    fn index(api: Api, text: String) -> Result<Self, String> {
        let body = Json::new(&text);
        if body.raw().is_empty() {
            return Err("the request has no body; send a JSON object".into());
        }
        if !body.is_object() {
            return Err("the request body must be a JSON object".into());
        }
        if is_too_deep(body) {
            return Err(format!("the request body is nested more than {DEEPEST_NESTING} levels deep"));
        }
        let members = members(&text).map_err(|problem| format!("the request body {problem}"))?;
        let model = only(&text, &members, "model")?;
        if !model.is_null() && !model.is_string() {
            return Err("\"model\" must be a string".into());
        }
        let stream = only(&text, &members, "stream")?;
        if !matches!(stream.raw(), "true" | "false" | "null") {
            return Err("\"stream\" must be true or false".into());
        }
        let (model, stream) = (model.string().map(String::from), stream.is_true() && api != Api::Embeddings);
        Ok(Self { api, text, members, model, stream, simple: false, input_tokens: OnceLock::new() })
    }

    fn simple_as_chat(&self) -> Result<Self, String> {
        let [prompt, system, model, temperature, limit] =
            ["prompt", "system_prompt", "model_preference", "temperature", "max_tokens"].map(|name| self.field(name));
        let is_number = |value: Json| !value.is_string() && value.count().is_some();
        let checks = [
            (prompt.string_len() > 0, "\"prompt\" must be a string that is not empty"),
            (system.is_null() || system.is_string(), "\"system_prompt\" must be a string"),
            (model.is_null() || model.is_string(), "\"model_preference\" must be a string"),
            (temperature.is_null() || is_number(temperature), "\"temperature\" must be a number, 0 or more"),
            (limit.is_null() || limit.count() > Some(0), "\"max_tokens\" must be a number, 1 or more"),
            (!self.stream, "there is no streaming"),
        ];
        if let Some((_, problem)) = checks.iter().find(|(holds, _)| !holds) {
            return Err(format!("without a \"model\" this is the simple API, where {problem}"));
        }
        let system = system.is_set().then(|| format!(r#"{{"role":"system","content":{}}},"#, system.raw()));
        let chat = format!(
            r#"{{"model":{},"messages":[{}{{"role":"user","content":{}}}],"temperature":{},"max_tokens":{}}}"#,
            if model.is_set() { model.raw() } else { "null" },
            system.unwrap_or_default(),
            prompt.raw(),
            temperature.or(Json::new(SIMPLE_TEMPERATURE)).raw(),
            limit.count().unwrap_or(SIMPLE_MAX_TOKENS),
        );
        Ok(Self { simple: true, ..Self::index(Api::Chat, chat)? })
    }

    /// `Chat` for the simple API.
    pub fn api(&self) -> Api {
        self.api
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub fn is_stream(&self) -> bool {
        self.stream
    }

    pub fn is_simple(&self) -> bool {
        self.simple
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// A streamed chat that asks for one plain text, which another model could finish.
    pub fn is_resumable(&self) -> bool {
        const BEYOND_TEXT: [&str; 8] = [
            "logprobs",
            "audio",
            "json_schema",
            "grammar",
            "guided_json",
            "guided_regex",
            "guided_grammar",
            "structured_outputs",
        ];
        let unforced = |choice: Json| choice.is_null() || choice.is("auto") || choice.is("none");
        let format = self.field("response_format");
        self.stream
            && self.api == Api::Chat
            && self.choices() == 1
            && !BEYOND_TEXT.iter().any(|name| self.field(name).is_set())
            && (!format.is_set() || format.get("type").is("text"))
            && !self.field("modalities").any(|modality| !modality.is("text"))
            && unforced(self.field("tool_choice"))
            && unforced(self.field("function_call"))
            && self.ends_with_a_question()
    }

    /// A trailing assistant message is the caller's own prefill, which a second one would contradict.
    fn ends_with_a_question(&self) -> bool {
        let last = self.field("messages").last();
        last.is_object() && !last.get("role").is("assistant")
    }

    /// A Responses request that refers to something which only one provider's account holds.
    pub fn is_stateful(&self) -> bool {
        let stored_item = |item: Json| {
            let [kind, id, role, encrypted, content] =
                item.pick(["type", "id", "role", "encrypted_content", "content"]);
            let only_an_id = kind.is("item_reference") || kind.is("reasoning") || (kind.is_null() && role.is_null());
            encrypted.is_set()
                || (id.is_set() && only_an_id && !content.is_set())
                || content.any(|part| part.get("file_id").is_set())
        };
        let stored_tool = |tool: Json| {
            let [stores, container] = tool.pick(["vector_store_ids", "container"]);
            stores.is_set() || container.is_string() || container.get("file_ids").is_set()
        };
        self.api == Api::Responses
            && (["previous_response_id", "conversation", "prompt"].iter().any(|name| self.field(name).is_set())
                || self.field("input").any(stored_item)
                || self.field("tools").any(stored_tool))
    }

    /// A Responses request whose reply the provider keeps, so that a later one can refer to it.
    pub fn leaves_state(&self) -> bool {
        self.api == Api::Responses && self.field("store").raw() != "false"
    }

    pub fn runs_in_background(&self) -> bool {
        self.api == Api::Responses && self.field("background").is_true()
    }

    pub fn estimated_input_tokens(&self) -> u64 {
        *self.input_tokens.get_or_init(|| prompt::estimated_tokens(self))
    }

    /// The same for every turn of one conversation.
    pub fn conversation_key(&self) -> u64 {
        prompt::conversation_key(self)
    }

    pub(super) fn field(&self, name: &str) -> Json<'_> {
        let member = self.members.iter().rfind(|member| member.name(&self.text) == name);
        member.map(|member| member.value(&self.text)).unwrap_or_default()
    }

    pub(super) fn fields(&self) -> Fields<'_> {
        Fields::new(&self.text, &self.members)
    }

    pub(super) fn choices(&self) -> u64 {
        self.field("n").count().unwrap_or(1).max(1).saturating_mul(self.prompts())
    }

    /// The legacy API takes a batch of prompts, and answers each.
    pub(super) fn prompts(&self) -> u64 {
        let mut prompts = 0;
        if self.api == Api::Completions {
            self.field("prompt").each(|prompt| prompts += u64::from(prompt.is_string() || prompt.is_array()));
        }
        prompts.max(1)
    }

    /// Whether the client expects usage in its stream. Only the two completion APIs make it optional.
    pub(super) fn wants_usage(&self) -> bool {
        !matches!(self.api, Api::Chat | Api::Completions) || self.field("stream_options").get("include_usage").is_true()
    }
}

/// A field that the gateway acts on must not be one that a provider could read differently.
/// Servers written in Go match keys in any letter case.
fn only<'a>(text: &'a str, members: &[Member], name: &str) -> Result<Json<'a>, String> {
    let mut found = members.iter().filter(|member| member.name(text).eq_ignore_ascii_case(name));
    match (found.next(), found.next()) {
        (None, _) => Ok(Json::default()),
        (Some(member), None) if member.name(text) == name => Ok(member.value(text)),
        (Some(_), None) => Err(format!("write \"{name}\" in lower case")),
        (Some(_), Some(_)) => Err(format!("the request body has a duplicate \"{name}\" key")),
    }
}

fn is_too_deep(body: Json) -> bool {
    if memchr2_iter(b'[', b'{', body.raw().as_bytes()).nth(DEEPEST_NESTING).is_none() {
        return false;
    }
    let mut depth = 0usize;
    body.tokens().any(|token| {
        match token {
            Token::Open => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            Token::Text(_) => {}
        }
        depth > DEEPEST_NESTING
    })
}
