//! What a call for a task is billed by, beside its tokens.

use crate::catalog::Task;
use crate::syntax::json::Json;

/// No single call has more of any unit. The clamp keeps one absurd report from overflowing a sum.
const MOST: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Units {
    pub(crate) task: Task,
    /// Images, milliseconds of audio or characters, as the task has it. `None` while that is unknown.
    pub(crate) amount: Option<u64>,
    /// A reranker may count one call as several.
    pub(crate) requests: u64,
    /// The tokens that are audio or images. `None` where the provider does not tell them from text.
    pub(crate) media_input: Option<u64>,
    pub(crate) media_output: Option<u64>,
    /// Whether its tokens have been reported, or can be estimated from its request.
    pub(crate) has_tokens: bool,
}

/// What a reply says of them.
#[derive(Clone, Copy, Default)]
pub struct ReportedUnits {
    pub(crate) amount: Option<u64>,
    pub(crate) requests: Option<u64>,
}

impl Units {
    pub(crate) fn new(task: Task, amount: Option<u64>) -> Self {
        let has_tokens = matches!(task, Task::Rerank | Task::Moderations);
        Self { task, amount, requests: 1, media_input: None, media_output: None, has_tokens }
    }

    pub(crate) fn report(&mut self, reported: ReportedUnits) {
        self.amount = reported.amount.map(|amount| amount.min(MOST)).or(self.amount);
        self.requests = reported.requests.map_or(self.requests, |requests| requests.min(MOST));
    }

    /// Reads a usage object that has counts of tokens.
    pub(crate) fn report_tokens(&mut self, usage: Json) {
        let [input, of_audio, output] =
            usage.pick(["input_tokens_details", "input_token_details", "output_tokens_details"]);
        let media = |details: Json| details.pick(["image_tokens", "audio_tokens"]).into_iter().find_map(Json::count);
        self.media_input = media(input.or(of_audio));
        self.media_output = media(output);
        self.has_tokens = true;
    }

    /// How many of these input and output tokens are audio or images.
    pub(crate) fn media_among(&self, input: u64, output: u64) -> (u64, u64) {
        let usual_input = if self.task == Task::Transcriptions { input } else { 0 };
        let usual_output = if matches!(self.task, Task::Speech | Task::Images) { output } else { 0 };
        (self.media_input.unwrap_or(usual_input).min(input), self.media_output.unwrap_or(usual_output).min(output))
    }
}
