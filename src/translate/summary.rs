//! What a reply or an event says, in terms that are the same for every API.

use memchr::memchr_iter;

use crate::provider::usage::TokenCounter;
use crate::syntax::json::Json;

#[derive(Default)]
pub struct Summary<'a> {
    /// The error alone, without any output beside it.
    pub error: Option<Json<'a>>,
    /// Text, a tool call, reasoning or a refusal.
    pub has_output: bool,
    pub output_bytes: usize,
    /// One bit for each choice that is mentioned, and for each that ends here.
    pub choices: u128,
    pub finished: u128,
    /// A finish that is an error unless there was output before it.
    pub error_if_empty: Option<Json<'a>>,
    /// The stream's last event.
    pub terminal: bool,
    /// Usage where the API puts it, and where only some provider does.
    pub usage: Json<'a>,
    pub other_usage: Json<'a>,
    /// What OpenAI bills for, but reports outside its usage.
    pub searches: u64,
    pub service_tier: Json<'a>,
    /// A keep-alive that is not an event of this API.
    pub is_noise: bool,
    /// It only adds to the open block.
    pub is_delta: bool,
    /// Its output is all reasoning, which some providers do not count against a request's limit.
    pub is_reasoning: bool,
    /// It holds a tool call that the client is to run, or the start of one.
    pub starts_call: bool,
    pub excerpt: Excerpt<'a>,
}

/// What resuming a stream needs to know. Of several choices it describes the last.
#[derive(Default)]
pub struct Excerpt<'a> {
    pub id: Json<'a>,
    pub created: Json<'a>,
    pub model: Json<'a>,
    pub content: Json<'a>,
    pub refusal: Json<'a>,
    /// Output that another model could not take over.
    pub beyond_text: bool,
}

impl<'a> Summary<'a> {
    pub fn failed(error: Json<'a>) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Whether the provider has begun to answer. A finish with no text is an answer too.
    pub fn is_output(&self) -> bool {
        self.has_output || self.finished != 0
    }

    pub fn measure(&self, counter: &mut TokenCounter) {
        counter.saw_output(self.output_bytes);
        counter.report(self.other_usage);
        counter.report(self.usage);
        counter.report_beside_usage(self.searches, self.service_tier);
    }

    pub fn add_text(&mut self, text: Json) {
        self.has_output |= text.string_len() > 0;
        // Python's servers write each letter outside ASCII in six bytes, where UTF-8 takes about two.
        let written = text.escaped().as_bytes();
        let escapes = memchr_iter(b'\\', written).filter(|at| written.get(at + 1) == Some(&b'u')).count();
        self.output_bytes += written.len().saturating_sub(4 * escapes);
    }
}
