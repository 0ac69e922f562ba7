//! What a request in a task's API says of its units, and what a budget or a wait has to assume beyond that.

use crate::api::request::Request;
use crate::catalog::Task;
use crate::config::Millis;
use crate::provider::units::Units;
use crate::provider::usage::Usage;
use crate::syntax::form::{File, Form};

/// Those of the best quality at a usual size, and of an image that is edited.
const TOKENS_PER_IMAGE: u64 = 8_000;
const TOKENS_PER_INPUT_IMAGE: u64 = 2_000;
const SPOKEN_TOKENS_PER_CHARACTER: u64 = 2;
/// For a second of speech: of the audio, and of its transcript.
const HEARD_TOKENS_PER_SECOND: u64 = 17;
const WRITTEN_TOKENS_PER_SECOND: u64 = 5;
/// Low rates for speech, so that a length is seldom too short: 16 bits at 16 kHz, and 32 kbit/s.
const WAV_BYTES_PER_SECOND: u64 = 32_000;
const PACKED_BYTES_PER_SECOND: u64 = 4_000;
/// Stands for a recording that the provider fetches itself.
const UNSEEN_SECONDS: u64 = 3_600;
/// Cohere counts a search for each so many.
const DOCUMENTS_PER_SEARCH: u64 = 100;
const TIME_FOR_AN_IMAGE: Millis = 300_000;
const TIME_FOR_A_HEARD_SECOND: Millis = 100;

impl Request {
    /// `None` in an API of text.
    pub(crate) fn asked_units(&self) -> Option<Units> {
        let task = self.task_api()?.task;
        let amount = match task {
            Task::Images => Some(self.choices()),
            Task::Speech => Some(self.body().field("input").text().chars().count() as u64),
            Task::Transcriptions | Task::Rerank | Task::Moderations => None,
        };
        Some(Units::new(task, amount))
    }

    /// A high estimate of all that its call is billed for.
    pub(crate) fn expected_use(&self) -> Option<(Usage, Units)> {
        let mut units = Units { has_tokens: true, ..self.asked_units()? };
        let mut usage = Usage { input: self.estimated_input_tokens(), estimated: true, ..Usage::default() };
        let amount = units.amount.unwrap_or(0);
        match units.task {
            Task::Images => {
                let media = self.files().len() as u64 * TOKENS_PER_INPUT_IMAGE;
                units.media_input = Some(media);
                usage.input += media;
                usage.output = amount.saturating_mul(TOKENS_PER_IMAGE);
            }
            Task::Speech => usage.output = amount.saturating_mul(SPOKEN_TOKENS_PER_CHARACTER),
            Task::Transcriptions => {
                let seconds = self.recorded_seconds();
                units.amount = Some(seconds * 1000);
                usage.input += seconds * HEARD_TOKENS_PER_SECOND;
                usage.output = seconds * WRITTEN_TOKENS_PER_SECOND;
            }
            Task::Rerank => {
                let mut documents = 0_u64;
                self.body().field("documents").each(|_| documents += 1);
                units.requests = documents.div_ceil(DOCUMENTS_PER_SEARCH).max(1);
            }
            Task::Moderations => {}
        }
        Some((usage, units))
    }

    /// How long a sound provider may be silent, where that depends on the request far more than on the target's past.
    pub(crate) fn time_for_its_work(&self) -> Millis {
        match self.api().task() {
            Some(Task::Images) => TIME_FOR_AN_IMAGE,
            Some(Task::Transcriptions) => self.recorded_seconds() * TIME_FOR_A_HEARD_SECOND,
            _ => 0,
        }
    }

    fn files(&self) -> &[File] {
        self.form().map_or(&[], Form::files)
    }

    fn recorded_seconds(&self) -> u64 {
        self.files().iter().map(likely_seconds).reduce(u64::saturating_add).unwrap_or(UNSEEN_SECONDS)
    }
}

fn likely_seconds(file: &File) -> u64 {
    let rate = if file.data.starts_with(b"RIFF") { WAV_BYTES_PER_SECOND } else { PACKED_BYTES_PER_SECOND };
    (file.data.len() as u64).div_ceil(rate)
}
