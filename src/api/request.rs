//! A client's request: its bytes, and what the gateway needs to know of them.

use std::borrow::Cow;
use std::sync::OnceLock;

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::facts::Operation;
use super::prompt;
use super::prompt_bounds::PromptBounds;
use super::protocol::Protocol;
use super::references::References;
use super::registry::protocol;
use super::translation::Translations;
use crate::config::Api;
use crate::syntax::body::JsonBody;
use crate::syntax::draft::Draft;
use crate::syntax::fields::Fields;
use crate::syntax::form::Form;
use crate::translate::answer::Answer;
use crate::translate::author::StoredState;

/// Has no `Debug`, so that a prompt cannot end up in a log.
pub struct Request {
    api: Api,
    operation: Operation,
    body: JsonBody,
    /// Where it came as a form, whose fields are then in `body`.
    form: Option<Form>,
    model: Option<String>,
    stream: bool,
    simple: bool,
    input_tokens: OnceLock<u64>,
    prompt_bounds: OnceLock<PromptBounds>,
    stored_state: OnceLock<Option<StoredState>>,
    has_tags: OnceLock<bool>,
    pub(super) translations: Translations,
    pub(super) references: Option<References>,
    /// The gateway keeps a copy of its turn.
    is_copied: bool,
    seed: u64,
}

impl Request {
    /// The error is the message of a 400.
    pub fn parse(api: Api, operation: Operation, body: Vec<u8>) -> Result<Self, String> {
        simdutf8::compat::from_utf8(&body)
            .map_err(|error| format!("the request body is not UTF-8 at byte {}", error.valid_up_to()))?;
        // SAFETY: the bytes have just been checked. The standard check is several times slower.
        let text = unsafe { String::from_utf8_unchecked(body) };
        let request = Self::index(api, operation, text)?;
        match request.protocol().expand_simple(&request.body).transpose()? {
            Some((api, text)) => Ok(Self { simple: true, ..Self::index(api, operation, text)? }),
            None => Ok(request),
        }
    }

    fn index(api: Api, operation: Operation, text: String) -> Result<Self, String> {
        let body = JsonBody::index(text)?;
        let model = body.only("model")?;
        if !model.is_null() && !model.is_string() {
            return Err("\"model\" must be a string".into());
        }
        let stream = body.only("stream")?;
        if !matches!(stream.raw(), "true" | "false" | "null") {
            return Err("\"stream\" must be true or false".into());
        }
        let can_stream = operation.is_for_answer() && protocol(api).facts().streams;
        let mut request = Self {
            api,
            operation,
            model: model.string().map(String::from),
            stream: stream.is_true() && can_stream,
            simple: false,
            body,
            form: None,
            input_tokens: OnceLock::new(),
            prompt_bounds: OnceLock::new(),
            stored_state: OnceLock::new(),
            has_tags: OnceLock::new(),
            translations: Translations::default(),
            references: None,
            is_copied: false,
            seed: 0,
        };
        request.stream |= request.may_get_audio();
        Ok(request)
    }

    pub(super) fn with_form(self, form: Form) -> Self {
        Self { form: Some(form), ..self }
    }

    /// For a request that names none.
    pub(crate) fn assume_model(&mut self, model: &str) {
        self.model = Some(model.to_owned());
    }

    /// Readies it for its exchange. `seed` is random, and sets the ids that the gateway makes up apart from all others.
    pub(crate) fn begin(&mut self, seed: u64, has_copies: bool) {
        self.seed = seed;
        self.is_copied = has_copies && self.operation == Operation::Generate && self.leaves_state();
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed ^ self.size() as u64
    }

    pub(crate) fn is_copied(&self) -> bool {
        self.is_copied
    }

    /// `Chat` for the simple API.
    pub fn api(&self) -> Api {
        self.api
    }

    pub(crate) fn operation(&self) -> Operation {
        self.operation
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Whom the application asks for, by the field that OpenAI's APIs or Anthropic's have for that.
    pub(crate) fn end_user(&self) -> Option<Cow<'_, str>> {
        let named = |field| self.body.field(field).string();
        named("safety_identifier")
            .or_else(|| named("user"))
            .or_else(|| self.body.field("metadata").get("user_id").string())
    }

    pub fn is_stream(&self) -> bool {
        self.stream
    }

    pub fn is_simple(&self) -> bool {
        self.simple
    }

