//! A client's request: its bytes, and what the gateway needs to know of them.

use std::sync::OnceLock;

use super::prompt;
use super::protocol::Protocol;
use super::registry::protocol;
use super::syntax::body::JsonBody;
use crate::config::Api;

/// Has no `Debug`, so that a prompt cannot end up in a log.
pub struct Request {
    api: Api,
    body: JsonBody,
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
        match request.protocol().expand_simple(&request.body).transpose()? {
            Some((api, text)) => Ok(Self { simple: true, ..Self::index(api, text)? }),
            None => Ok(request),
        }
    }

    fn index(api: Api, text: String) -> Result<Self, String> {
        let body = JsonBody::index(text)?;
        let model = body.only("model")?;
        if !model.is_null() && !model.is_string() {
            return Err("\"model\" must be a string".into());
        }
        let stream = body.only("stream")?;
        if !matches!(stream.raw(), "true" | "false" | "null") {
            return Err("\"stream\" must be true or false".into());
        }
        let (model, stream) = (model.string().map(String::from), stream.is_true() && protocol(api).facts().streams);
        Ok(Self { api, body, model, stream, simple: false, input_tokens: OnceLock::new() })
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
        self.body.text().len()
    }

    /// A stream of one plain text, which another model could finish.
    pub fn is_resumable(&self) -> bool {
        self.stream && self.choices() == 1 && self.protocol().asks_for_plain_text(&self.body)
    }

    /// Whether the request refers to something that only one provider's account holds.
    pub fn is_stateful(&self) -> bool {
        self.protocol().is_stateful(&self.body)
    }

    /// Whether the provider keeps the reply, so that a later request can refer to it.
    pub fn leaves_state(&self) -> bool {
        self.protocol().leaves_state(&self.body)
    }

    pub fn runs_in_background(&self) -> bool {
        self.protocol().runs_in_background(&self.body)
    }

    pub fn estimated_input_tokens(&self) -> u64 {
        *self.input_tokens.get_or_init(|| prompt::estimated_tokens(&self.body))
    }

    /// The same for every turn of one conversation.
    pub fn conversation_key(&self) -> u64 {
        prompt::conversation_key(&self.body)
    }

    pub(super) fn protocol(&self) -> &'static dyn Protocol {
        protocol(self.api)
    }

    pub(super) fn body(&self) -> &JsonBody {
        &self.body
    }

    pub(super) fn choices(&self) -> u64 {
        self.body.field("n").count().unwrap_or(1).max(1).saturating_mul(self.protocol().prompts(&self.body))
    }

    pub(super) fn wants_usage(&self) -> bool {
        self.protocol().wants_usage(&self.body)
    }
}