    pub(crate) fn size(&self) -> usize {
        self.body.text().len() + self.form.as_ref().map_or(0, Form::size)
    }

    pub(crate) fn form(&self) -> Option<&Form> {
        self.form.as_ref()
    }

    /// Of what `draft` writes, where that is not JSON.
    pub fn form_type(&self) -> Option<String> {
        self.form.as_ref().map(|_| Form::content_type(self.seed))
    }

    /// The body that a provider is sent, given its fields.
    pub(crate) fn draft(&self, fields: &Fields) -> Draft {
        self.form.as_ref().map_or_else(|| fields.draft(self.text()), |form| form.write(fields, self.seed))
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.size() + self.references.as_ref().map_or(0, |written| written.input.len())
    }

    /// The source of its drafts.
    pub fn text(&self) -> &str {
        self.body.text()
    }

    /// Whether another target could take its stream over, at least before any text.
    pub fn can_be_taken_over(&self) -> bool {
        self.stream && self.choices() == 1 && self.protocol().can_be_encoded(&self.body)
    }

    /// Whether the provider keeps the reply, so that a later request can refer to it.
    pub(crate) fn leaves_state(&self) -> bool {
        self.protocol().leaves_state(&self.body)
    }

    pub(crate) fn runs_in_background(&self) -> bool {
        self.protocol().runs_in_background(&self.body)
    }

    pub fn estimated_input_tokens(&self) -> u64 {
        *self.input_tokens.get_or_init(|| prompt::estimated_tokens(&self.body))
    }

    pub(crate) fn prompt_bounds(&self) -> PromptBounds {
        *self.prompt_bounds.get_or_init(|| PromptBounds::of(&self.body, self.stored_state().is_some()))
    }

    /// About how large the reply is, or 0 where the request does not tell.
    pub(crate) fn expected_reply_bytes(&self) -> u64 {
        self.protocol().expected_reply_bytes(&self.body)
    }

    /// The answer to a request for a count, where no target gives one.
    pub fn estimated_count_body(&self) -> Vec<u8> {
        let field = self.protocol().facts().count_field;
        format!(r#"{{"{field}":{},"estimated":true}}"#, self.estimated_input_tokens()).into_bytes()
    }

    /// The same for every turn of one conversation.
    pub fn conversation_key(&self) -> u64 {
        prompt::conversation_key(&self.body)
    }

    /// Tells one request from another at a cost that does not grow with its size.
    pub(crate) fn fingerprint(&self, seed: u64) -> u64 {
        const SAMPLE_BYTES: usize = 1024;
        let seed = self.form.as_ref().map_or(seed, |form| form.fingerprint(seed));
        let bytes = self.body.text().as_bytes();
        let (start, rest) = bytes.split_at_checked(SAMPLE_BYTES).unwrap_or((bytes, &[]));
        let end = rest.get(rest.len().saturating_sub(SAMPLE_BYTES)..).unwrap_or_default();
        xxh3_64_with_seed(end, xxh3_64_with_seed(start, seed ^ bytes.len() as u64))
    }

    pub fn protocol(&self) -> &'static dyn Protocol {
        protocol(self.api)
    }

    pub(crate) fn body(&self) -> &JsonBody {
        &self.body
    }

    pub fn stored_state(&self) -> Option<StoredState> {
        *self.stored_state.get_or_init(|| self.protocol().stored_state(&self.body))
    }

    /// Whether a value in the request may have an author's tag.
    pub(crate) fn has_tags(&self) -> bool {
        let mark = self.protocol().facts().tag_mark;
        let find = || self.references.is_some() || memmem::find(self.body.text().as_bytes(), mark.as_bytes()).is_some();
        self.protocol().translator().is_some() && *self.has_tags.get_or_init(find)
    }

    /// Readies an answer to this request for the gateway's own writing.
    pub(crate) fn prepare(&self, answer: &mut Answer) {
        if answer.settings.is_none() {
            answer.settings = self.protocol().translator().map(|translator| translator.repeated_settings(self));
        }
    }

    pub(crate) fn choices(&self) -> u64 {
        self.body.field("n").count().unwrap_or(1).max(1).saturating_mul(self.protocol().prompts(&self.body))
    }

    pub(crate) fn wants_usage(&self) -> bool {
        self.protocol().wants_usage(&self.body)
    }
}
